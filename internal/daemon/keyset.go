package daemon

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/config"
)

// A keySet is what the daemon knows about its named keys beyond what the engine does.
type keySet struct {
	origins  map[string]origin
	warnings []string
}

// An origin says where a named key came from.
type origin struct {
	location string
	managed  bool  // from the state folder, not the configuration
	problem  error // why a managed key could not be loaded
}

// with returns a copy of s in which name has this origin, or none if o is nil.
func (s keySet) with(name string, o *origin) keySet {
	s.origins = maps.Clone(s.origins)
	if delete(s.origins, name); o != nil {
		s.origins[name] = *o
	}
	return s
}

// readKeys reads the configuration's keys and the state folder's. A mistake
// in the configuration is an error; a managed key that cannot be loaded is
// only a problem, so that it can still be deleted and the rest serve.
func readKeys(cfg *config.Config, state *stateFolder) (set keySet, defs []engine.KeyDef, err error) {
	set.origins = map[string]origin{}
	for _, k := range cfg.Keys {
		def, keyErr := configuredKey(cfg, k)
		if defs = append(defs, def); keyErr != nil {
			err = errors.Join(err, fmt.Errorf("key %q: %w", k.Name, keyErr))
		}
		set.origins[k.Name] = origin{location: k.URI + k.File}
		for _, path := range []string{k.File, k.PassphraseFile} {
			if path != "" && keyfile.Exposed(path) {
				set.warnings = append(set.warnings, fmt.Sprintf("key %q: other users can read %s: run `chmod o-r` on it", k.Name, path))
			}
		}
	}
	names, listErr := state.keyNames()
	err = errors.Join(err, listErr)
	for _, name := range names {
		if _, taken := set.origins[name]; taken {
			set.warnings = append(set.warnings, fmt.Sprintf("key %q in the configuration hides the one in %s: rename one of them", name, state.keyPath(name)))
			continue
		}
		record, problem := state.readKey(name)
		if errors.Is(problem, errNewerState) {
			err = errors.Join(err, problem)
		}
		var def engine.KeyDef
		if problem == nil {
			def, problem = record.define(name, cfg)
		}
		if problem == nil {
			defs = append(defs, def)
		}
		set.origins[name] = origin{location: record.location(state, name), managed: true, problem: problem}
	}
	if err != nil {
		wipeKeys(defs)
	}
	return set, defs, err
}

func wipeKeys(defs []engine.KeyDef) {
	for _, def := range defs {
		if def.Material != nil {
			def.Material.Wipe()
		}
	}
}

func configuredKey(cfg *config.Config, k config.Key) (def engine.KeyDef, err error) {
	def = engine.KeyDef{Name: k.Name, Locator: k.URI, Uses: k.Uses}
	if len(k.Providers) > 0 {
		def.Providers = k.Providers
	}
	if def.Allow, err = resolveAllow(k.Allow); err != nil {
		return def, err
	}
	if k.Certificate != "" {
		if def.Certificate, err = keyfile.ReadCertificate(k.Certificate); err != nil {
			return def, err
		}
	}
	if k.URI != "" {
		def.Holders, err = holdersOf(cfg, def)
		return def, err
	}
	secretType, err := keyfile.SecretType(k.Type)
	if err != nil {
		return def, err
	}
	material, err := keyfile.Read(k.File, keyfile.Options{PassphraseFile: k.PassphraseFile, Type: secretType})
	if err != nil {
		return def, err
	}
	if err := setMaterial(&def, material, cfg); err != nil {
		return def, fmt.Errorf("%s: %w", k.File, err)
	}
	return def, nil
}

// setMaterial gives def a checked copy of material, which it wipes.
func setMaterial(def *engine.KeyDef, material op.Key, cfg *config.Config) error {
	defer material.Wipe()
	checked, err := engine.CheckKey(material, cfg.Legacy)
	if err != nil {
		return err
	}
	if def.Material = &checked; def.Certificate != nil && !keyfile.Certifies(def.Certificate, checked) {
		return op.ErrInvalid.Errorf("the certificate is for another key")
	}
	return nil
}

func holdersOf(cfg *config.Config, def engine.KeyDef) (holders []string, err error) {
	for _, p := range cfg.Providers {
		if p.Type != config.TypePKCS11 || def.Providers != nil && !slices.Contains(def.Providers, p.Name) {
			continue
		}
		serves, err := locatorServes(def.Locator, p)
		if err != nil {
			return nil, err
		}
		if serves {
			holders = append(holders, p.Name)
		}
	}
	if holders == nil {
		return nil, errors.New("none of its providers has the token that its uri names: add a pkcs11 provider for that token, or correct the uri")
	}
	return holders, nil
}
