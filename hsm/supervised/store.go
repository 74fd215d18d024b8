package supervised

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm"
	"github.com/p11accel/p11accel/ipc/control"
)

// A newKey is a key on its way to a token, under a label that is free.
type newKey struct {
	hsm.NewKey
	worker  control.Transport
	token   uint32
	locator string
}

// add calls put with a new key's name, and returns its locator. Once put has
// begun, it is not cancelled: that could leave a key that nobody knows of.
func (p *Provider) add(ctx context.Context, label string, kind op.KeyType, put func(context.Context, newKey) error) (string, error) {
	p.driver.storing.Lock()
	defer p.driver.storing.Unlock()
	w, token, err := p.Device()
	if err != nil {
		return "", err
	}
	door, err := readDoor.Call(ctx, w, request[none]{Token: token})
	if err != nil {
		return "", err
	}
	if _, err := isFree.Call(ctx, w, request[string]{token, label}); err != nil {
		return "", err
	}
	k := newKey{NewKey: hsm.NewKey{Label: label, ID: make([]byte, 16)}, worker: w, token: token}
	rand.Read(k.ID)
	k.locator = k.Locator(door.Label, kind)
	if err := put(context.WithoutCancel(ctx), k); err != nil {
		return "", err
	}
	return k.locator, nil
}

// GenerateKey implements provider.KeyStore.
func (p *Provider) GenerateKey(ctx context.Context, label string, spec provider.KeySpec) (string, error) {
	return p.add(ctx, label, spec.Type, func(ctx context.Context, k newKey) error {
		// crypto11 cannot pass an init string, and needs sessions beside the worker's.
		if d := p.driver; d.InitString == "" && hsm.Crypto11Makes(spec.Type) && p.State().Concurrency > 2 {
			err := p.generateOutside(ctx, k, spec)
			if p.sees(ctx, k) {
				return nil
			}
			if err == nil { // some modules list a token's objects only when they start
				p.Restart(ctx, "it did not see a new key")
				return nil
			}
			d.log.Info("generating without crypto11", "reason", err.Error())
		}
		_, err := generate.Call(ctx, k.worker, request[storeRequest]{k.token, storeRequest{Key: k.NewKey, Spec: spec}})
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
	door, entry, err := d.approach(ctx, k.worker, k.token)
	if err != nil {
		return err
	}
	// A second login is not worth any risk: the first can make the key too.
	safe := pin == nil && !door.NeedsPIN || entry.hasAccepted(pin) && !door.Failures && !door.FinalTry && !door.Locked
	if entry.close(); !safe {
		return errors.New("the PIN is not known to be right")
	}
	if _, err := excuse.Call(ctx, k.worker, true); err != nil {
		return err
	}
	defer excuse.Call(ctx, k.worker, false) //nolint:errcheck // a worker that is gone needs no excuse
	err = d.workers.Once(d.spec(), func(w control.Transport) error {
		_, err := generateOutside.Call(ctx, w, hsm.Generation{Module: d.Module, Token: door.Name, PIN: pin,
			Key: k.NewKey, Spec: spec, Patience: d.HangTimeout})
		return err
	})
	if errors.Is(err, op.ErrDenied) { // the PIN was changed on the token
		entry := d.ledger.open(door.Name)
		defer entry.close()
		entry.reject(pin)
	}
	return err
}

func (p *Provider) sees(ctx context.Context, k newKey) bool {
	key, err := p.Load(ctx, provider.KeySource{Locator: k.locator})
	if err == nil {
		key.Close()
	}
	return err == nil
}

// ImportKey implements provider.KeyStore.
func (p *Provider) ImportKey(ctx context.Context, label string, key op.Key) (string, error) {
	return p.add(ctx, label, key.Type, func(ctx context.Context, k newKey) error {
		_, err := store.Call(ctx, k.worker, request[storeRequest]{k.token, storeRequest{Key: k.NewKey, Material: key}})
		return err
	})
}

// DeleteKey implements provider.KeyStore.
func (p *Provider) DeleteKey(ctx context.Context, locator string) error {
	w, token, err := p.Device()
	if err == nil {
		_, err = destroy.Call(ctx, w, request[string]{token, locator})
	}
	return err
}
