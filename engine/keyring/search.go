package keyring

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

const (
	// searchers is how many keys are looked up on tokens at once.
	searchers = 8
	// searchPause is how often a caller's search tries a provider that is recovering.
	searchPause = 100 * time.Millisecond
)

// Doubts has a value when there may be something for [Ring.Find] to look for. A search that fails puts it back.
func (r *Ring) Doubts() <-chan struct{} { return r.doubts }

// Find looks up the keys on tokens that have not been found since they were
// defined or last failed, and returns how many it found. [Ring.List] tells of the rest.
func (r *Ring) Find(ctx context.Context) int {
	r.mu.Lock()
	wanted := slices.Collect(maps.Keys(r.doubtful))
	r.mu.Unlock()
	began := time.Now()
	var next, found atomic.Int64
	var wg sync.WaitGroup
	for range min(searchers, len(wanted)) {
		wg.Go(func() {
			for i := int(next.Add(1) - 1); i < len(wanted) && ctx.Err() == nil; i = int(next.Add(1) - 1) {
				one, cancel := context.WithTimeout(ctx, loadTimeout)
				_, _ = wanted[i].search(one, began) // its name keeps the error
				cancel()
				r.mu.Lock()
				if !r.doubtful[wanted[i]] {
					found.Add(1)
				}
				r.mu.Unlock()
			}
		})
	}
	wg.Wait()
	return int(found.Load())
}

// searchPatiently is search, waiting for a provider that is recovering.
func (n *name) searchPatiently(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, n.ring.settings.Load().Timeout)
	defer cancel()
	for {
		again, err := n.search(ctx, time.Time{})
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
// reports whether asking again soon might give another answer. What a provider
// has learnt since a time is recent enough; if that is zero, nothing is.
func (n *name) search(ctx context.Context, since time.Time) (again bool, err error) {
	r := n.ring
	r.mu.Lock()
	def, settings := n.def, r.settings.Load()
	r.mu.Unlock()
	if def == nil || def.Locator == "" {
		return false, nil
	}
	found := settings.locate(ctx, def, since, nil)

	r.mu.Lock()
	defer r.unlock()
	switch {
	case n.def != def: // what was found may be older than the new rules
		if found.key != nil {
			n.discard(found.key.close())
		}
		return true, op.ErrUnavailable.Errorf("key %q is being reloaded", n.label)
	case found.key != nil:
		n.install(found.key, found.certificates)
		return false, nil
	case errors.Is(ctx.Err(), context.Canceled): // a caller that leaves says nothing about the key
		return false, ctx.Err()
	case found.disabled && n.current != nil: // nor does a provider that may not be asked
		if r.doubtful[n] {
			n.doubt()
		}
		return false, nil
	}
	n.problem = found.refusals.Err(fmt.Sprintf("cannot find key %q", n.label))
	n.doubt()
	return found.recovering, n.problem
}

// recall asks a pool for a key that the name had before, unless this daemon knows it. The
// servers keep their old keys, and a client that has restarted has no record of them.
func (n *name) recall(ctx context.Context, id []byte, since time.Time) {
	r := n.ring
	r.mu.Lock()
	def, settings, known := n.def, r.settings.Load(), r.served(n.label, id) != nil
	r.mu.Unlock()
	if known || def == nil || len(id) != sha256.Size || !strings.HasPrefix(def.Locator, provider.RemotePrefix) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, settings.Timeout)
	defer cancel()
	found := settings.locate(ctx, def, since, id)
	if found.key == nil {
		return
	}

	r.mu.Lock()
	defer r.unlock()
	if n.def != def || r.served(n.label, id) != nil {
		n.discard(found.key.close())
		return
	}
	v := n.find(id) // one that was withdrawn keeps its rules, and its holders
	if v == nil {
		v = &Version{name: n, id: found.key.id, own: def}
		n.versions = append(n.versions, v)
		n.watch(v, false)
	}
	v.key = found.key
	v.certify(found.certificates)
	n.publish()
}

// A finding is a key, or why there is none.
type finding struct {
	key          *Key
	certificates keyfile.Certificates

	refusals             provider.Refusals
	recovering, disabled bool // true of some holder
}

// locate finds the key that def's locator means now, or with an id, that very key.
func (s *Settings) locate(ctx context.Context, def *Definition, since time.Time, id []byte) (f finding) {
	for _, p := range s.Providers {
		if !def.MayUse(p.Name) || !slices.Contains(def.Holders, p.Name) {
			continue
		}
		soon, err := p.Health(p.State(), s.OutageWait)
		if refusal := p.Refusal(); refusal != nil {
			soon, err, f.disabled = false, refusal, true
		}
		if err == nil {
			source := provider.KeySource{Locator: def.Locator, Rule: def.Rule, ID: id}
			if !since.IsZero() {
				source.MaxAge = time.Since(since)
			}
			err = f.load(ctx, p, source, def.Certificates, s.Legacy)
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

func (f *finding) load(ctx context.Context, p *provider.Instance, source provider.KeySource, given keyfile.Certificates, legacy bool) error {
	key, facts, err := loadFrom(ctx, p, source)
	if err != nil {
		return err
	}
	if err := provider.CheckOffered(key.Public, legacy); err != nil {
		releaseAll(key.close())
		return err
	}
	key.takeRuleFrom(given)
	if key.identify(); source.ID != nil && !bytes.Equal(key.id, source.ID) {
		releaseAll(key.close())
		return errOtherKey
	}
	f.key, f.certificates = key, facts.Certificates
	return nil
}
