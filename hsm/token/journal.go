package token

import (
	"bytes"
	"crypto/sha256"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
)

// A Trial is something that a token is asked only to learn whether it can.
type Trial struct {
	What string // usually a mechanism
	With string // the kind of key, if it takes one
}

func (t Trial) String() string {
	if t.With == "" {
		return t.What
	}
	return t.What + " with " + t.With
}

// Precautions are what the end of earlier workers has taught the daemon.
type Precautions struct {
	// Withheld is neither tried nor used. One with no With stands for every kind of key.
	Withheld []Withheld
	Singly   bool // trials must not overlap
}

// A Withheld trial has ended a worker.
type Withheld struct {
	Trial
	Reason string
}

// Take applies precautions. Call it before [Token.Survey].
func (t *Token) Take(p Precautions) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.precautions.Withheld = slices.Concat(t.precautions.Withheld, p.Withheld)
	t.precautions.Singly = t.precautions.Singly || p.Singly
}

// withheld says why the token must not be asked this, or is nil.
func (t *Token) withheld(trial Trial) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.precautions.forbid(trial)
}

func (p *Precautions) forbid(trial Trial) error {
	for _, w := range p.Withheld {
		if w.What == trial.What && (w.With == "" || w.With == trial.With) {
			return op.ErrUnsupported.Errorf("%s", w.Reason)
		}
	}
	return nil
}

// try runs f, which is the trial, so that the daemon will know if it ends the
// process. Trials that are new to this process take turns, so that only one is to blame.
func (t *Token) try(trial Trial, f func() error) error {
	if err := t.withheld(trial); err != nil {
		return err
	}
	j, name := &t.module.journal, noteName{t.nameHash, trial}
	if !t.hurried.Load() && !j.hasReturned(name) {
		j.turn.Lock()
		defer j.turn.Unlock()
	}
	defer t.module.watch.leave(t.module.watch.enter())
	n := j.begin(name)
	err := f()
	j.end(n, err == nil)
	return err
}

// A note in a journal is two flags, a hash of its token's name, and its trial's two strings, each ending in a zero byte.
const (
	noteSize   = 128
	noteHeader = 2 + len(tokenHash{})
)

type tokenHash [8]byte

func hashName(token string) tokenHash {
	sum := sha256.Sum256([]byte(token))
	return tokenHash(sum[:])
}

type noteName struct {
	token tokenHash
	Trial
}

type note struct {
	noteName
	place            int
	running          int
	returned, passed bool
}

// A journal keeps the state of each trial where it outlives the process.
type journal struct {
	turn sync.Mutex

	mu    sync.Mutex
	out   io.WriterAt // nil if nobody reads it
	room  int         // in notes
	notes map[noteName]*note
}

// KeepJournal has the module's trials noted in size bytes of out, for [ReadJournal].
func (m *Module) KeepJournal(out io.WriterAt, size int) {
	m.journal.mu.Lock()
	defer m.journal.mu.Unlock()
	m.journal.out, m.journal.room = out, size/noteSize
}

func (j *journal) hasReturned(name noteName) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	n := j.notes[name]
	return n != nil && n.returned
}

func (j *journal) begin(name noteName) *note {
	j.mu.Lock()
	defer j.mu.Unlock()
	n := j.notes[name]
	if n == nil {
		n = &note{noteName: name, place: j.freePlace()}
		j.notes[name] = n
	}
	n.running++
	j.write(n)
	return n
}

// freePlace forgets a finished trial if there is no room, as after callers have brought keys of every size.
func (j *journal) freePlace() int {
	if len(j.notes) >= j.room && j.out != nil {
		for name, n := range j.notes {
			if n.running == 0 {
				delete(j.notes, name)
				return n.place
			}
		}
	}
	return len(j.notes)
}

func (j *journal) end(n *note, passed bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	n.running--
	n.returned, n.passed = true, n.passed || passed
	j.write(n)
}

func (j *journal) write(n *note) {
	if j.out == nil {
		return
	}
	var b [noteSize]byte
	if n.running > 0 {
		b[0] = 1
	}
	if n.passed {
		b[1] = 1
	}
	copy(b[2:], n.token[:])
	copy(b[noteHeader:], n.What+"\x00"+n.With)
	_, _ = j.out.WriteAt(b[:], int64(n.place*noteSize)) // without its note, a crash is only not explained
}

// A Note is the state of one trial in one process.
type Note struct {
	Trial
	Running bool
	Passed  bool // at least once
}

// ReadJournal returns the notes on the token with this [LoginState] Name. The journal need not be trusted.
func ReadJournal(journal []byte, token string) (notes []Note) {
	wanted := hashName(token)
	for b := range slices.Chunk(journal, noteSize) {
		if len(b) < noteSize || !bytes.Equal(b[2:noteHeader], wanted[:]) {
			continue
		}
		what, with, _ := strings.Cut(strings.TrimRight(string(b[noteHeader:]), "\x00"), "\x00")
		notes = append(notes, Note{Trial{plain.Text(what), plain.Text(with)}, b[0] != 0, b[1] != 0})
	}
	return notes
}
