package ossl

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// maxPublicKey has room for the SubjectPublicKeyInfo of the largest RSA or DSA key.
const maxPublicKey = 8 << 10

// heldKeys are the keys that have been opened by name. Each is opened once and
// never closed: a TPM's provider gives a key one handle, which the first to close it takes from all.
type heldKeys struct {
	open    map[string]*key  // by locator
	refused map[string]error // keys that are not to be touched
	hasPIN  bool             // the daemon has one to give
}

// An Opening is how a key took its PIN, or the lack of one.
type Opening struct {
	Asked    bool   // the module wanted a PIN
	Accepted bool   // it was given one, and is known to have taken it
	Denied   bool   // the device has counted a failure
	Problem  string // why the key cannot be used, if so
}

// Unlock opens a key and tries it, with pin if that is not nil. That is the only
// way in which a module gets a PIN. hasPIN says that there is one to be had.
func (d *Device) Unlock(locator string, pin []byte, hasPIN bool) (o Opening) {
	d.opening.Lock()
	defer d.opening.Unlock()
	d.held.hasPIN = hasPIN
	if d.held.open[locator] != nil { // two names have it
		return o
	}
	asked, err := d.openHeld(locator, pin)
	o = Opening{Asked: asked, Accepted: err == nil && pin != nil, Denied: errors.Is(err, op.ErrDenied)}
	if err == nil {
		return o
	}
	if o.Problem = err.Error(); pin != nil && asked && !o.Denied {
		// A module that does not ask again has logged in, and only lacks the key.
		asked, err = d.openHeld(locator, nil)
		o.Accepted = !asked && !errors.Is(err, op.ErrDenied)
	}
	return o
}

// Refuse keeps a key from the module for as long as this process lasts.
func (d *Device) Refuse(locator string, why error) {
	d.opening.Lock()
	defer d.opening.Unlock()
	d.held.refused[locator] = why
}

func (d *Device) loadHeld(locator string) (provider.Key, error) {
	d.opening.Lock()
	defer d.opening.Unlock()
	if why := d.held.refused[locator]; why != nil {
		return nil, why
	}
	if k := d.held.open[locator]; k != nil {
		return k, k.confirm()
	}
	asked, err := d.openHeld(locator, nil)
	switch {
	case err == nil:
		return d.held.open[locator], d.held.open[locator].confirm()
	case asked && d.held.hasPIN: // the daemon decides, when it attaches the next worker
		return nil, d.lose(fmt.Errorf("%s has come to need the PIN", locator))
	case asked: // setting pin_file starts a new worker
		err = op.ErrDenied.Errorf("%s needs a PIN: set pin_file", locator)
		d.held.refused[locator] = err
	case errors.Is(err, op.ErrDenied):
		d.held.refused[locator] = err
	}
	return nil, err
}

// confirm checks, at each load but the first, that a held key has not been
// removed or replaced. If it has, a new worker finds what is there now.
func (k *key) confirm() error {
	if !k.loaded {
		k.loaded = true
		return nil
	}
	if k.facts.AsksPIN {
		k.d.asking.Lock()
		defer k.d.asking.Unlock()
	}
	return k.d.recheck(k.tryAgain)
}

// openHeld opens and tries a key, and reports whether the module asked for a PIN.
func (d *Device) openHeld(locator string, pin []byte) (asked bool, err error) {
	if !d.holdsKeys {
		return false, op.ErrUnknownKey.Errorf("%s holds no keys", d.description)
	}
	// A trial's name must be short, and printable.
	name := fmt.Sprintf("key %.80s (%08x)", strings.Trim(strconv.QuoteToASCII(locator), `"`), crc32.ChecksumIEEE([]byte(locator)))
	err = d.witness.Try(name, "", func() error {
		c := call{step: stepOpenKey, name: locator, pin: pin, room: maxPublicKey}
		err := d.do(&c, time.Time{})
		k := &key{d: d, handle: c.key, private: true, held: true, pin: bytes.Clone(pin)}
		if errors.Is(err, op.ErrFailed) {
			err = op.ErrUnknownKey.Errorf("cannot open %s: %w", locator, err)
		} else if err == nil {
			err = k.adopt(c.out)
		}
		if asked = c.asked || k.facts.AsksPIN; err != nil || !k.facts.AsksPIN {
			clear(k.pin)
			k.pin = nil
		}
		if err == nil {
			d.held.open[locator] = k
		} else { // now, since the next try may be given the same handle
			_ = d.do(&call{step: stepFree, key: c.key}, time.Time{})
		}
		return err
	})
	return asked, err
}

// adopt describes a key that the module holds, tries it, and has its algorithm offered.
func (k *key) adopt(spki []byte) error {
	var known bool
	if k.facts.Public, known = keyfile.ParsePublic(spki); !known {
		return op.ErrUnsupported.Errorf("p11accel cannot use this kind of key: use RSA, ECDSA, Ed25519 or ML-DSA")
	}
	algorithm := k.facts.Public.Type.Algorithm()
	o, _ := k.d.offer(algorithm)
	k.passesOn = o.passesOn
	if err := k.tryForms(nil); err != nil {
		return op.CodeOf(err).Errorf("the %s key failed its trial: %w", k.facts.Public, err)
	}
	k.publish()
	heldOnly := offer{noImport: errors.New("it fails or leaves the work to OpenSSL's own code")}
	k.d.admit(algorithm, heldOnly)
	if algorithm == op.ECDSA && slices.Contains(k.abilities, form{verb: op.Derive}) {
		k.d.admit(op.ECDH, heldOnly)
	}
	return nil
}
