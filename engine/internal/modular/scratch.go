package modular

import "sync"

// A Scratch is a stack of temporary numbers for one operation. Words above the
// top are always zero, so no secret outlives its use.
type Scratch struct {
	top   int
	stack [16 * maxBits / 64]uint64
}

var scratches = sync.Pool{New: func() any { return new(Scratch) }}

// GetScratch returns an empty one, to be released.
func GetScratch() *Scratch { return scratches.Get().(*Scratch) }

// Take returns n zero words.
func (s *Scratch) Take(n int) []uint64 {
	s.top += n
	return s.stack[s.top-n : s.top : s.top]
}

// Mark returns a place to rewind to.
func (s *Scratch) Mark() int { return s.top }

// Rewind wipes and takes back every word handed out since mark.
func (s *Scratch) Rewind(mark int) {
	clear(s.stack[mark:s.top])
	s.top = mark
}

// Release wipes s, and ends its use.
func (s *Scratch) Release() {
	s.Rewind(0)
	scratches.Put(s)
}
