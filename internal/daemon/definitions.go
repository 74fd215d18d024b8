package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/state"
)

// definitions are named keys that have been read, and that no keyring has taken over yet.
type definitions struct {
	keys     []keyring.Definition
	warnings []string
}

func (ds *definitions) wipe() {
	for i := range ds.keys {
		ds.keys[i].Wipe()
	}
}

// loader is for whoever holds d.changing.
func (d *daemon) loader(cfg *config.Config) config.Loader {
	d.accounts.Refresh()
	return config.Loader{Config: cfg, Accounts: &d.accounts}
}

// readConfigured adds the configuration's keys. A mistake in one is an error.
func (ds *definitions) readConfigured(loader config.Loader) (err error) {
	for _, k := range loader.Config.Keys {
		def, faults := loader.Define(k)
		for _, f := range faults {
			switch f.Severity {
			case config.Mistake:
				err = errors.Join(err, fmt.Errorf("key %q: %w", k.Name, f.Err))
			case config.Lapse:
				def.Fault = errors.Join(def.Fault, f.Err)
			case config.Warning:
				ds.warnings = append(ds.warnings, fmt.Sprintf("key %q: %v", k.Name, f.Err))
			}
		}
		ds.keys = append(ds.keys, def)
	}
	return err
}

// readStored adds the state folder's keys. One that cannot be read only has a
// Fault, so that it goes on serving if it does, and can still be deleted.
func (d *daemon) readStored(ds *definitions, loader config.Loader) (err error) {
	names, lost := d.storedNames()
	configured := map[string]bool{}
	for _, k := range loader.Config.Keys {
		configured[k.Name] = true
	}
	for _, name := range names {
		if configured[name] {
			ds.warnings = append(ds.warnings, fmt.Sprintf("key %q in the configuration hides the one in %s: rename one of them", name, d.state.RecordPath(name)))
			continue
		}
		def, fault := keyring.Definition{}, lost
		if lost == nil {
			var record state.Record
			if record, fault = d.state.Read(name); fault == nil {
				def, fault = d.define(name, record, loader)
			}
			record.Wipe()
		}
		if errors.Is(fault, state.ErrNewer) {
			err = errors.Join(err, fault)
		}
		if fault != nil {
			def = keyring.Definition{Name: name, Rules: keyring.Rules{Allow: &keyring.Allow{}}, Fault: fault,
				Origin: keyring.Origin{Location: d.state.RecordPath(name), Stored: true}}
		}
		ds.keys = append(ds.keys, def)
	}
	if lost != nil && len(names) == 0 {
		return lost
	}
	return err
}

// storedNames lists the state folder's keys. If their folder is lost, it says
// so, and lists those that came from there: only a missing record removes a key.
func (d *daemon) storedNames() (names []string, lost error) {
	names, err := d.state.Names()
	if err == nil {
		return names, nil
	}
	names = d.storedInRing()
	if neverUsed := names == nil && (errors.Is(err, fs.ErrNotExist) || d.stateError != nil); !neverUsed {
		lost = fmt.Errorf("the state folder's keys cannot be read (%w): restore them and reload, for a restart would lose them", err)
	}
	return names, lost
}

func (d *daemon) storedInRing() (names []string) {
	for _, k := range d.engine.Keys.List(keyring.Daemon()) {
		if k.Origin.Stored {
			names = append(names, k.Info.Name)
		}
	}
	return names
}

// rereadStored brings the keyring up to date with the state folder alone. d.changing is held.
func (d *daemon) rereadStored() error {
	var ds definitions
	if err := d.readStored(&ds, d.loader(d.config())); err != nil {
		ds.wipe()
		return err
	}
	for _, name := range d.storedInRing() {
		if !slices.ContainsFunc(ds.keys, func(def keyring.Definition) bool { return def.Name == name }) {
			d.engine.Keys.Remove(name)
		}
	}
	for _, def := range ds.keys {
		d.engine.Keys.Set(def)
	}
	return nil
}

// define reads a record. An account or a provider that is missing is only the definition's Fault.
func (d *daemon) define(name string, r state.Record, loader config.Loader) (def keyring.Definition, err error) {
	def = keyring.Definition{Name: name, Locator: r.URI, Certificate: r.Certificate, Origin: keyring.Origin{Location: r.URI, Stored: true}}
	if def.Uses, err = op.ParseUses(r.Uses); err != nil {
		return def, err
	}
	if len(r.Users)+len(r.Groups) > 0 {
		var faults []config.Fault
		def.Allow, faults = loader.Allow(&config.Allow{Users: r.Users, Groups: r.Groups})
		for _, f := range faults {
			def.Fault = errors.Join(def.Fault, f.Err)
		}
	}
	if r.URI != "" {
		if _, err := uri.Parse(r.URI); err != nil { // damage, and not a move to another key
			return def, fmt.Errorf("%s: %w", d.state.RecordPath(name), err)
		}
		def.Holders, err = holdersOf(r, loader)
		def.Fault = errors.Join(def.Fault, err)
		return def, nil
	}
	def.Origin.Location = d.state.RecordPath(name)
	material, err := keyfile.Parse(r.PEM, keyfile.Options{})
	if err == nil {
		err = loader.SetMaterial(&def, material)
	}
	return def, err
}

// holdersOf is the provider that the key was made on or, if that has been renamed, any that has its token.
func holdersOf(r state.Record, loader config.Loader) ([]string, error) {
	if same, err := loader.Holders(r.URI, []string{r.Provider}); err == nil {
		return same, nil
	}
	return loader.Holders(r.URI, nil)
}
