package token

import (
	"io"
	"sync/atomic"
)

// A Witness times the calls and notes the trials of a module that is no token, as a [Token] does its own.
type Witness struct {
	watch       *Watch
	name        tokenHash
	journal     journal
	precautions atomic.Pointer[Precautions]
}

// NewWitness keeps a journal in size bytes of out, for [ReadJournal] with this name.
func NewWitness(name string, watch *Watch, out io.WriterAt, size int) *Witness {
	w := &Witness{watch: watch, name: hashName(name), journal: journal{out: out, room: size / noteSize, notes: map[noteName]*note{}}}
	w.Take(Precautions{})
	return w
}

// Take applies precautions.
func (w *Witness) Take(p Precautions) { w.precautions.Store(&p) }

// Time counts a call until done is called.
func (w *Witness) Time() (done func()) {
	call := w.watch.enter()
	return func() { w.watch.leave(call) }
}

// Try runs f, which is a [Trial], unless that is withheld. Trials take turns, so that only one is to blame.
func (w *Witness) Try(what, with string, f func() error) error {
	trial := Trial{what, with}
	if err := w.precautions.Load().forbid(trial); err != nil {
		return err
	}
	w.journal.turn.Lock()
	defer w.journal.turn.Unlock()
	n := w.journal.begin(noteName{w.name, trial})
	err := f()
	w.journal.end(n, err == nil)
	return err
}
