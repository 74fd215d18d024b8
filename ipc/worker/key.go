package worker

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// changedMemory spares a device a search for each request on a key that is gone.
const changedMemory = time.Second

// A key is loaded, when first needed there, into each worker and each new attachment.
type key struct {
	p       *Provider
	source  provider.KeySource
	origin  *attachment // where it was first loaded
	found   time.Time
	latest  atomic.Pointer[heldKey]
	changed atomic.Pointer[refusal]   // a worker that should know has not found it again
	copies  []atomic.Pointer[keyCopy] // one for each worker that has been asked for it
}

// A keyCopy is a key in one worker.
type keyCopy struct {
	held    atomic.Pointer[heldKey]
	refused atomic.Pointer[refusal] // this worker could not load it, and another has it
	loading chan struct{}           // a lock that a waiter can give up on
}

type heldKey struct {
	loaded
	in *attachment
}

type refusal struct {
	err error
	by  *attachment
	at  time.Time
}

func (r *refusal) stands() bool { return r != nil && time.Since(r.at) < changedMemory }

// Load implements provider.Provider.
func (p *Provider) Load(ctx context.Context, source provider.KeySource) (_ provider.Key, err error) {
	a := p.primary()
	if source.Locator == "" || a == nil {
		if a, err = p.choose(nil, running, false); err != nil {
			return nil, err
		}
	} else {
		a.running.Add(1)
	}
	defer a.running.Add(-1)
	held, err := a.load(ctx, source)
	if err != nil {
		return nil, err
	}
	source.MaxAge = 0 // it was this caller's to allow
	k := &key{p: p, source: source, origin: a, found: time.Now(), copies: make([]atomic.Pointer[keyCopy], len(p.workers))}
	k.latest.Store(held)
	k.copyFor(a).held.Store(held)
	return k, nil
}

type loadOutcome struct {
	loaded
	err error
}

func (a *attachment) load(ctx context.Context, source provider.KeySource) (*heldKey, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if source.Material != nil { // the call may outlive a caller who gives up and wipes it
		material := *source.Material
		material.Private = slices.Clone(material.Private)
		for i, part := range material.Private {
			material.Private[i] = bytes.Clone(part)
		}
		source.Material = &material
	}
	id, done := a.lastLoad.Add(1), make(chan loadOutcome, 1)
	go func() {
		l, err := load.Call(context.Background(), a, loadRequest{ID: id, Device: a.device, Source: source})
		if source.Material != nil {
			source.Material.Wipe()
		}
		done <- loadOutcome{l, err}
	}()
	select {
	case o := <-done:
		return &heldKey{o.loaded, a}, a.check(o.err)
	case <-ctx.Done():
		go a.abandonLoad(id, done)
		return nil, ctx.Err()
	}
}

// abandonLoad ends a load that nobody waits for, and releases the key if it
// comes all the same. It asks again and again, as it may overtake the load.
func (a *attachment) abandonLoad(id uint64, done <-chan loadOutcome) {
	for wait := 5 * time.Millisecond; ; wait *= 2 {
		_, _ = abandon.Call(context.Background(), a, id) // if the worker is gone, so is the load
		select {
		case o := <-done:
			a.release(o.Handle)
			return
		case <-time.After(wait):
		}
	}
}

// loadAgain finds a key that has been loaded before. Keys that are new to a come
// in crowds, so they share any listing of its, but none is given up on its word.
func (a *attachment) loadAgain(ctx context.Context, source provider.KeySource, known provider.KeyFacts, newHere bool) (*heldKey, error) {
	if source.Locator != "" && newHere {
		shared := source
		shared.MaxAge = time.Since(a.began)
		switch held, err := a.load(ctx, shared); {
		case err == nil && held.Facts.Same(known):
			return held, nil
		case err == nil:
			a.release(held.Handle)
		case errors.Is(err, op.ErrUnavailable):
			return nil, err
		}
	}
	return a.load(ctx, source)
}

func (k *key) Facts() provider.KeyFacts { return k.latest.Load().Facts }

func (k *key) Close() {
	for i := range k.copies {
		if held := k.heldBy(i); held != nil {
			held.in.release(held.Handle)
		}
	}
}

func (k *key) copyFor(a *attachment) *keyCopy {
	c := &k.copies[a.number]
	if c.Load() == nil {
		c.CompareAndSwap(nil, &keyCopy{loading: make(chan struct{}, 1)})
	}
	return c.Load()
}

