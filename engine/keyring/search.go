package keyring

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

const (
	// searchers is how many keys are looked up on tokens at once.
	searchers = 8
	// searchPause is how often a caller's search tries a provider that is recovering.
	searchPause = 100 * time.Millisecond
)

// Find looks up the keys on tokens that have not been found since they were
// defined. [Ring.List] tells how it went.
func (r *Ring) Find(ctx context.Context) {
	var wanted []*name
	r.mu.Lock()
	for _, n := range r.names {
		if n.def != nil && n.def.Locator != "" && (n.current == nil || n.current.own != n.def || n.problem != nil) {
			wanted = append(wanted, n)
		}
	}
	r.mu.Unlock()
	var wg sync.WaitGroup
	turns := make(chan struct{}, searchers)
	for _, n := range wanted {
		turns <- struct{}{}
		wg.Go(func() {
			_, _ = n.search(ctx) // n.problem keeps it
			<-turns
		})
	}
	wg.Wait()
}

// searchPatiently is search, waiting for a provider that is recovering.
func (n *name) searchPatiently(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, n.ring.settings.Load().Patience)
	defer cancel()
	for {
		again, err := n.search(ctx)
		if !again {
			return err
		}
		select {
		case <-time.After(searchPause):
		case <-ctx.Done():
			return err
		}
	}
}

// search asks the providers which key the name's locator means now. It
// reports whether asking again soon might give another answer.
func (n *name) search(ctx context.Context) (again bool, err error) {
	r := n.ring
	r.mu.Lock()
	def, settings := n.def, r.settings.Load()
	r.mu.Unlock()
	if def == nil || def.Locator == "" {
		return false, nil
	}
	found := settings.locate(ctx, def)

	r.mu.Lock()
	defer r.unlock()
	switch {
	case n.def != def: // what was found may be older than the new rules
		if found.key != nil {
			n.discard(found.key.close())
		}
		return true, op.ErrUnavailable.Errorf("key %q is being reloaded", n.label)
	case found.key != nil:
		n.install(found.key, found.certificate)
		return false, nil
	case errors.Is(ctx.Err(), context.Canceled): // a caller that leaves says nothing about the key
		return false, ctx.Err()
	case found.disabled && n.current != nil: // nor does a provider that may not be asked
		return false, nil
	}
	n.problem = found.refusals.Err(fmt.Sprintf("cannot find key %q", n.label))
	return found.recovering, n.problem
}

// A finding is a key, or why there is none.
type finding struct {
	key         *Key
	certificate []byte

	refusals             provider.Refusals
	recovering, disabled bool // true of some holder
}

func (s *Settings) locate(ctx context.Context, def *Definition) (f finding) {
	for _, p := range s.Providers {
		if !def.MayUse(p.Name) || !slices.Contains(def.Holders, p.Name) {
			continue
		}
		soon, err := p.Health(p.State(), s.Patience)
		if p.Disabled() {
			soon, err, f.disabled = false, provider.ErrDisabled, true
		}
		if err == nil {
			err = f.load(ctx, p, def.Locator, s.Legacy)
			soon = errors.Is(err, op.ErrUnavailable)
		}
		if err == nil {
			break
		}
		f.recovering = f.recovering || soon
		f.refusals.Add(p, 0, err)
	}
	return f
}

func (f *finding) load(ctx context.Context, p *provider.Instance, locator string, legacy bool) error {
	key, facts, err := loadFrom(ctx, p, provider.KeySource{Locator: locator})
	if err != nil {
		return err
	}
	if err := provider.CheckOffered(key.Public, legacy); err != nil {
		releaseAll(key.close())
		return err
	}
	f.key, f.certificate = key.identify(), facts.Certificate
	return nil
}
