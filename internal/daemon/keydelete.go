package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/state"
	"github.com/p11accel/p11accel/ipc/control"
)

func (d *daemon) deleteKey(ctx context.Context, s *engine.Session, r control.Removal) (none control.None, err error) {
	ctx = context.WithoutCancel(ctx) // whether or not its caller stays, a command ends whole or absent
	d.keyCommand.Lock()
	defer d.keyCommand.Unlock()
	if err := d.beginKeyCommand(ctx); err != nil {
		return none, err
	}
	d.changing.Lock() // a reload must not see the record away, in case it comes back
	defer d.changing.Unlock()
	switch entry, known := d.engine.Keys.Describe(r.Name); {
	case !known:
		return none, op.ErrUnknownKey.Errorf("no key named %.128q: see `p11accel key list`", r.Name)
	case !entry.Origin.Stored:
		return none, op.ErrInvalid.Errorf("key %q comes from %s: remove it there and reload; its file or token is left alone", r.Name, d.config().File)
	}
	record, err := d.state.Read(r.Name)
	record.Wipe()
	switch {
	case errors.Is(err, state.ErrNewer):
		return none, err
	case r.Forget, err == nil && record.URI == "":
		if err := d.state.Remove(r.Name); err != nil {
			return none, fmt.Errorf("cannot delete key %q: %w", r.Name, err)
		}
	default:
		if err == nil {
			err = d.deleteFromToken(ctx, r.Name, record)
		}
		if err != nil {
			return none, fmt.Errorf("cannot delete key %q: %w; --forget drops its record, and touches no token", r.Name, err)
		}
	}
	d.engine.Keys.Remove(r.Name)
	_ = d.state.SetPaths(r.Name, state.Paths{}) // those of a name with no key mean nothing
	d.log.Info("key deleted", "key", r.Name, "by", config.UserName(s.Caller().UID()))
	return none, nil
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
