package keyring

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

const (
	// loadTimeout bounds one provider's loading of one key.
	loadTimeout = 30 * time.Second
	// A load that failed is not tried again for this long, unless the provider restarts.
	reloadSoon, reloadLater = 20 * time.Millisecond, 5 * time.Second
)

// ErrLoading comes with a placement that is worth waiting for.
var ErrLoading = op.ErrUnavailable.Errorf("still loading the key")

var (
	errOtherKey  = op.ErrKeyChanged.Errorf("holds a different key under that name")
	errThrowaway = op.ErrKeyChanged.Errorf("does not have this throwaway key")
	errClosed    = op.ErrUnavailable.Errorf("the key is being replaced")
)

// A Placement is a key on one provider, or the attempt to put it there. The
// provider loses the key when the placement is evicted and its last user is done.
type Placement struct {
	owner    *Key
	provider *provider.Instance
	private  bool // the provider was given more than the public half
	restarts int
	holds    count // one until it is evicted, one while it loads, and one for each user
	evicted  atomic.Bool

	done  chan struct{} // closed once the fields below are set, under the owner's lock
	Key   provider.Key
	Forms provider.Forms
	err   error
	until time.Time // when to forget err
}

// On returns k's placement on p, which is usable once [Placement.Acquire] says
// so. While it loads, the error is [ErrLoading]. A provider that may use the
// key but not hold it gets only the public half.
func (k *Key) On(p *provider.Instance, state *provider.State) (*Placement, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.closed:
		return nil, errClosed
	case !k.MayUse(p.Name):
		return nil, provider.ErrNotChosen
	}
	private := k.MayHold(p.Name)
	if i := k.placeOn(p, private); i >= 0 {
		switch placed := k.places[i]; {
		case placed.Key != nil:
			return placed, nil
		case placed.err == nil:
			return placed, ErrLoading
		case placed.restarts == state.Restarts && time.Now().Before(placed.until):
			return nil, placed.err
		}
		k.forgetFailure(i)
	}
	if k.source.Generate != nil {
		return nil, errThrowaway
	}
	placed := k.place(p, private)
	placed.restarts = state.Restarts
	placed.holds.Add(1)
	go placed.load()
	return placed, ErrLoading
}

// The next three are called with k.mu held.

func (k *Key) placeOn(p *provider.Instance, private bool) int {
	return slices.IndexFunc(k.places, func(placed *Placement) bool { return placed.provider == p && placed.private == private })
}

func (k *Key) forgetFailure(i int) {
	k.places[i].Release() // it has nothing to close
	k.places = slices.Delete(k.places, i, i+1)
}

func (k *Key) place(p *provider.Instance, private bool) *Placement {
	placed := &Placement{owner: k, provider: p, private: private, done: make(chan struct{})}
	placed.holds.Store(1)
	k.holds.Add(1)
	k.places = append(k.places, placed)
	return placed
}

func (p *Placement) load() {
	defer p.Release()
	ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
	defer cancel()
	k, source := p.owner, p.owner.source
	if !p.private {
		source = provider.KeySource{Material: &k.Public}
	} else if source.Locator != "" && k.spki != nil {
		source.ID = k.id
	}
	loaded, facts, err := p.provider.Load(ctx, source)

	k.mu.Lock()
	other := err == nil && source.Locator != "" && !k.recognises(p.provider, facts)
	switch {
	case other:
		p.err, p.until = errOtherKey, time.Now().Add(reloadLater)
	case errors.Is(err, op.ErrUnavailable):
		p.err, p.until = err, time.Now().Add(reloadSoon)
	case err != nil:
		p.err, p.until = err, time.Now().Add(reloadLater)
	default:
		p.Key, p.Forms = loaded, facts.Forms
	}
	close(p.done)
	k.mu.Unlock()
	if other {
		loaded.Close()
	}
}

// loadFrom returns the key that p finds or generates, placed there.
func loadFrom(ctx context.Context, p *provider.Instance, source provider.KeySource) (*Key, provider.KeyFacts, error) {
	loaded, facts, err := p.Load(ctx, source)
	if err != nil {
		return nil, facts, err
	}
	source.MaxAge, source.ID = 0, nil // those were for this search alone
	k := newKey(source, facts.Public)
	k.scope.Store(&scope{holders: []string{p.Name}})
	k.recognises(p, facts)
	placed := k.place(p, true)
	placed.Key, placed.Forms = loaded, facts.Forms
	close(placed.done)
	return k, facts, nil
}

// absorb reports whether k can serve in place of twin, which is the same key
// and in nobody's use yet. k takes any placement of twin's that it lacks.
func (k *Key) absorb(twin *Key) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return false
	}
	for _, found := range twin.places {
		i := k.placeOn(found.provider, true)
		if i >= 0 && k.places[i].err == nil {
			continue
		}
		if i >= 0 {
			k.forgetFailure(i)
		}
		k.recognises(found.provider, provider.KeyFacts{Public: twin.Public, Mark: twin.marks[found.provider.Name]})
		placed := k.place(found.provider, true)
		placed.Key, placed.Forms, found.Key = found.Key, found.Forms, nil
		close(placed.done)
	}
	return true
}

// refusedBy returns a lasting reason why p could not load k.
func (k *Key) refusedBy(p *provider.Instance) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if i := k.placeOn(p, true); i >= 0 && !errors.Is(k.places[i].err, op.ErrUnavailable) {
		return k.places[i].err
	}
	return nil
}

// Done is closed when the placement has loaded or failed.
func (p *Placement) Done() <-chan struct{} { return p.done }

// Acquire keeps the key on its provider until [Placement.Release]. It fails if the key is leaving.
func (p *Placement) Acquire() bool { return !p.evicted.Load() && p.holds.join() }

// Retain adds a hold, for someone who already has one.
func (p *Placement) Retain() { p.holds.Add(1) }

// Release gives up a hold.
func (p *Placement) Release() {
	if p.holds.Add(-1) > 0 {
		return
	}
	if p.Key != nil {
		p.Key.Close()
	}
	p.owner.release()
}

func releaseAll(placements []*Placement) {
	for _, p := range placements {
		p.Release()
	}
}
