package adopt

import (
	"crypto/sha256"
	"encoding/hex"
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

// name gives each item the name that the daemon has for its key, or else a new one.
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
	for _, it := range a.pending() {
		sum := sha256.Sum256(it.spki)
		id, from := identity{fingerprint: hex.EncodeToString(sum[:])}, it.Path
		if it.renewed {
			id.renewedFrom, from = it.source.Key, it.source.Key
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

func (a *adoption) holds(name string) bool {
	return slices.ContainsFunc(a.held, func(k control.Key) bool { return k.Name == name })
}
