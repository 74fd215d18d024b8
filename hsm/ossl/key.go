package ossl

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A key is a key pair, or a public key, in the module.
type key struct {
	d        *Device
	facts    provider.KeyFacts
	private  bool
	passesOn bool   // OpenSSL's own code may compute with it
	pin      []byte // for a key that asks at each use
	abilities
	held, loaded bool // it is one of Device.held; the daemon has asked for it

	using  sync.RWMutex // read-held by each call, which may outlast the daemon's patience
	handle pkey
}

func (k *key) Facts() provider.KeyFacts { return k.facts }

func (k *key) Close() {
	if k.held {
		return
	}
	go func() {
		k.using.Lock()
		defer k.using.Unlock()
		k.d.free(k.handle, state{})
		k.handle = nil
	}()
}

// do makes a call with the key, and withholds a result that the module did not compute.
func (k *key) do(c *call, deadline time.Time) error {
	k.using.RLock()
	defer k.using.RUnlock()
	if k.handle == nil {
		return op.ErrUnknownKey.Errorf("the key has been closed")
	}
	c.key, c.pin, c.room = k.handle, k.pin, max(2*k.facts.Public.Size(), k.facts.Public.Type.Algorithm().Info().SignatureSize)
	err := k.d.do(c, deadline)
	if err == nil && c.passedOn && !k.passesOn {
		clear(c.out)
		return errPassedOn
	}
	return err
}

func (k *key) run(t *provider.Task) (err error) {
	var out []byte
	switch {
	case t.Algorithm == op.RSA:
		out, err = k.runRSA(&t.Request, t.Deadline)
	case !slices.Contains(k.abilities, form{verb: t.Verb}):
		err = op.ErrUnsupported.Errorf("the module does not itself %s with this key", t.Verb)
	case k.facts.Public.Type.Seeded():
		out, _, err = k.computeMessage(&t.Request, t.Deadline)
	default:
		out, _, err = k.compute(form{verb: t.Verb}, t.Input, t.Tag, t.Deadline)
	}
	deliver(t, out)
	return err
}

// Load implements provider.Provider.
func (d *Device) Load(_ context.Context, source provider.KeySource) (provider.Key, error) {
	switch m, spec := source.Material, source.Generate; {
	case source.Locator != "":
		return d.loadHeld(source.Locator)
	case m != nil && m.Type.Secret() && len(m.Private) == 1:
		return &secret{m.PublicOnly(), bytes.Clone(m.Private[0])}, nil
	case m != nil:
		o, err := d.offer(m.Type.Algorithm())
		if err == nil && o.noImport != nil {
			err = op.ErrUnsupported.Errorf("the module works only with the %s keys that it holds; with another, %s", m.Type.Algorithm(), o.noImport.Error())
		}
		if err != nil {
			return nil, err
		}
		return d.importKey(*m, o.passesOn)
	case spec != nil && spec.Type.Secret():
		value := make([]byte, spec.Bits/8)
		rand.Read(value)
		return &secret{op.Key{Type: spec.Type, Bits: spec.Bits}, value}, nil
	}
	return nil, op.ErrUnsupported.Errorf("an OpenSSL module is not asked to generate key pairs")
}

// importKey gives the module a key, and tries it unless one of its shape has passed.
func (d *Device) importKey(material op.Key, passesOn bool) (k provider.Key, err error) {
	info := material.Type.Info()
	private := len(material.Private) > 0
	if len(material.Public) != info.PublicParts || private && len(material.Private) != info.PrivateParts ||
		keyTypes[info.Algorithm] == 0 && !material.Type.Seeded() || info.PublicParts+info.PrivateParts > maxParts {
		return nil, op.ErrUnsupported.Errorf("an OpenSSL module is not given %s keys with %d private parts", material.Type, len(material.Private))
	}
	shape := fmt.Sprint(material, private, passesOn, len(material.Public[min(1, len(material.Public)-1)]))
	if d.known(shape) != nil {
		return d.importAs(shape, material, passesOn)
	}
	err = d.witness.Try(info.Algorithm.String(), material.String(), func() error {
		k, err = d.importAs(shape, material, passesOn)
		return err
	})
	return k, err
}

func (d *Device) known(shape string) abilities {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.tried[shape]
}

func (d *Device) importAs(shape string, material op.Key, passesOn bool) (provider.Key, error) {
	private := len(material.Private) > 0
	c := call{step: stepImport, algorithm: material.Type.Algorithm(), curve: material.Type, private: private,
		starved: private && !passesOn, parts: slices.Concat(material.Public, material.Private)}
	if material.Type.Seeded() {
		c.step, c.name = stepImportSeeded, material.Type.String()
	}
	if err := d.do(&c, time.Time{}); errors.Is(err, op.ErrFailed) || errors.Is(err, op.ErrDenied) {
		return nil, op.ErrUnsupported.Errorf("the module does not take the %s key: %w", material, err)
	} else if err != nil {
		return nil, err
	}
	k := &key{d: d, handle: c.key, private: private, passesOn: passesOn, facts: provider.KeyFacts{Public: material.PublicOnly()}}
	if err := k.learn(shape, &material); err != nil {
		k.Close()
		if errors.Is(err, op.ErrDenied) { // it has no PIN to get wrong
			err = op.ErrUnsupported.Errorf("%w", err)
		}
		return nil, err
	}
	return k, nil
}

// learn finds what the module does with an imported key. Keys of one shape are tried once.
func (k *key) learn(shape string, material *op.Key) error {
	if k.abilities = k.d.known(shape); k.abilities == nil {
		if err := k.tryForms(material); err != nil {
			return err
		}
	}
	k.publish()
	k.d.mu.Lock()
	defer k.d.mu.Unlock()
	k.d.tried[shape] = k.abilities
	return nil
}

// publish tells the daemon of the key's abilities.
func (k *key) publish() {
	k.facts.Forms = k.forms()
	d := k.d
	d.mu.Lock()
	defer d.mu.Unlock()
	d.noRaw = d.noRaw || k.facts.Public.Type == op.KeyRSA && k.facts.Forms&provider.Raw == 0
	d.unpads = d.unpads || slices.Contains(k.abilities, form{verb: op.Decrypt, padding: op.PadPKCS1})
}
