package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/state"
	"github.com/p11accel/p11accel/ipc/control"
)

// A stored key's name is also a file's, and a label on a token.
var storedName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// A newKey is a key on its way in. Its stages follow in order: check, stage
// its record, make it on its token, try it, and commit the record.
type newKey struct {
	name     string
	provider *provider.Instance
	spec     provider.KeySpec
	uses     op.Uses
	material *op.Key // nil if a token is to generate it
	record   state.Record
}

// addKey generates or imports a key: on a token if the provider is one, and
// otherwise in the state folder.
func (d *daemon) addKey(ctx context.Context, s *engine.Session, request control.NewKey) (control.Key, error) {
	defer request.Key.Wipe()
	ctx = context.WithoutCancel(ctx) // whether or not its caller stays, a command ends whole or absent
	k, err := d.checkNewKey(request)
	if k.material != nil {
		defer k.material.Wipe()
	}
	defer k.record.Wipe()
	if err != nil {
		return control.Key{}, err
	}

	d.keyCommand.Lock()
	defer d.keyCommand.Unlock()
	if err := d.beginKeyCommand(ctx); err != nil {
		return control.Key{}, err
	}
	if err := d.checkNameFree(k.name); err != nil {
		return control.Key{}, err
	}
	if err := d.state.SetPaths(k.name, state.Paths{Source: state.Source(request.Source)}); err != nil {
		return control.Key{}, fmt.Errorf("cannot make key %q: %w", k.name, err)
	}
	if err := d.makeKey(ctx, &k); err != nil {
		_ = d.state.SetPaths(k.name, state.Paths{}) // those of a name with no key mean nothing
		return control.Key{}, fmt.Errorf("cannot make key %q on %s: %w", k.name, k.provider.Name, err)
	}
	d.log.Info("key added", "key", k.name, "provider", k.provider.Name, "by", config.UserName(s.Caller().UID()))
	if v, _, err := d.engine.Keys.Open(ctx, keyring.Daemon(), k.name, nil); err == nil { // or its row has the problem
		v.Release()
	}
	entry, _ := d.engine.Keys.Describe(k.name)
	return keyRow(entry, s.Caller()), nil
}

// checkNewKey finds every mistake in a request before anything is changed.
func (d *daemon) checkNewKey(r control.NewKey) (k newKey, err error) {
	cfg := d.config()
	k = newKey{name: r.Name, uses: r.Uses, spec: provider.KeySpec{Type: r.Key.Type, Bits: r.Key.Bits},
		record: state.Record{Uses: r.Uses.Names(), Users: r.Users, Groups: r.Groups, Certificate: r.Certificate, Chain: r.Chain}}
	k.record.SetType(r.Key.Type)
	loader := config.Loader{Config: cfg, Accounts: new(config.Accounts)}
	if _, faults := loader.Allow(&config.Allow{Users: r.Users, Groups: r.Groups}); faults != nil {
		return k, faults[0].Err
	}
	if !storedName.MatchString(r.Name) {
		return k, op.ErrInvalid.Errorf("%.80q cannot name a key: use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit", r.Name)
	}
	if len(r.Key.Private) > 0 {
		def := keyring.Definition{Certificates: k.record.Certificates()}
		err = loader.SetMaterial(&def, r.Key)
		k.material = def.Material
	} else {
		err = provider.CheckSpec(k.spec, cfg.Legacy)
	}
	if err != nil {
		return k, err
	}
	if useful := usefulFor(r.Key.Type); r.Uses&useful == 0 {
		return k, op.ErrInvalid.Errorf("this %s key could do nothing with the uses %q: its type takes %q", r.Key.Type, r.Uses, useful)
	}
	if k.provider, err = d.engine.Provider(cmp.Or(r.Provider, cfg.Providers[0].Name)); err != nil || k.provider.Stores() {
		return k, err
	}
	if k.material == nil {
		generated, err := cpu.Generate(k.spec)
		if err != nil {
			return k, fmt.Errorf("cannot make key %q on %s: %w", k.name, k.provider.Name, err)
		}
		k.material = &generated
	}
	k.record.PEM, err = keyfile.Marshal(*k.material)
	return k, err
}

func (d *daemon) checkNameFree(name string) error {
	switch entry, taken := d.engine.Keys.Describe(name); {
	case taken && entry.Origin.Stored:
		return op.ErrExists.Errorf("key %q already exists: choose another name, or run `p11accel key delete %s` first", name, name)
	case taken:
		return op.ErrExists.Errorf("key %q already exists in the configuration: choose another name", name)
	}
	if _, err := os.Lstat(d.state.RecordPath(name)); err == nil {
		return op.ErrExists.Errorf("key %q already exists in %s, which has not been loaded: choose another name, or reload", name, d.state.RecordPath(name))
	}
	return nil
}

// makeKey leaves nothing behind if it fails, or else a pending record for [daemon.settle].
func (d *daemon) makeKey(ctx context.Context, k *newKey) error {
	if k.provider.Stores() {
		if err := k.provider.WithStore(func(store provider.KeyStore) (err error) {
			k.record.Provider = k.provider.Name
			k.record.URI, err = store.NewLocator(ctx, k.name, k.spec.Type)
			return err
		}); err != nil {
			return err
		}
	}
	pending, err := d.state.Stage(k.name, k.record)
	if err != nil {
		return err
	}
	if k.provider.Stores() {
		err = k.provider.WithStore(func(store provider.KeyStore) error {
			if k.material != nil {
				return store.ImportKey(ctx, k.record.URI, *k.material, k.uses)
			}
			return store.GenerateKey(ctx, k.record.URI, k.spec, k.uses)
		})
	}
	if err == nil {
		err = d.tryKey(ctx, k)
	}
	if err == nil {
		err = d.commitKey(k, pending)
	}
	if err != nil {
		if undo := d.undo(ctx, pending); undo != nil {
			d.sweeper.wake()
			err = errors.Join(err, fmt.Errorf("what it may have left on the token will be removed later: %w", undo))
		}
	}
	return err
}

// commitKey defines the key from its record, as the next start will.
func (d *daemon) commitKey(k *newKey, pending state.Pending) error {
	d.changing.Lock()
	defer d.changing.Unlock()
	if err := d.checkNameFree(k.name); err != nil { // a reload may have come meanwhile
		return err
	}
	def, err := d.define(k.name, k.record, d.loader(d.config()))
	if err = cmp.Or(err, def.Fault); err == nil {
		err = pending.Commit()
	}
	if err != nil {
		def.Wipe()
		return err
	}
	d.engine.Keys.Set(def)
	return nil
}
