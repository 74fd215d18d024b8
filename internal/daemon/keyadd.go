package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"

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
	store    *provider.Instance // nil for the state folder
	spec     provider.KeySpec
	uses     op.Uses
	material *op.Key // nil if a token is to generate it
	record   state.Record
}

func (k *newKey) wipe() {
	if k.record.Wipe(); k.material != nil {
		k.material.Wipe()
	}
}

// tokenUses has the token, too, keep a key that is restricted to PSS from decrypting.
func (k *newKey) tokenUses() op.Uses {
	if k.record.Rule != nil {
		return op.UseSign
	}
	return k.uses
}

// addKey generates or imports a key: on a token if the provider is one, and
// otherwise in the state folder.
func (d *daemon) addKey(ctx context.Context, s *engine.Session, r control.NewKey) (control.Key, error) {
	return d.addLabelledKey(ctx, s, r, nil)
}

func (d *daemon) addLabelledKey(ctx context.Context, s *engine.Session, r control.NewKey, labels *state.Labels) (control.Key, error) {
	defer r.Key.Wipe()
	ctx = context.WithoutCancel(ctx) // whether or not its caller stays, a command ends whole or absent
	if err := d.checkChosen(r.Provider, r.Key.Type); err != nil {
		return control.Key{}, fmt.Errorf("cannot make key %.80q: %w", r.Name, err)
	}
	r.Provider = cmp.Or(r.Provider, d.firstStore())
	k := &newKey{name: r.Name, uses: r.Uses}
	defer k.wipe()
	if err := d.checkNewKey(k, r); err != nil {
		return control.Key{}, err
	}
	k.record.Labels = labels

	d.keyCommand.Lock()
	defer d.keyCommand.Unlock()
	if err := d.beginKeyCommand(ctx); err != nil {
		return control.Key{}, err
	}
	if err := d.checkNameFree(k.name); err != nil {
		return control.Key{}, err
	}
	if err := d.takeName(ctx, k.name, state.Paths{Source: state.Source(r.Source)}, func() error {
		return d.makeKey(ctx, k, func(pending state.Pending) error { return d.commitKey(k, pending) })
	}); err != nil {
		return control.Key{}, fmt.Errorf("cannot make key %q on %s: %w", k.name, r.Provider, err)
	}
	d.log.Info("key added", "key", k.name, "provider", r.Provider, "by", d.names.lookUp(s.Caller().UID()))
	return keyRow(d.lookUp(ctx, k.name), s.Caller()), nil
}

// takeName runs add for a free name, which inherits nothing from a key that had it before.
func (d *daemon) takeName(ctx context.Context, name string, paths state.Paths, add func() error) error {
	if err := errors.Join(d.endRetired(ctx, d.state.Retired()[name]), d.state.SetPaths(name, paths)); err != nil {
		return err
	}
	err := add()
	if err != nil {
		_ = d.state.SetPaths(name, state.Paths{}) // those of a name with no key mean nothing
	}
	return err
}

func checkStoredName(name string) error {
	if !storedName.MatchString(name) {
		return op.ErrInvalid.Errorf("%.80q cannot name a key: use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit", name)
	}
	return nil
}

// checkNewKey finds every mistake in a request before anything is changed.
func (d *daemon) checkNewKey(k *newKey, r control.NewKey) error {
	if err := checkStoredName(r.Name); err != nil {
		return err
	}
	store, err := d.storeOf(r.Provider)
	if err == nil {
		err = d.prepareKey(k, r.Key, store)
	}
	if err != nil {
		return err
	}
	rules := control.KeyChange{Uses: &r.Uses, Users: r.Users, Groups: r.Groups, Clients: r.Clients, Rate: &r.Rate}
	if r.Certificate != nil {
		rules.Certificates = append([][]byte{r.Certificate}, r.Chain...)
	}
	k.record, err = d.changed(k.record, rules, *cmp.Or(k.material, &op.Key{Type: k.spec.Type, Public: r.Key.Public}))
	return err
}

// firstStore is where a new key goes by default: the first provider that is not a pool, if there is one.
func (d *daemon) firstStore() string {
	all := d.config().Providers
	return all[max(slices.IndexFunc(all, func(p config.Provider) bool { return p.Type != config.TypeRemote }), 0)].Name
}

// storeOf returns the provider if it keeps keys itself, and nil if the state folder keeps them for it.
func (d *daemon) storeOf(name string) (*provider.Instance, error) {
	p, err := d.engine.Provider(name)
	if err == nil && p.State().Remote {
		err = op.ErrUnsupported.Errorf("provider %s is a pool, and no key crosses the network: run the command on its servers, with --allow-client, or use a provider of this host's, such as cpu", name)
	}
	if err != nil || !p.Stores() {
		return nil, err
	}
	return p, nil
}

