package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/daemon/state"
)

const (
	// stragglerTime is how long a killed daemon's workers may go on, and finish a key that it had asked for.
	stragglerTime = 2 * time.Second
	// sweepInterval is how often what cannot be settled yet is tried again.
	sweepInterval = 2 * time.Second
)

// A sweeper settles, in the background, the key commands that were cut short.
type sweeper struct {
	waker
	claimed  time.Time                // when this daemon took the state folder over; keyCommand guards it
	warnings atomic.Pointer[[]string] // about those that it could not
}

// A waker has room for one call.
type waker chan struct{}

func (w waker) wake() {
	select {
	case w <- struct{}{}:
	default:
	}
}

// claim takes the state folder over, unless this daemon has it already. d.keyCommand is held.
func (d *daemon) claim() (fresh bool, err error) {
	if d.stateError != nil {
		d.noteRival()
		return false, d.stateError
	}
	if fresh, err = d.state.Claim(fmt.Sprintf("process %d, at %s", os.Getpid(), d.sockets.main(d.config()))); fresh {
		d.sweeper.claimed = time.Now()
	}
	d.noteRival()
	return fresh, err
}

// beginKeyCommand makes sure that this daemon may change keys, knows of all of
// them, and has nothing left over in a new one's way. d.keyCommand is held.
func (d *daemon) beginKeyCommand(ctx context.Context) error {
	if _, lost := d.storedNames(); lost != nil {
		return lost
	}
	fresh, err := d.claim()
	if fresh {
		d.changing.Lock()
		err = d.rereadStored()
		d.changing.Unlock()
	}
	if err != nil {
		if fresh {
			d.state.Close()
		}
		return err
	}
	if len(d.state.Pending()) > 0 {
		time.Sleep(time.Until(d.sweeper.claimed.Add(stragglerTime)))
		if !d.settle(ctx) {
			d.sweeper.wake()
		}
	}
	return nil
}

// sweep runs until ctx ends.
func (d *daemon) sweep(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.sweeper.waker:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(sweepInterval):
		}
		if len(d.state.Pending()) > 0 {
			d.keyCommand.Lock()
			if d.beginKeyCommand(ctx) != nil {
				d.sweeper.wake()
			}
			d.keyCommand.Unlock()
		} else {
			d.sweeper.warnings.Store(nil)
		}
	}
}

// settle undoes every pending record that it can, and reports whether that was all. d.keyCommand is held.
func (d *daemon) settle(ctx context.Context) bool {
	var warnings []string
	for _, pending := range d.state.Pending() {
		if err := d.undo(ctx, pending); err != nil {
			warnings = append(warnings, fmt.Sprintf("a command on key %q was cut short or failed, and what it left cannot be removed yet: %v", pending.Name, err))
		}
	}
	d.sweeper.warnings.Store(&warnings)
	return len(d.state.Pending()) == 0
}

// undo takes a pending record's key off its token, unless it was committed, and then discards the record.
func (d *daemon) undo(ctx context.Context, pending state.Pending) error {
	orphan, err := pending.Orphan()
	if err != nil {
		return err
	}
	if orphan != nil {
		p, err := d.holderOf(*orphan)
		if err == nil {
			err = destroy(ctx, p, *orphan)
		}
		switch {
		case err == nil:
			d.log.Info("removed what an unfinished command left on a token", "key", pending.Name, "provider", p.Name)
		case !errors.Is(err, op.ErrUnknownKey):
			return err
		case pending.Inherited && time.Since(d.sweeper.claimed) < stragglerTime:
			return nil // it may yet appear
		}
	}
	return pending.Discard()
}
