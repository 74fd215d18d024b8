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

// A key is loaded again, when next needed, into each new attachment.
type key struct {
	source provider.KeySource
	held   atomic.Pointer[heldKey]

	loading   chan struct{} // a lock that a waiter can give up on; it guards the rest
	changed   error
	changedAt time.Time
}

type heldKey struct {
	loaded
	in *attachment
}

// Load implements provider.Provider.
func (p *Provider) Load(ctx context.Context, source provider.KeySource) (provider.Key, error) {
	a, err := p.attached()
	if err != nil {
		return nil, err
	}
	held, err := a.load(ctx, source)
	if err != nil {
		return nil, err
	}
	source.MaxAge = 0 // it was this caller's to allow
	k := &key{source: source, loading: make(chan struct{}, 1)}
	k.held.Store(held)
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

// loadAgain finds a key that old held. All keys come back after a restart, so
// they share any listing of the new attachment's, but none is given up on its word.
func (a *attachment) loadAgain(ctx context.Context, source provider.KeySource, old *heldKey) (*heldKey, error) {
	if source.Locator != "" && old.in != a {
		shared := source
		shared.MaxAge = time.Since(a.began)
		switch held, err := a.load(ctx, shared); {
		case err == nil && held.Facts.Same(old.Facts):
			return held, nil
		case err == nil:
			a.release(held.Handle)
		case errors.Is(err, op.ErrUnavailable):
			return nil, err
		}
	}
	return a.load(ctx, source)
}

func (k *key) Facts() provider.KeyFacts { return k.held.Load().Facts }

func (k *key) Close() {
	held := k.held.Load()
	held.in.release(held.Handle)
}

// in returns the key as a holds it, loading it unless that is done and is not stale.
func (k *key) in(ctx context.Context, a *attachment, stale *heldKey) (*heldKey, error) {
	if held := k.held.Load(); held.in == a && held != stale {
		return held, nil
	}
	select {
	case k.loading <- struct{}{}:
		defer func() { <-k.loading }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	old := k.held.Load()
	switch {
	case old.in == a && old != stale:
		return old, nil
	case k.source.Generate != nil:
		return nil, op.ErrKeyChanged.Errorf("the throwaway key was lost when the device restarted")
	case time.Since(k.changedAt) < changedMemory:
		return nil, k.changed
	}
	held, err := a.loadAgain(ctx, k.source, old)
	switch {
	case errors.Is(err, op.ErrUnknownKey) || errors.Is(err, op.ErrInvalid):
		k.changed = op.ErrKeyChanged.Errorf("the key cannot be found again: %w", err)
	case err != nil:
		return nil, err
	case !held.Facts.Same(old.Facts):
		a.release(held.Handle)
		k.changed = op.ErrKeyChanged.Errorf("another key has taken the place of %s; reload the program to use it", k.source.Locator)
	default:
		// Requests may still be on their way with the old handle. They fail, and come here.
		k.held.Store(held)
		old.in.release(old.Handle)
		return held, nil
	}
	k.changedAt = time.Now()
	return nil, k.changed
}

// withKey calls f with the handle of k, or of the device if k is nil. If the
// device has lost the key, it loads it and calls f once more.
func (a *attachment) withKey(ctx context.Context, k provider.Key, f func(handle uint32) error) error {
	own, ok := k.(*key)
	if !ok {
		return f(a.device)
	}
	var held *heldKey
	var err error
	for range 2 {
		if held, err = own.in(ctx, a, held); err != nil {
			return err
		}
		if err = f(held.Handle); !errors.Is(err, op.ErrUnknownKey) {
			return err
		}
	}
	return op.ErrFailed.Errorf("%w", err)
}
