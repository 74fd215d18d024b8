package adopt

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// A file may come a second time: as the reference that it became, or with a new key that was put in its place.

func fingerprint(spki []byte) string {
	sum := sha256.Sum256(spki)
	return hex.EncodeToString(sum[:])
}

// readAdopted checks a file that is a reference already.
func (a *adoption) readAdopted(it *item, r keyfile.Reference) error {
	it.Status, it.Key = Already, r.Name
	switch k := a.heldKey(r.Name); {
	case k == nil:
		return fmt.Errorf("it refers to key %q, which the daemon does not have: put the original back and run this again, or run `p11accel key restore BACKUP --identity FILE`", r.Name)
	case k.Fingerprint != "" && k.Fingerprint != fingerprint(r.SPKI):
		return fmt.Errorf("it refers to another key than the one that %q has now, so no proxy can load it: run `p11accel key ref %s -o %s`", r.Name, plain.Shell(r.Name), plain.Shell(it.Path))
	}
	return nil
}

// revisit gives the keys that were adopted before the users that the command names,
// and has them remember a reference that was copied or moved, which a renewal would miss.
func (a *adoption) revisit() error {
	for _, it := range a.items {
		k := a.heldKey(it.Key)
		if it.Status != Already || k == nil {
			continue
		}
		it.Type, it.Users = k.Type, a.Users
		err := a.widen(it)
		remembered := slices.ContainsFunc(a.former[it.real], func(old control.Key) bool { return old.Name == it.Key })
		if err == nil && k.Managed && it.text != nil && !remembered && !a.DryRun {
			err = a.keys.Remember(a.ctx, it.Key, it.real)
		}
		if errors.Is(err, link.ErrBroken) {
			return err
		} else if err != nil {
			it.fail("%v", err)
		}
		if it.anyUser && len(a.Users)+len(a.Groups) > 0 {
			a.note(anyUserNote)
		}
		if a.Provider != "" {
			a.note("--provider moves no key that was adopted before, since the daemon never gives one back.")
		}
	}
	return nil
}

// formerKeys returns the stored keys that remember each file as a reference, by its path without links.
func (a *adoption) formerKeys() map[string][]control.Key {
	former := map[string][]control.Key{}
	for _, k := range a.held {
		for _, path := range a.paths[k.Name].References {
			if k.Managed {
				former[resolve(path)] = append(former[resolve(path)], k)
			}
		}
	}
	return former
}

// succeeds reports whether an item's key can be the next version of the one that its file stood for.
// That key must have come from the same place, and nothing else that we know of may go on needing it.
func (a *adoption) succeeds(it *item, old control.Key) bool {
	paths := a.paths[old.Name]
	if paths.Source.Key == "" || resolve(paths.Source.Key) != resolve(it.source.Key) {
		return false
	}
	if slices.ContainsFunc(a.pending(), func(other *item) bool { return fingerprint(other.spki) == old.Fingerprint }) {
		return false
	}
	if detail, err := control.ShowKey.Call(a.ctx, a.keys.Link, old.Name); err != nil || detail.Allow != nil && len(detail.Allow.Clients) > 0 {
		return false
	}
	return !a.namesInUse()[old.Name]
}

// findNamesInUse returns the keys that a proxy names, or that a file still refers to.
func (a *adoption) findNamesInUse() map[string]bool {
	names, files := map[string]bool{}, map[string]bool{}
	for _, paths := range a.paths {
		for _, path := range paths.References {
			files[path] = true
		}
	}
	for _, it := range a.items {
		files[it.real] = true
	}
	for _, p := range a.proxies {
		for _, k := range p.config.Keys {
			if name, ours := k.Named(); ours {
				names[name] = true
			}
			files[k.Path] = true
		}
	}
	for path := range files {
		text, _ := regular.ReadFile(path, maxFile) // what cannot be read refers to nothing
		if r, err := keyfile.ParseReference(text); err == nil {
			names[r.Name] = true
		}
		clear(text)
	}
	return names
}

// checkHeir keeps a file's new key from leaving the token that its last was on, unless the operator says so.
func (a *adoption) checkHeir(old control.Key) error {
	if a.Provider == "" && strings.HasPrefix(old.Location, "pkcs11:") {
		return fmt.Errorf("it stood for key %q, which is on a token and has to stay: say where the new key goes with --provider", old.Name)
	}
	return nil
}

// inherit gives a new key the rules of the one that its file stood for, so that a renewal by hand opens nothing up.
func (a *adoption) inherit(it *item, key *control.NewKey) (providers []string, err error) {
	old, err := control.ShowKey.Call(a.ctx, a.keys.Link, it.heirTo)
	if err != nil {
		return nil, err
	}
	if old.Allow != nil {
		key.Users, key.Groups, key.Clients = union(key.Users, old.Allow.Users), union(key.Groups, old.Allow.Groups), old.Allow.Clients
	}
	it.Users, it.anyUser = key.Users, len(key.Users)+len(key.Groups)+len(key.Clients) == 0
	key.Rate = old.Rate
	key.Uses, err = op.ParseUses(old.Uses)
	return old.Providers, err
}

// disown has each key forget the files that now refer to another, so that its renewals leave them alone.
func (a *adoption) disown() {
	for _, it := range a.items {
		for _, old := range a.former[it.real] {
			if old.Name == it.Key || it.Status != "" && it.Status != Already {
				continue
			}
			paths := a.paths[old.Name]
			for _, path := range paths.References {
				if resolve(path) != it.real {
					continue
				}
				change := control.PathChange{Name: old.Name, Forget: path}
				if resolve(paths.Source.Key) == it.real {
					change.Source = &control.Source{}
				}
				if _, err := control.NotePaths.Call(a.ctx, a.keys.Link, change); err != nil {
					a.problem("key %q still takes %s for its reference: %v", old.Name, path, err)
				}
			}
		}
	}
}

// noteSuccession says what became of the key that a file stood for.
func (a *adoption) noteSuccession(it *item) {
	if it.version {
		a.note("%s has a new key, which is the next version of key %s, with the same rules.", it.Path, it.Key)
	} else if it.heirTo != "" {
		a.note("%s has a new key, which takes the rules of key %s. That key stays, for whatever else uses it.", it.Path, it.heirTo)
	}
}
