package general

import "sync"

// A scratch is a stack of temporary numbers for one operation. Words above the
// top are always zero, so no secret outlives its use.
type scratch struct {
	top   int
	stack [16 * maxBits / 64]uint64
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func getScratch() *scratch { return scratches.Get().(*scratch) }

// words returns n zero words.
func (s *scratch) words(n int) []uint64 {
	s.top += n
	return s.stack[s.top-n : s.top : s.top]
}

func (s *scratch) mark() int { return s.top }

// rewind wipes and takes back every word handed out since mark.
func (s *scratch) rewind(mark int) {
	clear(s.stack[mark:s.top])
	s.top = mark
}

func (s *scratch) release() {
	s.rewind(0)
	scratches.Put(s)
}
