package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// synonyms are names that people try, and that spelling alone would not find.
var synonyms = map[string]string{
	"pin": "pin_file", "password": "passphrase_file", "passphrase": "passphrase_file",
	"label": "token", "token_label": "token", "slot": "token", "slot_id": "token",
	"library": "module", "lib": "module", "url": "uri", "key": "file", "cert": "certificate",
	"address": "listen", "port": "listen", "environment": "env", "max_sessions": "sessions",
}

// unknown reports a name that is not among those known at s.
func (w *walker) unknown(e entry, known map[string]reflect.Type, s setting) {
	// What follows a colon or = that lacks its space is a value, and could be a PIN.
	name := e.name
	if end := strings.IndexAny(name, ":="); end >= 0 {
		w.errorAt(e.line, "%.60s: write it as NAME: VALUE, with a space after the colon", s.field(name[:end]))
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
	w.errorAt(e.line, "%sunknown setting %.60q: %s", place, name, hint)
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
	const most = 20
	list := "choose from " + strings.Join(choices[:min(len(choices), most)], ", ")
	if len(choices) > most {
		list += fmt.Sprintf(" and %d more", len(choices)-most)
	}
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
		if d := distance(word, strings.ToLower(choice[:min(len(choice), 64)])); best < 0 || d < best {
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
	// Three rows of the usual table are enough.
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for i := range len(a) + 1 {
		older, old, row = old, row, older
		for j := range row {
			if i == 0 || j == 0 {
				row[j] = i + j
				continue
			}
			change := old[j-1]
			if a[i-1] != b[j-1] {
				change++
			}
			row[j] = min(change, old[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
