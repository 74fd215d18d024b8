package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/state"
	"github.com/p11accel/p11accel/ipc/control"
)

func (d *daemon) deleteKey(ctx context.Context, s *engine.Session, r control.Removal) (out control.Removed, err error) {
	ctx = context.WithoutCancel(ctx) // whether or not its caller stays, a command ends whole or absent
	d.keyCommand.Lock()
	defer d.keyCommand.Unlock()
	if err := d.beginKeyCommand(ctx); err != nil {
		return out, err
	}
	entry, err := d.deletable(r.Name)
	if err != nil {
		return out, err
	}
	out.Holders = slices.DeleteFunc(d.holders(r.Name, s.Caller()), func(h control.Holder) bool { return r.Retired && h.Current })
	if r.IfUnused && len(out.Holders) > 0 {
		return out, op.ErrInvalid.Errorf("key %q is in use, so nothing was deleted: process %d of user %s holds it, and `p11accel key show %s` lists its holders",
			r.Name, out.Holders[0].PID, out.Holders[0].User, r.Name)
	}
	retired := d.state.Retired()[r.Name]
	out.Retired = len(retired)
	for r.Forget && len(retired) > 0 { // first, for one that outlived its name would be destroyed
		if err := d.dropRetired(retired[0], state.Retired.Forget); err != nil {
			return out, fmt.Errorf("cannot delete key %q: %w", r.Name, err)
		}
		retired = retired[1:]
	}
	if r.Retired {
		return out, d.endRetired(ctx, retired)
	}
	out.References = d.pathsOf(entry).References
	if err := d.deleteCurrent(ctx, r); err != nil {
		return out, err
	}
	d.log.Info("key deleted", "key", r.Name, "holders", len(out.Holders), "by", d.names.lookUp(s.Caller().UID()))
	_ = d.state.SetPaths(r.Name, state.Paths{}) // those of a name with no key mean nothing
	if err := d.endRetired(ctx, retired); err != nil {
		return out, fmt.Errorf("key %q is deleted, but a retired version of it cannot be removed yet: %w", r.Name, err)
	}
	return out, nil
}

func (d *daemon) deletable(name string) (keyring.Entry, error) {
	switch entry, known := d.engine.Keys.Describe(name); {
	case !known:
		return entry, errNoKey(name)
	case !entry.Origin.Stored:
		return entry, op.ErrInvalid.Errorf("key %q comes from %s: remove it there and reload; its file or token is left alone", name, d.config().File)
	default:
		return entry, nil
	}
}

func (d *daemon) deleteCurrent(ctx context.Context, r control.Removal) error {
	d.changing.Lock() // a reload must not see the record away, in case it comes back
	defer d.changing.Unlock()
	if _, err := d.deletable(r.Name); err != nil { // a reload may have come meanwhile
		return err
	}
	record, err := d.state.Read(r.Name)
	record.Wipe()
	switch {
	case errors.Is(err, state.ErrNewer):
		return err
	case r.Forget, err == nil && record.URI == "":
		if err := d.state.Remove(r.Name); err != nil {
			return fmt.Errorf("cannot delete key %q: %w", r.Name, err)
		}
	default:
		if err == nil {
			err = d.deleteFromToken(ctx, r.Name, record)
		}
		if err != nil {
			return fmt.Errorf("cannot delete key %q: %w; --forget drops its record, and touches no token", r.Name, err)
		}
	}
	d.engine.Keys.Remove(r.Name)
	return nil
}

func (d *daemon) deleteFromToken(ctx context.Context, name string, record state.Record) error {
	p, err := d.holderOf(record)
	if err != nil {
		return err
	}
	// For a key that is not there, DeleteKey would fail and yet remove its public half.
	if key, _, err := p.Load(ctx, provider.KeySource{Locator: record.URI}); err == nil {
		key.Close()
	} else if errors.Is(err, op.ErrUnknownKey) {
		return err
	}
	pending, err := d.state.Withdraw(name)
	if err != nil {
		return err
	}
	err = destroy(ctx, p, record)
	// A worker that died in the middle may have done it. Only asking again can tell.
	for until := time.Now().Add(d.config().Timeout); errors.Is(err, op.ErrUnavailable) && p.Refusal() == nil && time.Now().Before(until); {
		time.Sleep(retryPause)
		if err = destroy(ctx, p, record); errors.Is(err, op.ErrUnknownKey) {
			err = nil
		}
	}
	if err != nil {
		return errors.Join(err, pending.Commit())
	}
	if pending.Discard() != nil {
		d.sweeper.wake()
	}
	return nil
}

// retryPause is how often a deletion asks a provider that is recovering.
const retryPause = 100 * time.Millisecond

// holderOf returns the provider that has a record's token, if it can be asked.
func (d *daemon) holderOf(record state.Record) (*provider.Instance, error) {
	holders, err := holdersOf(record, config.Loader{Config: d.config()})
	if err != nil {
		return nil, err
	}
	p, err := d.engine.Provider(holders[0])
	if err != nil {
		return nil, err
	}
	if err := errors.Join(p.Refusal(), p.State().Down); err != nil {
		return nil, fmt.Errorf("%s: %w", p.Name, err)
	}
	return p, nil
}

func destroy(ctx context.Context, p *provider.Instance, record state.Record) error {
	return p.WithStore(func(store provider.KeyStore) error { return store.DeleteKey(ctx, record.URI) })
}
