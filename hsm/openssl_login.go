package hsm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/ipc/control"
)

// unlockKeys opens each held key. OpenSSL has no login: a module asks for its PIN
// when it meets a key that needs one, so this is where every PIN is risked.
func (d *opensslDriver) unlockKeys(ctx context.Context, w control.Transport, device uint32) error {
	pin, err := readPIN(d.PINFile)
	if err != nil {
		return err
	}
	clear(d.used)
	d.used, d.rejected = pin, nil
	retrying := d.asked.Load()
	for _, locator := range d.held {
		if err := ctx.Err(); err != nil {
			return err
		}
		// Cut short, a call would leave a login's outcome unknown.
		k := heldKey{d, context.WithoutCancel(ctx), w, device, locator}
		asks, err := k.tryWithoutPIN(retrying)
		if err == nil && asks && pin != nil {
			err = k.tryPIN(pin)
		}
		if errors.Is(err, op.ErrDenied) {
			d.rejected = err
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A heldKey is one key of a module that is being attached.
type heldKey struct {
	*opensslDriver
	ctx     context.Context
	worker  control.Transport
	device  uint32
	locator string
}

// deviceName is what the ledger calls a device that gives no name of its own.
func (d *opensslDriver) deviceName() string { return fmt.Sprintf("OpenSSL %s of %s", d.module, d.Name) }

// tryWithoutPIN reports whether the module asks for a PIN. A TPM may instead
// try an empty one and count a failure, and such a key is not opened again unasked.
func (k heldKey) tryWithoutPIN(retrying bool) (asks bool, err error) {
	entry := k.ledger.open(k.deviceName() + ", key " + k.locator)
	defer entry.close()
	denied := entry.hasRejected(nil)
	if !denied || retrying {
		opening, err := unlock.Call(k.ctx, k.worker, request[unlocking]{k.device, unlocking{Locator: k.locator, HasPIN: k.used != nil}})
		if err != nil {
			return false, err
		}
		if !opening.Denied {
			if denied {
				entry.accept(nil)
			}
			return opening.Asked, nil
		}
		entry.reject(nil)
	}
	why := k.locator + " needs a PIN that the module does not ask for (for a TPM, add ?pass to `load`, and set pin_file)"
	k.leaveOut(why)
	return false, k.refuse(why)
}

func (k heldKey) refuse(why string) error {
	_, err := refuse.Call(k.ctx, k.worker, request[refusal]{k.device, refusal{k.locator, why}})
	return err
}

func (k heldKey) tryPIN(pin []byte) error {
	state, entry, err := k.lockLogin()
	if err != nil {
		return err
	}
	defer entry.close()
	k.tokenName, k.newer = state.Name, entry.checkWritable()
	problem := ""
	err = k.try(state, entry, pin, k.asked.Swap(false), func() error {
		opening, err := unlock.Call(k.ctx, k.worker, request[unlocking]{k.device, unlocking{k.locator, pin, true}})
		switch {
		case err != nil || opening.Accepted:
			return err
		case opening.Denied:
			return op.ErrDenied.Errorf("%s", opening.Problem)
		}
		problem = opening.Problem
		return errors.New(problem)
	})
	if problem == "" {
		return err
	}
	// The ledger has counted a login with no verdict. The fault may be this key's alone.
	k.leaveOut(problem)
	return k.refuse(problem)
}

// lockLogin opens the ledger's entry for the key's device. OpenSSL cannot say how many
// tries are left, so a PKCS#11 token behind the module is asked directly, in another worker.
func (k heldKey) lockLogin() (state token.LoginState, e *entry, err error) {
	s := k.Settings
	if s.Module, s.InitString = k.module.Token(slices.Concat(os.Environ(), s.Env)); s.Module == "" {
		return token.LoginState{Name: k.deviceName(), Label: k.module.Name()}, k.ledger.open(k.deviceName()), nil
	}
	selector, _ := uri.Parse(k.locator) // a name in another form leaves the choice to the module, which must then have one token
	for _, attribute := range []uri.Attribute{uri.Object, uri.ID, uri.Type} {
		delete(selector, attribute)
	}
	s.Token, s.Sessions, s.Workers = selector.String(), 1, 1
	direct := &driver{Fleet: k.Fleet, Settings: s, log: k.log}
	err = k.workers.Once(direct.spec(), func(w control.Transport) error {
		device, err := attach.Call(k.ctx, w, direct.attachment())
		if err == nil {
			state, e, err = direct.lockEntry(k.ctx, w, device)
		}
		return err
	})
	if err != nil {
		return state, nil, fmt.Errorf("cannot tell how many tries of its PIN the token of %s has left: %s", k.locator, err.Error())
	}
	k.Token = state.Label
	return state, e, nil
}
