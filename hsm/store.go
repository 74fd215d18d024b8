package hsm

import (
	"context"
	"crypto/rand"
	"errors"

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
	return newKey{name, w, device, name.Locator(state.Label, kind)}, nil
}

// NewLocator implements provider.KeyStore.
func (p *Provider) NewLocator(ctx context.Context, label string, kind op.KeyType) (string, error) {
	if label == "" {
		return "", op.ErrInvalid.Errorf("a key on a token needs a label")
	}
	name := token.NewKey{Label: label, ID: make([]byte, 16)}
	rand.Read(name.ID)
	k, err := p.prepare(ctx, name, kind)
	return k.locator, err
}

// add calls put with the key that locator will find. Once put has begun, it is
// not cancelled: the key could appear after the caller has cleaned up.
func (p *Provider) add(ctx context.Context, locator string, kind op.KeyType, put func(context.Context, newKey) error) error {
	u, err := uri.Parse(locator)
	if err != nil || u[uri.Object] == "" || u[uri.ID] == "" {
		return op.ErrInvalid.Errorf("a new key's locator must be a pkcs11: URI with object= and id=")
	}
	k, err := p.prepare(ctx, token.NewKey{Label: u[uri.Object], ID: []byte(u[uri.ID])}, kind)
	if err != nil {
		return err
	}
	if k.locator != locator {
		return op.ErrInvalid.Errorf("%s would not find a new %s key on this token", u, kind)
	}
	return put(context.WithoutCancel(ctx), k)
}

// GenerateKey implements provider.KeyStore.
func (p *Provider) GenerateKey(ctx context.Context, locator string, spec provider.KeySpec) error {
	return p.add(ctx, locator, spec.Type, func(ctx context.Context, k newKey) error {
		// crypto11 cannot pass an init string, and needs sessions beside the worker's.
		if d := p.driver; d.InitString == "" && token.Crypto11Makes(spec.Type) && p.State().Concurrency > 2 {
			err := p.generateOutside(ctx, k, spec)
			if p.canLoad(ctx, k) {
				return nil
			}
			if err == nil { // some modules list a token's objects only when they start
				p.Restart(ctx, "it did not see a new key")
				return nil
			}
			d.log.Info("generating without crypto11", "reason", err.Error())
		}
		_, err := generate.Call(ctx, k.worker, request[storeRequest]{k.device, storeRequest{Key: k.NewKey, Spec: spec}})
		return err
	})
}

// generateOutside has crypto11 make the key, in a worker of its own.
func (p *Provider) generateOutside(ctx context.Context, k newKey, spec provider.KeySpec) error {
	d := p.driver
	pin, err := readPIN(d.PINFile)
	if err != nil {
		return err
	}
	defer clear(pin)
	state, entry, err := d.lockEntry(ctx, k.worker, k.device)
	if err != nil {
		return err
	}
	// A second login is not worth any risk: the first can make the key too.
	safe := pin == nil && !state.NeedsPIN || entry.hasAccepted(pin) && !state.Failures && !state.FinalTry && !state.Locked
	if entry.close(); !safe {
		return errors.New("the PIN is not known to be right")
	}
	if _, err := pauseWatch.Call(ctx, k.worker, true); err != nil {
		return err
	}
	defer pauseWatch.Call(ctx, k.worker, false) //nolint:errcheck // a worker that is gone has nothing to resume
	err = d.workers.Once(d.spec(), func(w control.Transport) error {
		_, err := generateOutside.Call(ctx, w, token.Generation{Module: d.Module, Token: state.Name, PIN: pin,
			Key: k.NewKey, Spec: spec, Timeout: d.HangTimeout})
		return err
	})
	if errors.Is(err, op.ErrDenied) { // the PIN was changed on the token
		entry := d.ledger.open(state.Name)
		defer entry.close()
		entry.reject(pin)
	}
	return err
}

func (p *Provider) canLoad(ctx context.Context, k newKey) bool {
	key, err := p.Load(ctx, provider.KeySource{Locator: k.locator})
	if err == nil {
		key.Close()
	}
	return err == nil
}

// ImportKey implements provider.KeyStore.
func (p *Provider) ImportKey(ctx context.Context, locator string, key op.Key) error {
	return p.add(ctx, locator, key.Type, func(ctx context.Context, k newKey) error {
		_, err := store.Call(ctx, k.worker, request[storeRequest]{k.device, storeRequest{Key: k.NewKey, Material: key}})
		return err
	})
}

// DeleteKey implements provider.KeyStore.
func (p *Provider) DeleteKey(ctx context.Context, locator string) error {
	w, device, err := p.Device()
	if err == nil {
		_, err = destroy.Call(ctx, w, request[string]{device, locator})
	}
	return err
}
