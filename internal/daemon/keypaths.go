package daemon

import (
	"context"
	"fmt"
	"slices"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/config"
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
		if row := d.pathsOf(k); row.Source.Key != "" || row.References != nil || row.Problem != "" {
			all[k.Info.Name] = row
		}
	}
	return all, nil
}

func (d *daemon) pathsOf(k keyring.Entry) control.Paths {
	paths, err := d.state.Paths(k.Info.Name)
	if err != nil && d.stateError == nil {
		return control.Paths{Problem: err.Error()}
	}
	if !k.Origin.Stored {
		paths.Source = state.Source{} // it is that of a stored key which this one hides
	}
	return pathsRow(paths)
}

func errNoKey(name string) error {
	return op.ErrUnknownKey.Errorf("no key named %.128q: see `p11accel key list`", name)
}

func errConfigured(name string, cfg *config.Config) error {
	return op.ErrInvalid.Errorf("key %q comes from %s: change it there and reload", name, cfg.File)
}

func (d *daemon) notePaths(ctx context.Context, _ *engine.Session, c control.PathChange) (before control.Paths, err error) {
	d.keyCommand.Lock()
	defer d.keyCommand.Unlock()
	if err := d.beginKeyCommand(context.WithoutCancel(ctx)); err != nil {
		return before, err
	}
	switch entry, known := d.engine.Keys.Describe(c.Name); {
	case !known:
		return before, errNoKey(c.Name)
	case c.Source != nil && !entry.Origin.Stored:
		return before, errConfigured(c.Name, d.config())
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
