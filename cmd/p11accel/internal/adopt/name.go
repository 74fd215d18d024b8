package adopt

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/ipc/control"
)

const maxName = 64

var (
	extensions = regexp.MustCompile(`(?i)(\.(pem|key|crt|cer))+$`)
	unfit      = regexp.MustCompile(`[^A-Za-z0-9._-]+`)
	// generic are the names of files and folders that say nothing about a site.
	generic = regexp.MustCompile(`(?i)^(priv(ate)?([-_]?key)?\d*|keys?|server|tls|ssl|certs?|certificates?|fullchain|combined|bundle|)$`)
)

// stem returns a name for the key at path: that of the file, or of the nearest folder that says more.
func stem(path string) string {
	clean := func(name string) string {
		name = strings.NewReplacer("*.", "wildcard.").Replace(extensions.ReplaceAllString(name, ""))
		if rest, wild := strings.CutPrefix(name, "_."); wild { // as lego writes it
			name = "wildcard." + rest
		}
		name = strings.Trim(unfit.ReplaceAllString(name, "-"), "._-")
		return name[:min(len(name), maxName)]
	}
	file := clean(filepath.Base(path))
	for at, steps := path, 0; steps < 3; at, steps = filepath.Dir(at), steps+1 {
		if name := clean(filepath.Base(at)); !generic.MatchString(name) && name != "etc" {
			return name
		}
	}
	if file == "" {
		return "key"
	}
	return file
}

// An identity is what files must share to share a name. A renewal rewrites all
// of a name's references, so a key that two certificates renew apart is two keys.
type identity struct{ fingerprint, renewedFrom string }

func (it *item) identity() identity {
	if it.renewed {
		return identity{fingerprint(it.spki), it.source.Key}
	}
	return identity{fingerprint: fingerprint(it.spki)}
}

// name gives each item the name that the daemon has for its key or for the one that it renews, or else a new one.
func (a *adoption) name() {
	taken, names := map[string]bool{}, map[identity]string{}
	for _, k := range slices.Backward(a.held) {
		taken[strings.ToLower(k.Name)] = true
		if id := (identity{fingerprint: k.Fingerprint}); k.Managed && k.Problem == "" {
			if own, client := acmeOwner(a.paths[k.Name].Source.Key); client != "" {
				id.renewedFrom = own
			}
			names[id] = k.Name
		}
	}
	succeeded := map[string]bool{}
	for _, it := range a.pending() {
		for _, old := range a.former[it.real] {
			if id := it.identity(); names[id] == "" && !succeeded[old.Name] && a.succeeds(it, old) {
				names[id], succeeded[old.Name], it.version = old.Name, true, true
			}
		}
	}
	for _, it := range a.pending() {
		id, from := it.identity(), it.Path
		if it.renewed {
			from = it.source.Key
		}
		if former := a.former[it.real]; len(former) > 0 && a.heldKey(names[id]) == nil {
			it.heirTo = former[0].Name
			if err := a.checkHeir(former[0]); err != nil {
				it.fail("%v", err)
				continue
			}
		}
		if names[id] == "" {
			name := stem(from)
			// The suffix is the key's own, so it does not depend on what else is adopted.
			for base, digits := name, 8; taken[strings.ToLower(name)] && digits < maxName-1; digits++ {
				name = base[:min(len(base), maxName-1-digits)] + "-" + id.fingerprint[:digits]
			}
			names[id], taken[strings.ToLower(name)] = name, true
		}
		it.Key = names[id]
		for i := range it.moves {
			if err := it.moves[i].place(it.Key); err != nil {
				it.fail("%v", err)
			}
		}
	}
	a.allow()
}

// allow gives every item of a name the users that any of them needs.
func (a *adoption) allow() {
	users := map[string][]string{}
	for _, it := range a.pending() {
		users[it.Key] = append(users[it.Key], a.Users...)
		for _, u := range it.uses {
			users[it.Key] = append(users[it.Key], u.proxy.user)
		}
	}
	for _, it := range a.pending() {
		it.Users = slices.Compact(slices.Sorted(slices.Values(users[it.Key])))
		it.anyUser = len(it.Users)+len(a.Groups) == 0
	}
}

func (a *adoption) heldKey(name string) *control.Key {
	if i := slices.IndexFunc(a.held, func(k control.Key) bool { return k.Name == name }); i >= 0 {
		return &a.held[i]
	}
	return nil
}
