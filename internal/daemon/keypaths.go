package daemon

import (
	"context"
	"fmt"
	"slices"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/daemon/state"
	"github.com/p11accel/p11accel/ipc/control"
)

func pathsRow(p state.Paths) control.Paths {
	return control.Paths{Source: control.Source(p.Source), References: p.References}
}

func (d *daemon) keyPaths(context.Context, *engine.Session, control.None) (map[string]control.Paths, error) {
	<-d.settled
	all := map[string]control.Paths{}
	for _, k := range d.engine.Keys.List(keyring.Daemon()) {
		paths, err := d.state.Paths(k.Info.Name)
		if !k.Origin.Stored {
			paths.Source = state.Source{} // it is that of a stored key which this one hides
		}
		if row := pathsRow(paths); err != nil {
			all[k.Info.Name] = control.Paths{Problem: err.Error()}
		} else if row.Source.Key != "" || row.References != nil {
			all[k.Info.Name] = row
		}
	}
	return all, nil
}

func errNoKey(name string) error {
	return op.ErrUnknownKey.Errorf("no key named %.128q: see `p11accel key list`", name)
}

func (d *daemon) notePaths(ctx context.Context, _ *engine.Session, c control.PathChange) (before control.Paths, err error) {
	d.keyCommand.Lock()
	defer d.keyCommand.Unlock()
	if err := d.beginKeyCommand(context.WithoutCancel(ctx)); err != nil {
		return before, err
	}
	if _, known := d.engine.Keys.Describe(c.Name); !known {
		return before, errNoKey(c.Name)
	}
	return d.changePaths(c)
}

// changePaths writes nothing unless something changes. d.keyCommand is held.
func (d *daemon) changePaths(c control.PathChange) (before control.Paths, err error) {
	was, err := d.state.Paths(c.Name)
	if err != nil {
		return before, err
	}
	now := was
	if c.Source != nil {
		now.Source = state.Source(*c.Source)
	}
	now.References = slices.DeleteFunc(slices.Clone(was.References), func(path string) bool { return path == c.Forget })
	if c.Remember != "" && !slices.Contains(now.References, c.Remember) {
		now.References = append(now.References, c.Remember)
	}
	if now.Source != was.Source || !slices.Equal(now.References, was.References) {
		if err := d.state.SetPaths(c.Name, now); err != nil {
			return before, fmt.Errorf("cannot remember the files of key %q: %w", c.Name, err)
		}
	}
	return pathsRow(was), nil
}
