package engine

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

const (
	// loadTimeout bounds one provider's loading of one key.
	loadTimeout = 30 * time.Second
	// A load that failed is not tried again for this long, unless the provider restarts.
	reloadSoon, reloadLater = 20 * time.Millisecond, 5 * time.Second
)

var errOtherKey = op.ErrKeyChanged.Errorf("holds a different key under that name")

// A key is one key, loaded into each provider when that first needs it.
// It lasts while a handle, a job or its name holds it.
type key struct {
	source KeySource
	public op.Key
	info   op.KeyInfo             // for a named key: ID, SPKI and any certificate on its token
	rules  atomic.Pointer[KeyDef] // for a named key: its name's definition when it was last known to be current
	holds  atomic.Int64
	freed  func()
	rsa    rsaState

	mu     sync.Mutex
	places []*placement
}

// A placement is a key on one provider, or the attempt to put it there.
type placement struct {
	backend    *backend
	restarts   int
	publicOnly bool          // a reload may yet make the provider a holder
	loaded     chan struct{} // closed once the fields below are set

	key   Key
	forms Forms
	err   error
	until time.Time // when to forget err
}

// newKey returns a key with one hold on it. It takes over source.Material.
func newKey(source KeySource, public op.Key) *key {
	k := &key{source: source, public: public.PublicOnly()}
	k.holds.Store(1)
	return k
}

// adoptKey is newKey for a key that one provider has already loaded.
func adoptKey(source KeySource, b *backend, loaded Key) *key {
	facts := loaded.Facts()
	k := newKey(source, facts.Public)
	p := &placement{backend: b, loaded: make(chan struct{}), key: loaded, forms: facts.Forms}
	close(p.loaded)
	k.places = []*placement{p}
	return k
}

func (k *key) publicOnly() bool {
	return k.source.Material != nil && len(k.source.Material.Private) == 0
}

func (k *key) retain() *key {
	k.holds.Add(1)
	return k
}

func (k *key) tryRetain() bool {
	for {
		n := k.holds.Load()
		if n == 0 || k.holds.CompareAndSwap(n, n+1) {
			return n != 0
		}
	}
}

func (k *key) release() {
	if k.holds.Add(-1) == 0 {
		go k.free()
	}
}

func (k *key) free() {
	for _, p := range k.places {
		if p.key != nil {
			p.key.Close()
		}
	}
	if k.source.Material != nil {
		k.source.Material.Wipe()
	}
	k.rsa.wipe()
	if k.freed != nil {
		k.freed()
	}
}

// on returns k's placement on b. While that is loading, the error is
// errLoading. Unless private is set, b gets only the public half.
func (k *key) on(b *backend, private bool, state *State) (*placement, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for i, p := range k.places {
		switch {
		case p.backend != b || private && p.publicOnly:
			continue
		case p.key != nil:
			return p, nil
		case p.err == nil:
			return p, errLoading
		case p.restarts == state.Restarts && time.Now().Before(p.until):
			return nil, p.err
		}
		k.places = slices.Delete(k.places, i, i+1)
		break
	}
	if k.source.Generate != nil {
		return nil, op.ErrKeyChanged.Errorf("does not have this throwaway key")
	}
	k.places = slices.DeleteFunc(k.places, (*placement).discardIfRetired)
	p := &placement{backend: b, restarts: state.Restarts, publicOnly: !private, loaded: make(chan struct{})}
	k.places = append(k.places, p)
	source := k.source
	if !private {
		source = KeySource{Material: &k.public}
	}
	go k.retain().load(p, source)
	return p, errLoading
}

func (p *placement) discardIfRetired() bool {
	gone := p.backend.retired.Load() && p.backend.outstanding.Load() == 0 && (p.key != nil || p.err != nil)
	if gone && p.key != nil {
		p.key.Close()
	}
	return gone
}

func (k *key) load(p *placement, source KeySource) {
	defer k.release()
	ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
	defer cancel()
	loaded, err := p.backend.provider.Load(ctx, source)
	if err == nil && source.Locator != "" && !loaded.Facts().Public.SamePublic(k.public) {
		loaded.Close()
		err = errOtherKey
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	if p.err = err; err == nil {
		p.key, p.forms = loaded, loaded.Facts().Forms
	} else if errors.Is(err, op.ErrUnavailable) {
		p.until = time.Now().Add(reloadSoon)
	} else {
		p.until = time.Now().Add(reloadLater)
	}
	close(p.loaded)
}

// await routes j again once p has loaded or failed, or ends it at its deadline.
func (p *placement) await(j *job) {
	j.waitingFor = errLoading
	go func() {
		select {
		case <-p.loaded:
			j.route(false)
		case <-time.After(time.Until(j.deadline)):
			j.finish(j.timedOut(time.Now()))
		}
	}()
}

func trimZeros(number []byte) []byte { return bytes.TrimLeft(number, "\x00") }
