package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/state"
)

// definitions are named keys that have been read, and that no keyring has taken over yet.
type definitions struct {
	keys               []keyring.Definition
	problems, warnings []string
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

// A reading is one key's definition, and what was wrong with it.
type reading struct {
	keyring.Definition
	faults []config.Fault
}

// unread is for a key of which nothing is known, not even who may use it.
func unread(name string, origin keyring.Origin, fault error) keyring.Definition {
	return keyring.Definition{Name: name, Rules: keyring.Rules{Allow: &keyring.Allow{}}, Origin: origin, Fault: fault}
}

// readConfigured adds the configuration's keys. A mistake in one costs that
// key alone, but is an error in a reload that would be the first to bring it.
func (d *daemon) readConfigured(c *change, loader config.Loader) error {
	keys := loader.Config.Keys
	var mistakes []string
	for _, r := range readAll(len(keys), d.workers, func(i int) (r reading) {
		r.Definition, r.faults = loader.Define(keys[i])
		return r
	}, func(i int, err error) reading {
		where := keys[i].Location()
		return reading{unread(keys[i].Name, keyring.Origin{Location: where}, nil), []config.Fault{{Err: fmt.Errorf("%s: %w", where, err)}}}
	}) {
		for _, f := range r.faults {
			if f.Severity == config.Warning {
				c.warnings = append(c.warnings, fmt.Sprintf("key %q: %v", r.Name, f.Err))
				continue
			}
			if r.Fault = cmp.Or(r.Fault, f.Err); f.Severity == config.Mistake && !c.starting && !d.noWorse(r.Definition) {
				mistakes = append(mistakes, fmt.Sprintf("key %q: %v", r.Name, f.Err))
			}
		}
		c.keys = append(c.keys, r.Definition)
	}
	return errorOf(mistakes, "mistakes in keys")
}

// errorOf is nil if there are no lines.
func errorOf(lines []string, what string) error {
	if lines == nil {
		return nil
	}
	return errors.New(strings.Join(fewOf(lines, what), "; "))
}

// noWorse reports whether a faulty definition follows one that was faulty too,
// and costs no key. Otherwise one key that is broken would block every reload.
func (d *daemon) noWorse(def keyring.Definition) bool {
	now, defined := d.engine.Keys.Describe(def.Name)
	return defined && now.Faulty && !now.Origin.Stored && (now.Info.ID == nil || def.Material != nil || def.Holders != nil)
}

// readStored adds the state folder's keys. One that cannot be read only has a
// Fault, so that it goes on serving if it does, and can still be deleted.
func (d *daemon) readStored(ds *definitions, loader config.Loader) (err error) {
	names, lost := d.storedNames()
	if lost != nil && names == nil {
		ds.problems = append(ds.problems, lost.Error())
	}
	configured := map[string]bool{}
	for _, k := range loader.Config.Keys {
		configured[k.Name] = true
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		if configured[name] {
			ds.warnings = append(ds.warnings, fmt.Sprintf("key %q in the configuration hides the one in %s: rename one of them", name, d.state.RecordPath(name)))
		}
		return configured[name]
	})
	retired := sync.OnceValue(d.state.Retired)
	failed := func(i int, err error) reading {
		return reading{Definition: unread(names[i], keyring.Origin{Location: d.state.RecordPath(names[i]), Stored: true}, err)}
	}
	for _, r := range readAll(len(names), d.workers, func(i int) reading {
		if lost != nil {
			return failed(i, lost)
		}
		record, err := d.state.Read(names[i])
		defer record.Wipe()
		if err != nil {
			return failed(i, err)
		}
		def, err := d.define(names[i], record, loader)
		if err != nil {
			return failed(i, err)
		}
		def.Retired = d.predecessors(retired()[names[i]], loader)
		return reading{Definition: def}
	}, failed) {
		if ds.keys = append(ds.keys, r.Definition); err == nil && errors.Is(r.Fault, state.ErrNewer) {
			err = r.Fault
		}
	}
	return err
}

// storedNames lists the state folder's keys. If their folder is lost, it says
// so, and lists those that came from there: only a missing record removes a key.
func (d *daemon) storedNames() (names []string, lost error) {
	var listed []string
	listErr, err := inTime(readTimeout, func() (err error) {
		listed, err = d.state.Names()
		return err
	}, func(error) {})
	if err = cmp.Or(err, listErr); err == nil {
		return listed, nil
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
	present := map[string]bool{}
	for _, def := range ds.keys {
		present[def.Name] = true
		d.engine.Keys.Set(def)
	}
	for _, name := range d.storedInRing() {
		if !present[name] {
			d.engine.Keys.Remove(name)
		}
	}
	return nil
}

// define reads a record. An account or a provider that is missing is only the definition's Fault.
func (d *daemon) define(name string, r state.Record, loader config.Loader) (def keyring.Definition, err error) {
	def = keyring.Definition{Name: name, Locator: r.URI, Rule: r.Rule, Certificates: r.Certificates(), Origin: keyring.Origin{Location: r.URI, Stored: true}}
	if r.Labels != nil {
		def.Origin.Labels = &keyring.Labels{ID: string(r.Labels.ID), Certificate: r.Labels.Certificate}
	}
	if def.Uses, err = op.ParseUses(r.Uses); err != nil {
		return def, err
	}
	if def.Rate, err = keyring.ParseRate(r.Rate); err != nil {
		return def, err
	}
	if len(r.Providers) > 0 {
		def.Providers = r.Providers
	}
	if r.Restricted() {
		var faults []config.Fault
		def.Allow, faults = loader.Allow(&config.Allow{Users: r.Users, Groups: r.Groups, Clients: r.Clients})
		for _, f := range faults {
			def.Fault = cmp.Or(def.Fault, f.Err)
		}
	}
	if r.URI != "" {
		if _, err := uri.Parse(r.URI); err != nil { // damage, and not a move to another key
			return def, fmt.Errorf("%s: %w", d.state.RecordPath(name), err)
		}
		def.Holders, err = holdersOf(r, loader)
		def.Fault = cmp.Or(def.Fault, err)
		return def, nil
	}
	def.Origin.Location = d.state.RecordPath(name)
	material, err := keyfile.Parse(r.PEM, keyfile.Options{})
	if err == nil {
		err = loader.SetParsed(&def, material)
	}
	return def, err
}

// holdersOf is those of the key's own providers that have its token, or else the one that it was made on or,
// if that has been renamed, any that has its token.
func holdersOf(r state.Record, loader config.Loader) ([]string, error) {
	if listed, err := loader.Holders(r.URI, r.Providers); err == nil && len(r.Providers) > 0 {
		return listed, nil
	}
	if same, err := loader.Holders(r.URI, []string{r.Provider}); err == nil {
		return same, nil
	}
	return loader.Holders(r.URI, nil)
}