// prepareKey checks a key to import, or the type of one to generate. For the state folder, it puts the key in the record.
func (d *daemon) prepareKey(k *newKey, key op.Key, store *provider.Instance) (err error) {
	cfg := d.config()
	k.store, k.spec = store, provider.KeySpec{Type: key.Type, Bits: key.Bits}
	k.record.SetType(key.Type)
	k.record.Rule = key.Rule()
	if len(key.Private) > 0 {
		var def keyring.Definition
		err = config.Loader{Config: cfg}.SetMaterial(&def, key)
		k.material = def.Material
	} else {
		err = provider.CheckSpec(k.spec, cfg.Legacy)
	}
	if err != nil || store != nil {
		return err
	}
	if k.material == nil {
		generated, err := cpu.Generate(k.spec)
		if err != nil {
			return fmt.Errorf("cannot make key %q: %w", k.name, err)
		}
		if k.record.Rule != nil {
			generated = generated.Restricted(*k.record.Rule)
		}
		k.material = &generated
	}
	k.record.PEM, err = keyfile.Marshal(*k.material)
	return err
}

func (d *daemon) checkNameFree(name string) error {
	switch entry, taken := d.engine.Keys.Describe(name); {
	case taken && entry.Origin.Stored:
		return op.ErrExists.Errorf("key %q already exists: choose another name, or give it a new version with `p11accel key import %s FILE --replace`", name, name)
	case taken:
		return op.ErrExists.Errorf("key %q already exists in the configuration: choose another name", name)
	}
	if _, err := os.Lstat(d.state.RecordPath(name)); err == nil {
		return op.ErrExists.Errorf("key %q already exists in %s, which has not been loaded: choose another name, or reload", name, d.state.RecordPath(name))
	}
	return nil
}

// makeKey leaves nothing behind if it fails, or else a pending record for [daemon.settle].
// A record that has a URI already tells of a key that is on its token.
func (d *daemon) makeKey(ctx context.Context, k *newKey, commit func(state.Pending) error) error {
	toMake := k.store != nil && k.record.URI == ""
	if toMake {
		if err := d.locate(ctx, k); err != nil {
			return err
		}
	}
	pending, err := d.state.Stage(k.name, k.record)
	if err != nil {
		return err
	}
	if toMake {
		err = k.store.WithStore(func(store provider.KeyStore) error {
			if k.material != nil {
				return store.ImportKey(ctx, k.record.URI, *k.material, k.tokenUses())
			}
			return store.GenerateKey(ctx, k.record.URI, k.spec, k.tokenUses())
		})
		err = d.suggestProviders(err, k.store, k.spec)
	}
	if err == nil {
		err = d.tryKey(ctx, k)
	}
	if err == nil {
		err = commit(pending)
	}
	if err != nil {
		if undo := d.undo(ctx, pending); undo != nil {
			d.sweeper.wake()
			err = errors.Join(err, fmt.Errorf("what it may have left on the token will be removed later: %w", undo))
		}
	}
	return err
}

// locate chooses a key's place on its token. Two keys there never share a label, so a later version's has a suffix.
func (d *daemon) locate(ctx context.Context, k *newKey) error {
	label := k.name
	if _, taken := d.engine.Keys.Describe(k.name); taken {
		label = fmt.Sprintf("%.31s-%x", k.name, randomBytes(4)) // a YubiHSM takes 40 bytes
	}
	err := k.store.WithStore(func(store provider.KeyStore) (err error) {
		k.record.Provider = k.store.Name
		k.record.URI, err = store.NewLocator(ctx, label, k.spec.Type)
		return err
	})
	if err != nil || len(k.record.Providers) == 0 {
		return err
	}
	return d.checkHolderListed(k.record)
}

func (d *daemon) commitKey(k *newKey, pending state.Pending) error {
	d.changing.Lock()
	defer d.changing.Unlock()
	if err := d.checkNameFree(k.name); err != nil { // a reload may have come meanwhile
		return err
	}
	return d.install(k.name, k.record, pending.Commit)
}

// install has write store a record, and then defines the key from it, as the next start will. d.changing is held.
func (d *daemon) install(name string, r state.Record, write func() error) error {
	if entry, known := d.engine.Keys.Describe(name); known && !entry.Origin.Stored { // a reload has come meanwhile
		return op.ErrExists.Errorf("key %q is now in the configuration", name)
	}
	loader := d.loader(d.config())
	def, err := d.define(name, r, loader)
	if err == nil {
		err = write()
	}
	if err != nil {
		def.Wipe()
		return err
	}
	def.Retired = d.predecessors(d.state.Retired()[name], loader)
	d.engine.Keys.Set(def)
	return nil
}
