package daemon

import (
	"bytes"
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/daemon/state"
	"github.com/p11accel/p11accel/ipc/control"
)

// replaceKey gives a stored name a new version, and retires the one that it had.
func (d *daemon) replaceKey(ctx context.Context, s *engine.Session, r control.Replacement) (out control.Replaced, err error) {
	defer r.Key.Wipe()
	ctx = context.WithoutCancel(ctx) // whether or not its caller stays, a command ends whole or absent
	d.keyCommand.Lock()
	defer d.keyCommand.Unlock()
	if err := d.beginKeyCommand(ctx); err != nil {
		return out, err
	}
	entry, old, err := d.storedKey(ctx, r.Name)
	defer old.Wipe()
	if err != nil {
		return out, err
	}
	if out.Same, err = d.succeed(ctx, entry, old, r); err != nil {
		return out, fmt.Errorf("cannot replace key %q: %w", r.Name, err)
	}
	if out.Key = keyRow(d.lookUp(ctx, r.Name), s.Caller()); !out.Same {
		d.log.Info("key replaced", "key", r.Name, "fingerprint", out.Fingerprint, "by", d.names.lookUp(s.Caller().UID()))
		d.endCopies(ctx, r.Name)
		d.retirer.wake()
	}
	if _, err := d.changePaths(control.PathChange{Name: r.Name, Source: &r.Source}); err != nil {
		out.Problem = cmp.Or(out.Problem, err.Error()) // the key has changed, so its references must
	}
	return out, nil
}

func (d *daemon) succeed(ctx context.Context, entry keyring.Entry, old state.Record, r control.Replacement) (same bool, err error) {
	if len(r.Key.Private) == 0 {
		return false, op.ErrInvalid.Errorf("the new version has no private part")
	}
	if err := d.checkChosen(r.Provider, r.Key.Type); err != nil {
		return false, err
	}
	k := &newKey{name: r.Name, record: old}
	k.record.PEM, k.record.Provider, k.record.URI = nil, "", ""
	defer k.wipe()
	store, err := d.successorStore(old, r.Provider)
	if err == nil {
		err = d.prepareKey(k, r.Key, store)
	}
	if err != nil {
		return false, err
	}
	if r.Certificates == nil && !k.material.SamePublic(entry.Info.Key) {
		r.Certificates = [][]byte{}
	}
	if k.record, err = d.changed(k.record, r.KeyChange, *k.material); err != nil {
		return false, err
	}
	k.uses, _ = op.ParseUses(k.record.Uses) // checked above

	if same, err := d.isStoredAs(ctx, k, old, entry.Info.Key); err != nil {
		return false, err
	} else if same {
		return true, d.changeKey(ctx, entry, old, r.KeyChange)
	}
	// Going back to a retired key must not put it on its token twice, since destroying one copy takes the other's public half.
	for _, retired := range d.state.Retired()[k.name] {
		was, err := retired.Read()
		if was.Wipe(); err != nil || was.Retired == nil || was.URI == "" {
			continue
		}
		if same, err := d.isStoredAs(ctx, k, was, was.Retired.Public); err != nil {
			return false, err
		} else if same {
			k.record.Provider, k.record.URI = was.Provider, was.URI
			break
		}
	}
	old.Retired = &state.Retirement{ID: entry.Info.ID, Public: entry.Info.Key}
	return false, d.makeKey(ctx, k, func(pending state.Pending) error {
		d.changing.Lock()
		defer d.changing.Unlock()
		return d.install(k.name, k.record, func() error {
			retired, err := d.state.Retire(k.name, old)
			if err == nil {
				if err = pending.Replace(); err != nil {
					_ = retired.Forget() // or it is found to be a copy of the current one
				}
			}
			return err
		})
	})
}

// successorStore is the provider that was asked for, or else where the old version is. It is nil for the state folder.
func (d *daemon) successorStore(old state.Record, name string) (*provider.Instance, error) {
	switch {
	case name != "":
		return d.storeOf(name)
	case old.URI != "":
		return d.holderOf(old)
	}
	return nil, nil
}

// isStoredAs reports whether a record, whose key has these public parts, has k already and where it is to be.
func (d *daemon) isStoredAs(ctx context.Context, k *newKey, r state.Record, public op.Key) (bool, error) {
	if k.store == nil {
		return r.URI == "" && (subtle.ConstantTimeCompare(r.PEM, k.record.PEM) == 1 || !public.Type.Secret() && public.SamePublic(*k.material)), nil
	}
	if holder, _ := d.holderOf(r); r.URI == "" || holder != k.store || public.Type.Secret() || !public.SamePublic(*k.material) {
		return false, nil // a token never shows a secret key, so that is always taken for a new one
	}
	key, _, err := k.store.Load(ctx, provider.KeySource{Locator: r.URI})
	if err == nil {
		key.Close()
	} else if errors.Is(err, op.ErrUnknownKey) {
		return false, nil // the token has lost it, and this puts it back
	}
	return err == nil, err
}

// endCopies ends the retired records of the name's current key, which has come back or moved. d.keyCommand is held.
func (d *daemon) endCopies(ctx context.Context, name string) {
	current, _ := d.engine.Keys.Describe(name)
	var copies []state.Retired
	for _, old := range d.state.Retired()[name] {
		if id := retiredID(old); id != nil && bytes.Equal(id, current.Info.ID) {
			copies = append(copies, old)
		}
	}
	_ = d.endRetired(ctx, copies) // or they end in their time
}