// heldBy returns the key as a worker last held it, or nil.
func (k *key) heldBy(number int) *heldKey {
	if c := k.copies[number].Load(); c != nil {
		return c.held.Load()
	}
	return nil
}

func (k *key) isIn(a *attachment) bool {
	held := k.heldBy(a.number)
	return held != nil && held.in == a
}

// isElsewhere reports whether a worker other than a is up and holds the key.
func (k *key) isElsewhere(a *attachment) bool {
	return slices.ContainsFunc(k.p.workers, func(s *supervisor) bool {
		other := s.current.Load()
		return other != nil && other != a && k.isIn(other)
	})
}

// mayGoTo reports whether work with the key may be sent to a.
func (k *key) mayGoTo(a *attachment) bool {
	switch {
	case len(k.copies) == 1:
		return true
	case k.source.Generate != nil: // it cannot be copied; once it is lost, any worker can say so
		return a == k.origin || !k.isElsewhere(a)
	case k.Facts().AsksPIN: // a PIN that has been changed must be tried once, and not once by each
		return a == k.p.primary()
	}
	if c := k.copies[a.number].Load(); c != nil {
		r := c.refused.Load()
		return !r.stands() || r.by != a
	}
	return true
}

// in returns the key as a holds it, loading it unless that is done and is not stale.
func (k *key) in(ctx context.Context, a *attachment, stale *heldKey) (*heldKey, error) {
	if !k.mayGoTo(a) {
		return nil, errElsewhere
	}
	c := k.copyFor(a)
	if held := c.held.Load(); held != nil && held.in == a && held != stale {
		return held, nil
	}
	select {
	case c.loading <- struct{}{}:
		defer func() { <-c.loading }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	old := c.held.Load()
	switch changed := k.changed.Load(); {
	case old != nil && old.in == a && old != stale:
		return old, nil
	case k.source.Generate != nil:
		return nil, op.ErrKeyChanged.Errorf("the throwaway key was lost when the device restarted")
	case changed.stands():
		return nil, changed.err
	case !k.mayGoTo(a):
		return nil, errElsewhere
	}
	held, err := a.loadAgain(ctx, k.source, k.Facts(), !k.isIn(a))
	switch {
	case errors.Is(err, op.ErrUnknownKey) || errors.Is(err, op.ErrInvalid):
		return nil, k.missed(a, op.ErrKeyChanged.Errorf("the key cannot be found again: %w", err))
	case (errors.Is(err, op.ErrFailed) || errors.Is(err, op.ErrUnsupported)) && k.isElsewhere(a): // as when the device has no room for another copy
		c.refused.Store(&refusal{by: a, at: time.Now()})
		return nil, errElsewhere
	case err != nil:
		return nil, err
	case !held.Facts.Same(k.Facts()):
		a.release(held.Handle)
		return nil, k.missed(a, op.ErrKeyChanged.Errorf("another key has taken the place of %s; reload the program to use it", k.source.Locator))
	}
	// Requests may still be on their way with the old handle. They fail, and come here.
	c.held.Store(held)
	k.latest.Store(held)
	k.changed.Store(nil)
	if old != nil {
		old.in.release(old.Handle)
	}
	return held, nil
}

// missed decides what it means that a does not find the key. Some modules read
// their objects only when they start, so a worker that is older than the key
// and never had it proves nothing: it is renewed, and the others do the work.
func (k *key) missed(a *attachment, err error) error {
	c, now := k.copyFor(a), time.Now()
	old := c.held.Load()
	knows := old != nil && old.in.process == a.process || a.born.After(k.found) || k.changed.Load() != nil
	if knows || len(k.copies) == 1 || k.source.Locator == "" {
		k.changed.Store(&refusal{err: err, at: now})
		return err
	}
	c.refused.Store(&refusal{by: a, at: now})
	a.outdated.Store(true)
	nudge(a.probeNow)
	return errElsewhere
}

// withKey calls f with the handle of k, or of the device if k is nil. If the
// device has lost the key, it loads it and calls f once more.
func (a *attachment) withKey(ctx context.Context, k *key, f func(a *attachment, handle uint32) error) error {
	if k == nil {
		return f(a, a.device)
	}
	var held *heldKey
	var err error
	for range 2 {
		if held, err = k.in(ctx, a, held); err != nil {
			return err
		}
		if err = f(a, held.Handle); !errors.Is(err, op.ErrUnknownKey) {
			return err
		}
	}
	return op.ErrFailed.Errorf("%w", err)
}
