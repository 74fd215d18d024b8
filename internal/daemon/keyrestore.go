package daemon

import (
	"context"
	"crypto/subtle"
	"fmt"
	"slices"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/state"
	"github.com/p11accel/p11accel/ipc/control"
)

// listState fails for a record that cannot be read, since a backup without it might replace one that has it.
func (d *daemon) listState(context.Context, *engine.Session, control.None) (all control.Inventory, err error) {
	<-d.settled
	if d.stateError != nil {
		return all, d.stateError
	}
	names, err := d.storedNames()
	if err != nil {
		return all, err
	}
	for _, name := range names {
		r, err := d.state.Read(name)
		if r.Wipe(); err != nil {
			return all, fmt.Errorf("key %q cannot be backed up: %w", name, err)
		}
		all.Records = append(all.Records, control.RecordFile{Name: name, Path: d.state.RecordPath(name), OnToken: r.URI != ""})
	}
	cfg := d.config()
	all.Secret, all.Files = d.state.SecretPath(), cfg.Files()
	for _, p := range cfg.Providers {
		if p.PINFile != "" && !slices.Contains(all.PINs, p.PINFile) {
			all.PINs = append(all.PINs, p.PINFile)
		}
	}
	for _, k := range cfg.Keys {
		if k.File == "" {
			all.Elsewhere = append(all.Elsewhere, k.Name)
		}
	}
	return all, nil
}

// restoreKey stores a record under a free name. It touches no token, and so needs none to be there yet.
func (d *daemon) restoreKey(ctx context.Context, s *engine.Session, saved control.SavedKey) (out control.Restoration, err error) {
	defer clear(saved.Record)
	ctx = context.WithoutCancel(ctx) // whether or not its caller stays, a command ends whole or absent
	if err := checkStoredName(saved.Name); err != nil {
		return out, err
	}
	r, err := state.ParseRecord("the backup's record", saved.Record)
	defer r.Wipe()
	if r.Retired = nil; err != nil {
		return out, err
	}
	d.keyCommand.Lock()
	defer d.keyCommand.Unlock()
	if err := d.beginKeyCommand(ctx); err != nil {
		return out, err
	}
	entry, taken := d.engine.Keys.Describe(saved.Name)
	if out.Already = taken; taken {
		out.Key = keyRow(entry, s.Caller())
		return out, d.checkSameKey(entry, r)
	}
	if err := d.checkNameFree(saved.Name); err != nil {
		return out, err
	}
	for _, old := range d.state.Retired()[saved.Name] { // the name's own record was lost, and the backup may be older than these
		was, _ := old.Read()
		if was.Wipe(); r.URI != "" && was.URI == r.URI {
			if err := old.Forget(); err != nil {
				return out, err
			}
		}
	}
	if err := d.takeName(ctx, saved.Name, state.Paths{Source: state.Source(saved.Source)}, func() error {
		d.changing.Lock()
		defer d.changing.Unlock()
		// The record is never pending, or a kill would have the next start destroy its key.
		return d.install(saved.Name, r, func() error { return d.state.Rewrite(saved.Name, r) })
	}); err != nil {
		return out, err
	}
	d.log.Info("key restored", "key", saved.Name, "by", d.names.lookUp(s.Caller().UID()))
	out.Key = keyRow(d.lookUp(ctx, saved.Name), s.Caller())
	return out, nil
}

// checkSameKey refuses a record that is not of the key that its name has now.
func (d *daemon) checkSameKey(entry keyring.Entry, saved state.Record) error {
	name := entry.Info.Name
	if entry.Origin.Stored {
		now, err := d.state.Read(name)
		defer now.Wipe()
		if err != nil {
			return fmt.Errorf("%w; to put the backup's in its place, first run `p11accel key delete %s --forget`", err, name)
		}
		if now.URI == saved.URI && subtle.ConstantTimeCompare(now.PEM, saved.PEM) == 1 {
			return nil
		}
	}
	def, _ := d.define(name, saved, config.Loader{Config: d.config(), Accounts: new(config.Accounts)})
	defer def.Wipe()
	if def.Material != nil && !def.Material.Type.Secret() && def.Material.SamePublic(entry.Info.Key) {
		return nil
	}
	return op.ErrExists.Errorf("this host has a different key of that name, which is left as it is: if the backup's is the one that you want, delete this one first")
}

// restoreSecret takes a backup's secret only on a host with no stored keys yet, since another changes what callers get.
func (d *daemon) restoreSecret(ctx context.Context, _ *engine.Session, file []byte) (bool, error) {
	defer clear(file)
	d.keyCommand.Lock()
	defer d.keyCommand.Unlock()
	if err := d.beginKeyCommand(context.WithoutCancel(ctx)); err != nil {
		return false, err
	}
	secret, err := state.ParseSecret("the backup's state.json", file)
	if err != nil {
		return false, err
	}
	now, damaged := d.state.Secret()
	if damaged == nil && subtle.ConstantTimeCompare(now[:], secret[:]) == 1 {
		return true, nil
	}
	if damaged == nil && d.storedInRing() != nil {
		return false, nil
	}
	if err := d.state.ReplaceSecret(secret); err != nil {
		return false, err
	}
	d.changing.Lock()
	defer d.changing.Unlock()
	failed, c := d.reloadError.Load(), &change{config: d.config(), starting: true}
	if err := d.prepare(c); err != nil {
		d.abandon(c)
		return false, fmt.Errorf("the secret is stored, and is not in use until a reload succeeds: %w", err)
	}
	d.commit(c)
	d.reloadError.Store(failed) // this has not read the file again
	return true, nil
}
