package daemon

import (
	"context"
	"fmt"
	"slices"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/state"
	"github.com/p11accel/p11accel/ipc/control"
)

// setKey changes a stored key's rules or certificates, for its open handles too.
func (d *daemon) setKey(ctx context.Context, s *engine.Session, c control.KeyChange) (control.Key, error) {
	ctx = context.WithoutCancel(ctx) // whether or not its caller stays, a command ends whole or absent
	d.keyCommand.Lock()
	defer d.keyCommand.Unlock()
	if err := d.beginKeyCommand(ctx); err != nil {
		return control.Key{}, err
	}
	entry, old, err := d.storedKey(ctx, c.Name)
	defer old.Wipe()
	if err != nil {
		return control.Key{}, err
	}
	if err := d.changeKey(ctx, entry, old, c); err != nil {
		return control.Key{}, fmt.Errorf("cannot change key %q: %w", c.Name, err)
	}
	d.log.Info("key changed", "key", c.Name, "by", d.names.lookUp(s.Caller().UID()))
	return keyRow(d.lookUp(ctx, c.Name), s.Caller()), nil
}

// storedKey returns a key that a command may change, and its record, which must be wiped.
func (d *daemon) storedKey(ctx context.Context, name string) (entry keyring.Entry, r state.Record, err error) {
	entry, known := d.engine.Keys.Describe(name)
	switch {
	case !known:
		return entry, r, errNoKey(name)
	case !entry.Origin.Stored:
		return entry, r, errConfigured(name, d.config())
	case entry.Info.ID == nil:
		entry = d.lookUp(ctx, name)
	}
	r, err = d.state.Read(name)
	return entry, r, err
}

// lookUp describes a key after a search of its token, if it has one.
func (d *daemon) lookUp(ctx context.Context, name string) keyring.Entry {
	if v, _, err := d.engine.Keys.Open(ctx, keyring.Daemon(), name, nil); err == nil { // or its entry has the problem
		v.Release()
	}
	entry, _ := d.engine.Keys.Describe(name)
	return entry
}

func (d *daemon) changeKey(ctx context.Context, entry keyring.Entry, old state.Record, c control.KeyChange) error {
	if entry.Info.ID == nil && (c.Uses != nil || len(c.Certificates) > 0) {
		return fmt.Errorf("that needs the key itself: %w", entry.Problem)
	}
	record, err := d.changed(old, c, entry.Info.Key)
	if err != nil {
		return err
	}
	if err := d.tryChange(ctx, entry, old, record); err != nil {
		return err
	}
	d.changing.Lock()
	defer d.changing.Unlock()
	return d.install(c.Name, record, func() error { return d.state.Rewrite(c.Name, record) })
}

// changed returns a record with a change made, for a key with these public parts.
// It checks only what changes, so that an account which has since been deleted blocks no renewal.
func (d *daemon) changed(r state.Record, c control.KeyChange, public op.Key) (_ state.Record, err error) {
	cfg := d.config()
	loader := config.Loader{Config: cfg, Accounts: new(config.Accounts)}
	if _, faults := loader.Allow(&config.Allow{Users: c.Users, Groups: c.Groups, Clients: c.Clients}); faults != nil {
		return r, faults[0].Err
	}
	for _, name := range c.Providers {
		if _, err := d.engine.Provider(name); err != nil {
			return r, err
		}
	}
	restricted := r.Restricted()
	for list, given := range map[*[]string][]string{&r.Users: c.Users, &r.Groups: c.Groups, &r.Clients: c.Clients, &r.Providers: c.Providers} {
		if given != nil {
			*list = given
		}
	}
	if restricted && !r.Restricted() && !c.AnyUser {
		return r, op.ErrInvalid.Errorf("that would leave no allow list, so that any user could use the key: if that is meant, write --unset allow")
	}
	if c.Rate != nil {
		rate, err := keyring.ParseRate(*c.Rate)
		if r.Rate = rate.String(); err != nil {
			return r, err
		}
	}
	if c.Uses != nil {
		r.Uses = c.Uses.Names()
	}
	if public.Type != 0 {
		uses, _ := op.ParseUses(r.Uses) // damaged ones are none
		if useful := usefulFor(public); uses&useful == 0 {
			return r, op.ErrInvalid.Errorf("this %s key could do nothing with the uses %q: its type takes %q", public.Type, uses, useful)
		}
	}
	if c.Certificates != nil {
		own, err := keyfile.Certificates(c.Certificates).For(public)
		if r.SetCertificates(own); err != nil {
			return r, err
		}
	}
	return r, nil
}

// tryChange refuses rules under which the key would stop working, or that its token would not honour.
func (d *daemon) tryChange(ctx context.Context, entry keyring.Entry, old, r state.Record) error {
	before, _ := op.ParseUses(old.Uses)
	uses, _ := op.ParseUses(r.Uses)
	k := &newKey{name: entry.Info.Name, uses: uses, record: r}
	if r.URI == "" {
		if slices.Equal(old.Providers, r.Providers) {
			return nil
		}
		def, err := d.define(k.name, r, config.Loader{Config: d.config(), Accounts: new(config.Accounts)})
		defer def.Wipe()
		if err != nil {
			return err
		}
		k.material = def.Material
		return d.tryKey(ctx, k)
	}
	if !slices.Equal(old.Providers, r.Providers) {
		if err := d.checkHolderListed(r); err != nil {
			return err
		}
	}
	needs := func(u op.Uses) op.Uses {
		if u&op.UseRaw != 0 {
			return op.DefaultUses
		}
		return u
	}
	for _, k.uses = range []op.Uses{op.UseSign, op.UseDecrypt} {
		if needs(uses)&^needs(before)&k.uses == 0 || usefulFor(entry.Info.Key)&k.uses == 0 {
			continue
		}
		if err := d.tryKey(ctx, k); err != nil {
			return fmt.Errorf("its token does not let it %s, and a token keeps the uses that a key was made with: %w", k.uses, err)
		}
	}
	return nil
}

func (d *daemon) checkHolderListed(r state.Record) error {
	holders, err := holdersOf(r, config.Loader{Config: d.config()})
	if err == nil && len(r.Providers) > 0 && !slices.ContainsFunc(holders, func(name string) bool { return slices.Contains(r.Providers, name) }) {
		return op.ErrInvalid.Errorf("the key stays on the token of %s, so --providers must list that", holders[0])
	}
	return err
}
