package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

// searchers is how many keys are looked up on tokens at once.
const searchers = 8

// OpenKey returns a handle to a named key: the current one, or with an id
// the one that the caller had before it reconnected.
func (s *Session) OpenKey(ctx context.Context, label string, id []byte) (uint32, op.KeyInfo, error) {
	s.engine.keys.mu.Lock()
	n := s.engine.keys.names[label]
	s.engine.keys.mu.Unlock()
	if n == nil {
		return 0, op.KeyInfo{}, s.errUnknownName(label)
	}
	def, err := n.permitted(s.caller)
	if err != nil {
		return 0, op.KeyInfo{}, err
	}
	var k *key
	if len(id) > 0 || def.Locator == "" {
		k = n.hold(id)
	}
	if k == nil && def.Locator != "" {
		// Ask afresh, as the token's key may have been replaced behind our back.
		if err := n.search(ctx, s.engine, def); err != nil {
			return 0, op.KeyInfo{}, err
		}
		k = n.hold(id)
	}
	if k == nil {
		return 0, op.KeyInfo{}, op.ErrKeyChanged.Errorf("key %q has been replaced since this program loaded it: reload the program", label)
	}
	if err := k.admits(s.caller); err != nil {
		k.release()
		return 0, op.KeyInfo{}, err
	}
	info := k.describe(def)
	h, err := s.add(handle{key: k, name: n})
	return h, info, err
}

// search is find, waiting for a provider that is recovering.
func (n *name) search(ctx context.Context, e *Engine, def *KeyDef) error {
	ctx, cancel := context.WithTimeout(ctx, e.config.Load().Timeout)
	defer cancel()
	for {
		recovering, err := n.find(ctx, e.config.Load(), def)
		if !recovering {
			return err
		}
		select {
		case <-time.After(longestPause):
		case <-ctx.Done():
			return err
		}
	}
}

func (s *Session) errUnknownName(label string) error {
	var others []string
	for _, n := range s.engine.keys.all() {
		if def := n.def.Load(); def != nil && def.Permits(s.caller) {
			others = append(others, n.name)
		}
	}
	if others == nil {
		return op.ErrUnknownKey.Errorf("no key named %.128q: add it to `keys` in the configuration, or with `p11accel key import`", label)
	}
	return op.ErrUnknownKey.Errorf("no key named %.128q: the keys are %s", label, someOf(others))
}

func someOf(names []string) string {
	const most = 10
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// FindKeys looks up named keys on their tokens: all of them, or only those
// that were not found last time. [Engine.Keys] tells how it went.
func (e *Engine) FindKeys(ctx context.Context, all bool) {
	var wg sync.WaitGroup
	turns := make(chan struct{}, searchers)
	for _, n := range e.keys.all() {
		n.mu.Lock()
		def, missing := n.def.Load(), n.current == nil || n.problem != nil
		n.mu.Unlock()
		if def != nil && def.Locator != "" && (all || missing) {
			turns <- struct{}{}
			wg.Go(func() {
				_, _ = n.find(ctx, e.config.Load(), def) // n.problem keeps it
				<-turns
			})
		}
	}
	wg.Wait()
}

// KeyStatus is a named key, and whether it can be used.
type KeyStatus struct {
	Def     *KeyDef
	Info    op.KeyInfo // only Name and Uses if the key has never been found
	Problem error
}

// Keys describes the named keys that a caller may use, by name.
func (e *Engine) Keys(caller Caller) []KeyStatus {
	var list []KeyStatus
	c := e.config.Load()
	for _, n := range e.keys.all() {
		n.mu.Lock()
		def, k, problem := n.def.Load(), n.current, n.problem
		n.mu.Unlock()
		if def == nil || !def.Permits(caller) {
			continue
		}
		status := KeyStatus{Def: def, Info: op.KeyInfo{Name: def.Name, Uses: def.Uses}, Problem: problem}
		if k != nil {
			status.Info = k.describe(def)
			status.Problem = errors.Join(problem, c.homeless(k, def))
		} else if problem == nil {
			status.Problem = op.ErrUnavailable.Errorf("key %q has not been looked up yet", def.Name)
		}
		list = append(list, status)
	}
	return list
}

// homeless explains a key that none of its providers can serve now.
func (c *config) homeless(k *key, def *KeyDef) error {
	var reasons refusals
	work := Workload{Algorithm: k.public.Type.Algorithm(), Bits: k.public.Bits}
	for _, b := range c.backends {
		if !def.mayHold(b.name) {
			continue
		}
		var err error
		if state := b.provider.State(); state.Down != nil {
			err = providerDown{state.Down}
		} else if work.Algorithm != 0 {
			err = errors.Join(capable(state, work), k.refusedBy(b))
		}
		if err == nil {
			return nil
		}
		reasons.add(b, work.Algorithm, err)
	}
	return reasons.err(fmt.Sprintf("key %q cannot be used", def.Name))
}

func (k *key) refusedBy(b *backend) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, p := range k.places {
		if p.backend == b && !errors.Is(p.err, op.ErrUnavailable) {
			return p.err
		}
	}
	return nil
}
