package hsm

import (
	"context"
	"crypto/rand"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/ipc/control"
)

// A newKey is a key on its way to a token, under a label that is free.
type newKey struct {
	token.NewKey
	worker  control.Transport
	device  uint32
	locator string
	picksID bool // the token does
}

// prepare checks that a key's label is free, and works out its locator.
func (p *Provider) prepare(ctx context.Context, name token.NewKey, kind op.KeyType) (newKey, error) {
	w, device, err := p.Device()
	if err != nil {
		return newKey{}, err
	}
	state, err := readLoginState(ctx, w, device)
	if err != nil {
		return newKey{}, err
	}
	if _, err := isFree.Call(ctx, w, request[string]{device, name.Label}); err != nil {
		return newKey{}, err
	}
	name.ID = name.ID[:min(len(name.ID), max(state.IDSize, 0))]
	return newKey{name, w, device, name.Locator(state.Label, kind), state.IDSize == 0}, nil
}

// NewLocator implements provider.KeyStore.
func (p *Provider) NewLocator(ctx context.Context, label string, kind op.KeyType) (string, error) {
	if label == "" {
		return "", op.ErrInvalid.Errorf("a key on a token needs a label")
	}
	name := token.NewKey{Label: label, ID: make([]byte, token.MaxIDSize)}
	rand.Read(name.ID)
	name.ID[0] |= 1 // an id of zeros asks some tokens to pick one
	k, err := p.prepare(ctx, name, kind)
	return k.locator, err
}

// add calls put with the key that locator will find. Once put has begun, it is
// not cancelled: the key could appear after the caller has cleaned up.
func (p *Provider) add(ctx context.Context, locator string, kind op.KeyType, uses op.Uses, put func(context.Context, newKey) error) error {
	u, err := uri.Parse(locator)
	if err != nil || u[uri.Object] == "" {
		return op.ErrInvalid.Errorf("a new key's locator must be a pkcs11: URI with object=")
	}
	k, err := p.prepare(ctx, token.NewKey{Label: u[uri.Object], ID: []byte(u[uri.ID]), Uses: uses}, kind)
	if err != nil {
		return err
	}
	if k.locator != locator || len(k.ID) == 0 && !k.picksID {
		return op.ErrInvalid.Errorf("%s would not find a new %s key on this token", u, kind)
	}
	return p.Undisturbed(func() error { return put(context.WithoutCancel(ctx), k) })
}

// GenerateKey implements provider.KeyStore.
func (p *Provider) GenerateKey(ctx context.Context, locator string, spec provider.KeySpec, uses op.Uses) error {
	return p.add(ctx, locator, spec.Type, uses, func(ctx context.Context, k newKey) error {
		_, err := generate.Call(ctx, k.worker, request[storeRequest]{k.device, storeRequest{Key: k.NewKey, Spec: spec}})
		return err
	})
}

// ImportKey implements provider.KeyStore.
func (p *Provider) ImportKey(ctx context.Context, locator string, key op.Key, uses op.Uses) error {
	return p.add(ctx, locator, key.Type, uses, func(ctx context.Context, k newKey) error {
		_, err := store.Call(ctx, k.worker, request[storeRequest]{k.device, storeRequest{Key: k.NewKey, Material: key}})
		return err
	})
}

// DeleteKey implements provider.KeyStore.
func (p *Provider) DeleteKey(ctx context.Context, locator string) error {
	w, device, err := p.Device()
	if err != nil {
		return err
	}
	return p.Undisturbed(func() error {
		_, err := destroy.Call(ctx, w, request[string]{device, locator})
		return err
	})
}
