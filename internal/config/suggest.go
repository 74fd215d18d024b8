package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// synonyms are names that people try, and that spelling alone would not find.
var synonyms = map[string]string{
	"pin": "pin_file", "password": "passphrase_file", "passphrase": "passphrase_file",
	"label": "token", "token_label": "token", "slot": "token", "slot_id": "token",
	"library": "module", "lib": "module", "url": "uri", "key": "file", "cert": "certificate",
	"address": "listen", "port": "listen", "environment": "env", "max_sessions": "sessions",
}

// unknown reports a name that is not among those known at s.
func (w *walker) unknown(key *yaml.Node, known map[string]reflect.Type, s setting) {
	// What follows a colon or = that lacks its space is a value, and could be a PIN.
	name := key.Value
	if end := strings.IndexAny(name, ":="); end >= 0 {
		w.errorAt(key.Line, "%.60s: write it as NAME: VALUE, with a space after the colon", s.field(name[:end]))
		w.faulty[s.field(name[:end])] = true
		return
	}
	names := slices.Sorted(maps.Keys(known))
	guess, near := nearest(name, names)
	if _, ok := known[synonyms[name]]; ok && !near {
		guess, near = synonyms[name], true
	}
	hint := fmt.Sprintf("the nearest is %q; the settings here are %s", guess, strings.Join(names, ", "))
	if near {
		hint = fmt.Sprintf("did you mean %q?", guess)
		if !w.has(s.field(guess)) {
			w.faulty[s.field(guess)] = true // it is not missing, only misspelt
		}
	} else if homes := homesOf(name, reflect.TypeFor[Config](), "at the top level"); len(homes) > 0 {
		hint = "it belongs " + strings.Join(homes, " or ") + "; check the indentation"
	}
	place := ""
	if s != "" {
		place = string(s) + ": "
	}
	w.errorAt(key.Line, "%sunknown setting %.60q: %s", place, name, hint)
}

// homesOf says where in t a setting of this name may stand.
func homesOf(name string, t reflect.Type, here string) []string {
	for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	var homes []string
	fields := fieldsOf(t)
	for _, field := range slices.Sorted(maps.Keys(fields)) {
		if field == name {
			homes = append(homes, here)
		}
		homes = append(homes, homesOf(name, fields[field], "under "+field)...)
	}
	return homes
}

// choose lists the choices for a word that is not one, and points at a likely one.
func choose(word string, choices []string) string {
	list := "choose from " + strings.Join(choices, ", ")
	if guess, near := nearest(word, choices); near {
		return fmt.Sprintf("did you mean %q? Otherwise %s", guess, list)
	}
	return list
}

// nearest returns the choice that is most like word, and whether it is near
// enough to be what was meant.
func nearest(word string, choices []string) (guess string, near bool) {
	word = strings.ToLower(word[:min(len(word), 64)])
	best := -1
	for _, choice := range choices {
		if d := distance(word, strings.ToLower(choice)); best < 0 || d < best {
			guess, best = choice, d
		}
	}
	if best >= 0 && best <= max(1, len(word)/3) {
		return guess, true
	}
	// socket_path, module_file and the like.
	stem, _, compound := strings.Cut(word, "_")
	if compound && slices.Contains(choices, stem) {
		return stem, true
	}
	return guess, false
}

// distance counts the insertions, deletions, changes and swaps that turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			if i == 0 || j == 0 {
				d[i][j] = i + j
				continue
			}
			change := d[i-1][j-1]
			if a[i-1] != b[j-1] {
				change++
			}
			d[i][j] = min(change, d[i-1][j]+1, d[i][j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				d[i][j] = min(d[i][j], d[i-2][j-2]+1)
			}
		}
	}
	return d[len(a)][len(b)]
}
