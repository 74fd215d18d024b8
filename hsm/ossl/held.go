package ossl

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// maxPublicKey has room for the SubjectPublicKeyInfo of the largest RSA or DSA key.
const maxPublicKey = 8 << 10

// pinState is what the daemon has let a device do with PINs. A module gets one
// only for a key that has taken it in [Device.Unlock].
type pinState struct {
	proven  map[string][]byte // by locator
	refused map[string]error  // keys that are not to be touched
	hasFile bool
}

// An Opening is how a key took its PIN, or the lack of one.
type Opening struct {
	Asked    bool   // the module wanted a PIN
	Accepted bool   // it was given one, and is known to have taken it
	Denied   bool   // the device has counted a failure
	Problem  string // why the key cannot be used, if so
}

// Unlock opens a key and tries it, with pin if that is not nil. hasFile says that there is a PIN to be had.
func (d *Device) Unlock(locator string, pin []byte, hasFile bool) (o Opening) {
	d.opening.Lock()
	defer d.opening.Unlock()
	d.pins.hasFile = hasFile
	pin = bytes.Clone(pin)
	k, asked, err := d.openHeld(locator, pin)
	if o.Asked, o.Denied = asked, errors.Is(err, op.ErrDenied); err == nil {
		k.Close()
		o.Accepted = pin != nil
	} else if o.Problem = err.Error(); pin != nil && asked && !o.Denied {
		// A module that does not ask again has logged in, and only lacks the key.
		k, asked, err = d.openHeld(locator, nil)
		if o.Accepted = !asked && !errors.Is(err, op.ErrDenied); err == nil {
			k.Close()
		}
	}
	if !o.Accepted {
		clear(pin)
		return o
	}
	if d.pins.proven == nil {
		d.pins.proven = map[string][]byte{}
	}
	d.pins.proven[locator] = pin
	return o
}

// Refuse keeps a key from the module for as long as this process lasts.
func (d *Device) Refuse(locator string, why error) {
	d.opening.Lock()
	defer d.opening.Unlock()
	d.refuse(locator, why)
}

func (d *Device) refuse(locator string, why error) {
	if d.pins.refused == nil {
		d.pins.refused = map[string]error{}
	}
	d.pins.refused[locator] = why
}

func (d *Device) loadHeld(locator string) (provider.Key, error) {
	d.opening.Lock()
	defer d.opening.Unlock()
	if why := d.pins.refused[locator]; why != nil {
		return nil, why
	}
	pin := d.pins.proven[locator]
	k, asked, err := d.openHeld(locator, pin)
	switch {
	case err == nil:
		return k, nil
	case pin != nil && errors.Is(err, op.ErrDenied):
		return nil, d.lose(err)
	case pin == nil && asked && d.pins.hasFile: // the daemon decides, when it attaches the next worker
		return nil, d.lose(fmt.Errorf("%s has come to need the PIN", locator))
	case pin == nil && asked:
		return nil, op.ErrDenied.Errorf("%s needs a PIN: set pin_file", locator)
	case errors.Is(err, op.ErrDenied):
		d.refuse(locator, err)
	}
	return nil, err
}

// openHeld opens and tries a key, and reports whether the module asked for a PIN.
func (d *Device) openHeld(locator string, pin []byte) (k *key, asked bool, err error) {
	if !d.holdsKeys {
		return nil, false, op.ErrUnknownKey.Errorf("%s holds no keys", d.description)
	}
	// A trial's name must be short, and printable.
	err = d.witness.Try(fmt.Sprintf("key %.80s (%08x)", strings.Trim(strconv.QuoteToASCII(locator), `"`), crc32.ChecksumIEEE([]byte(locator))), "", func() error {
		k, asked, err = d.openAndTry(locator, pin)
		return err
	})
	return k, asked, err
}

func (d *Device) openAndTry(locator string, pin []byte) (_ *key, asked bool, err error) {
	c := call{step: stepOpenKey, name: locator, pin: pin, room: maxPublicKey}
	err = d.do(&c, time.Time{})
	k := &key{d: d, handle: c.key, private: true, pin: pin}
	if errors.Is(err, op.ErrFailed) {
		err = op.ErrUnknownKey.Errorf("cannot open %s: %w", locator, err)
	} else if err == nil {
		err = k.adopt(c.out, pin != nil)
	}
	if asked = c.asked || k.facts.AsksPIN; err != nil {
		k.Close()
		return nil, asked, err
	}
	return k, asked, nil
}

// adopt describes a key that the module holds, tries it, and has its algorithm offered.
func (k *key) adopt(spki []byte, withPIN bool) error {
	parsed, err := x509.ParsePKIXPublicKey(spki)
	if err == nil {
		k.facts.Public, err = op.FromPublic(parsed)
	}
	if err != nil {
		return op.ErrUnsupported.Errorf("p11accel cannot use this kind of key: %w", err)
	}
	algorithm := k.facts.Public.Type.Algorithm()
	o, _ := k.d.offer(algorithm)
	k.passesOn = o.passesOn
	// A TPM looks at the PIN only when the key is used, so a first trial with one is never skipped.
	if err := k.learn(fmt.Sprintf("held %x %v", spki, withPIN), nil); err != nil {
		return op.CodeOf(err).Errorf("the %s key failed its trial: %w", k.facts.Public, err)
	}
	k.d.admit(algorithm, offer{noImport: errors.New("it fails or leaves the work to OpenSSL's own code")})
	return nil
}
