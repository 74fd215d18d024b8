package daemon

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/state"
)

// retiredInterval is the longest between two looks at who holds the retired keys.
const retiredInterval = 10 * time.Minute

// predecessors reads a name's retired records. One that cannot be served only waits for its end.
func (d *daemon) predecessors(retired []state.Retired, loader config.Loader) (list []keyring.Predecessor) {
	for _, old := range retired {
		r, err := old.Read()
		if err == nil && r.Retired != nil && r.Retired.ID != nil {
			var def keyring.Definition
			if def, err = d.define(old.Name, r, loader); err == nil {
				if r.URI == "" {
					def.Origin.Location = old.Path
				}
				list = append(list, keyring.Predecessor{Definition: def, ID: r.Retired.ID, Public: r.Retired.Public})
			}
		}
		if r.Wipe(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			d.log.Warn("a retired key cannot be served", "key", old.Name, "error", err.Error())
		}
	}
	return list
}

// retiredID is nil if the record cannot be read, or its key was missing when it was replaced.
func retiredID(old state.Retired) []byte {
	r, err := old.Read()
	if r.Wipe(); err != nil || r.Retired == nil {
		return nil
	}
	return r.Retired.ID
}

// expireRetired ends each retired key once nobody has held it for keep_retired. It runs until ctx ends.
func (d *daemon) expireRetired(ctx context.Context) {
	for looked := time.Now(); ; {
		var due <-chan time.Time // an idle daemon has no timer here
		interval := min(d.config().KeepRetired/2, retiredInterval)
		if len(d.state.Retired()) > 0 {
			due = time.After(time.Until(looked.Add(interval)))
		}
		select {
		case <-ctx.Done():
			return
		case <-d.retirer:
		case <-due:
			if looked = time.Now(); d.expired(interval) == nil {
				continue
			}
			d.keyCommand.Lock()
			if d.beginKeyCommand(ctx) == nil { // or the daemon that owns the folder does it
				if err := d.endRetired(ctx, d.expired(interval)); err != nil {
					d.log.Warn("a retired key cannot be removed yet", "error", err.Error())
				}
			}
			d.keyCommand.Unlock()
		}
	}
}

// expired notes which retired keys are held, and returns those whose time is up.
// The time is kept in the state folder, so that restarts neither lose a key nor keep it for ever.
func (d *daemon) expired(interval time.Duration) (list []state.Retired) {
	now, keep := time.Now(), d.config().KeepRetired
	holdersAreBack := now.Sub(d.started) >= min(keep, retiredInterval) // however long no daemon ran
	for name, retired := range d.state.Retired() {
		_, missing := os.Lstat(d.state.RecordPath(name)) // a kill may have cut its deletion short
		for _, old := range retired {
			presence, held := d.engine.Keys.Held(name, retiredID(old))
			switch last, err := old.LastHeld(); {
			case err != nil:
			case presence == keyring.Current, presence == keyring.Gone && errors.Is(missing, fs.ErrNotExist):
				list = append(list, old)
			case held || last.After(now):
				_ = old.NoteHeld(now) // one that is held now is never on the list
			case holdersAreBack && now.Sub(last) > keep+interval: // a holder may have come after the last daemon's last look
				list = append(list, old)
			}
		}
	}
	return list
}

// endRetired destroys retired keys. One whose token is away is left to the sweeper. d.keyCommand is held.
func (d *daemon) endRetired(ctx context.Context, list []state.Retired) (err error) {
	for _, old := range list {
		err = errors.Join(err, d.dropRetired(old, state.Retired.End))
	}
	if len(list) > 0 && !d.settle(ctx) {
		d.sweeper.wake()
	}
	return err
}

func (d *daemon) dropRetired(old state.Retired, drop func(state.Retired) error) error {
	d.changing.Lock() // a reload that has read the record must not bring it back
	defer d.changing.Unlock()
	id := retiredID(old)
	if err := drop(old); err != nil {
		return err
	}
	if presence, _ := d.engine.Keys.Held(old.Name, id); presence == keyring.Retired {
		d.engine.Keys.End(old.Name, id)
		d.log.Info("retired key ended", "key", old.Name)
	}
	return nil
}
