package engine

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
)

const (
	maxLostPerSession = 16
	maxLost           = 1024
	maxKeyName        = 255
	// lostLinger covers a server that forks, and so connects, for each client.
	lostLinger = 5 * time.Second
)

// lostKeys are those that running programs had before they reconnected, and
// could not open again. Only such a program sends a key's id, which tells this from a mistyped name.
type lostKeys struct {
	mu   sync.Mutex
	list []lostKey
}

type lostKey struct {
	session *Session
	name    string
	id      []byte
}

// noteOpen takes the outcome of each OpenKey.
func (l *lostKeys) noteOpen(s *Session, name string, id []byte, err error) {
	code := op.CodeOf(err)
	// Another host tells its own operator, and may not make this one look degraded.
	lost := !s.caller.Remote() && (code == op.ErrUnknownKey || code == op.ErrKeyChanged) && len(id) == sha256.Size && len(name) <= maxKeyName
	if !lost && (err != nil || !s.lostKeys.Load()) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	mine, now := 0, time.Now()
	l.list = slices.DeleteFunc(l.list, func(k lostKey) bool {
		if k.session == s {
			mine++
		}
		// A session that is over leaves its place to the next one that asks for the same.
		return k.forgotten(now) || k.name == name && (k.session == s || lost && k.session.closedAt.Load() != nil && k.session.caller.Account() == s.caller.Account())
	})
	if lost && mine < maxLostPerSession && len(l.list) < maxLost {
		l.list = append(l.list, lostKey{s, name, bytes.Clone(id)})
		s.lostKeys.Store(true)
	}
}

func (k lostKey) forgotten(now time.Time) bool {
	closed := k.session.closedAt.Load()
	return closed != nil && now.Sub(*closed) > lostLinger
}

// KeyProblems returns how many named keys a principal may use, and what is wrong
// with them, or with those that its running programs have lost. It asks no provider.
func (e *Engine) KeyProblems(asker keyring.Principal) (keys int, problems []error) {
	keys, problems = e.Keys.Problems(asker)
	e.lost.mu.Lock()
	lost := slices.Clone(e.lost.list)
	e.lost.mu.Unlock()
	slices.SortFunc(lost, func(a, b lostKey) int { return strings.Compare(a.name, b.name) })
	told, now := map[string]bool{}, time.Now()
	for _, k := range lost {
		if told[k.name] || k.forgotten(now) || !asker.Sees(k.session.Caller()) {
			continue
		}
		if err := e.Keys.Lacks(k.name, k.id); err != nil {
			told[k.name] = true
			problems = append(problems, op.CodeOf(err).Errorf("%w (process %d of %s)", err, k.session.caller.PID, k.session.Caller()))
		}
	}
	return keys, problems
}
