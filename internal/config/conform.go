package config

import (
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/p11accel/p11accel/engine/op"
)

// A walker copies a YAML tree, led by the Go type that it is to fill. The copy
// holds only known settings, with values that can be read in only one way.
type walker struct {
	*report
	budget, spent budget
	// keys are decoded one by one, and left out of the copy.
	keys []Key
}

// conform returns an absent node for a value that is absent or has been reported.
func (w *walker) conform(n node, t reflect.Type, s setting) node {
	if n = w.visit(n, s); n.kind == absent {
		return n
	}
	switch {
	case t == reflect.TypeFor[op.Uses]():
		return w.uses(n, s)
	case t == reflect.TypeFor[*Allow]():
		// An allow whose entries were all commented out must not admit everyone.
		if n.kind == nullNode {
			return node{kind: mappingNode}
		}
		return w.structure(n, t.Elem(), s)
	case n.kind == nullNode:
		return node{}
	case t == reflect.TypeFor[[]Key]():
		w.keys = (&walker{report: w.report, budget: keysBudget}).keyList(n, s)
		return node{}
	case t.Kind() == reflect.Struct:
		return w.structure(n, t, s)
	case t.Kind() == reflect.Map:
		return w.dictionary(n, s)
	case t.Kind() == reflect.Slice && n.kind == mappingNode && (strings.HasSuffix(string(s), ".env") || strings.HasSuffix(string(s), ".options")):
		return w.environment(n, s)
	case t.Kind() == reflect.Slice:
		return w.list(n, t.Elem(), s)
	}
	return w.scalar(n, t, s)
}

// visit resolves a node and spends the budget.
func (w *walker) visit(n node, s setting) node {
	if w.stopped {
		return node{}
	}
	line := int(n.line)
	n = n.resolved()
	w.spent.values++
	w.spent.bytes += len(n.value)
	switch {
	case len(n.value) > maxValue:
		w.stopAt(line, "%s: a value has %d bytes, and the limit is %d: look for a missing quote or colon", s.orFile(), len(n.value), maxValue)
	case w.spent.values > w.budget.values:
		w.stopAt(line, "%s and their aliases expand to over %d values, which is the limit", w.budget.part, w.budget.values)
	case w.spent.bytes > w.budget.bytes:
		w.stopAt(line, "%s and their aliases expand to over %d MiB, which is the limit", w.budget.part, w.budget.bytes>>20)
	case n.style&unknownTag != 0:
		w.errorf(s, "a value that starts with ! is a YAML tag, and none is supported: put it in quotes")
	default:
		return n
	}
	return node{}
}

type entry struct {
	name  string
	line  int
	value *node
}

func find(entries []entry, name string) int {
	return slices.IndexFunc(entries, func(e entry) bool { return e.name == name })
}

// entries returns a mapping's own entries, then those that it merges with <<.
func (w *walker) entries(n node, s setting, depth int) []entry {
	if n.kind != mappingNode || depth > maxMergeDepth {
		w.errorf(s, "expected settings written as NAME: VALUE, with a space after the colon")
		return nil
	}
	own := make([]entry, 0, min(len(n.content)/2, maxEntries))
	var sources []node
	for i := 0; i < len(n.content) && !w.stopped; i += 2 {
		key := w.visit(n.content[i], s)
		switch first := find(own, key.value); {
		case key.kind == absent:
		case !key.isScalar():
			w.errorf(s, "a list or {...} stands where a name should: fill in any {{template}}")
		case first >= 0:
			w.errorAt(int(key.line), "%s is already set at line %d: keep one, or start a new entry with -", s.field(key.value), own[first].line)
		case key.kind == mergeNode:
			sources = append(sources, n.content[i+1].items()...)
		default:
			own = w.add(own, entry{key.value, int(key.line), &n.content[i+1]}, s)
		}
	}
	for _, source := range sources {
		if source = w.visit(source, s); source.kind == absent {
			continue
		}
		for _, e := range w.entries(source, s, depth+1) {
			if w.spent.values += len(own) / 16; find(own, e.name) < 0 { // a long search costs too
				own = w.add(own, e, s)
			}
		}
	}
	return own
}

func (w *walker) add(entries []entry, e entry, s setting) []entry {
	if len(entries) == maxEntries {
		w.stopAt(e.line, "%s: it has over %d settings, which is the limit: check the indentation", s.orFile(), maxEntries)
		return entries
	}
	w.spent.values += len(entries) / 64 // as above
	return append(entries, e)
}

func (w *walker) structure(n node, t reflect.Type, s setting) node {
	known, entries := fieldsOf(t), w.entries(n, s, 0)
	result := node{kind: mappingNode, content: make([]node, 0, 2*len(entries))}
	for _, e := range entries {
		if fieldType, ok := known[e.name]; ok {
			field := s.field(e.name)
			w.place(field, e.line)
			if value := w.conform(*e.value, fieldType, field); value.kind != absent {
				result.content = append(result.content, text(e.name), value)
			}
		} else if !w.stopped {
			w.unknown(e, known, s)
		}
	}
	return result
}

// dictionary is for names that the author chooses.
func (w *walker) dictionary(n node, s setting) node {
	result := node{kind: mappingNode}
	for _, e := range w.entries(n, s, 0) {
		field := s.field(e.name)
		w.place(field, e.line)
		value := w.conform(*e.value, reflect.TypeFor[string](), field)
		result.content = append(result.content, text(e.name), text(value.value))
	}
	return result
}

// environment makes a list of NAME=value, since viper would lower-case a map's names and lose their order.
func (w *walker) environment(n node, s setting) node {
	result := node{kind: listNode}
	for pair := range slices.Chunk(w.dictionary(n, s).content, 2) {
		result.content = append(result.content, text(pair[0].value+"="+pair[1].value))
	}
	return result
}

func (w *walker) list(n node, t reflect.Type, s setting) node {
	items, line := w.items(n, s), int32(w.placed)
	result := node{kind: listNode, content: make([]node, len(items))}
	for i := 0; i < len(items) && !w.stopped; i++ {
		// Most items are words on the list's own line, and need no place of their own.
		if item := items[i]; t.Kind() == reflect.String && item.line == line && item.kind == textNode && item.style&^quoted == 0 && isASCII(item.value) {
			result.content[i] = w.visit(item, s)
		} else {
			result.content[i] = w.item(item, t, s.index(i))
		}
	}
	return result
}

func (w *walker) keyList(n node, s setting) []Key {
	items := w.items(n, s)
	keys := make([]Key, len(items))
	for i := 0; i < len(items) && !w.stopped; i++ {
		keys[i] = decodeKey(w.item(items[i], reflect.TypeFor[Key](), s.index(i)))
	}
	return keys
}

func (w *walker) items(n node, s setting) []node {
	items := n.items()
	if len(items) > maxEntries && len(items) > longest(s) {
		w.stopAt(w.line(s), "%s: the list has %d entries, and the limit is %d", s, len(items), longest(s))
		return nil
	}
	return items
}

// item keeps the place of a bad one, so that the others keep their numbers.
func (w *walker) item(n node, t reflect.Type, s setting) node {
	w.place(s, int(n.line))
	value := w.conform(n, t, s)
	if value.kind != absent {
		return value
	}
	w.errorf(s, "the entry is empty: fill it in or remove it")
	if t.Kind() == reflect.Struct {
		return node{kind: mappingNode}
	}
	return text("")
}

func (w *walker) uses(n node, s setting) node {
	if n.kind == nullNode || len(n.items()) == 0 {
		w.errorf(s, "the key could do nothing: choose from %s, or remove the setting", op.AllUses)
		return node{}
	}
	var all op.Uses
	for i, item := range w.list(n, reflect.TypeFor[string](), s).content {
		use, err := op.ParseUses([]string{strings.ToLower(item.value)})
		if err != nil {
			w.errorf(s.index(i), "%v, written as [sign, decrypt]", err)
		}
		all |= use
	}
	return number(int64(all))
}

func (w *walker) scalar(n node, t reflect.Type, s setting) node {
	if !n.isScalar() {
		w.errorf(s, "expected one value: check the indentation below it, or put the value in quotes")
		return node{}
	}
	if fault := mistyped(n); fault != "" {
		w.errorf(s, "the value %s", fault)
		return node{}
	}
	if t.Kind() == reflect.String {
		// A folded value ends in a line feed that its author did not write.
		if n.style&block != 0 {
			return text(strings.TrimRight(n.value, "\n"))
		}
		return text(n.value)
	}
	value, err := parsers[t](strings.TrimSpace(n.value))
	if err != nil {
		w.errorf(s, "%.40q is not %v", n.value, err)
		return node{}
	}
	return number(value)
}

// mistyped finds what word processors and web pages leave in a value.
func mistyped(n node) string {
	bare := n.style&quoted == 0
	switch {
	case isASCII(n.value):
	case strings.ContainsRune(n.value, unicode.ReplacementChar):
		return "is in an unknown encoding: save the file as UTF-8"
	case strings.ContainsRune(n.value, 0):
		return "holds a NUL: remove it"
	case bare && strings.IndexAny(n.value, "“”„‘’«") == 0:
		return `is in curly quotes: use straight ones (")`
	case bare && strings.ContainsAny(n.value, "\u00a0\u200b\u202f"):
		return "holds a no-break or zero-width space: type it again, or put it in quotes if that is meant"
	}
	return ""
}

// isASCII excludes NUL.
func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] == 0 || s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// fieldsOf maps the names of one of Config's structures' settings to their types.
func fieldsOf(t reflect.Type) map[string]reflect.Type { return schema()[t] }

var schema = sync.OnceValue(func() map[reflect.Type]map[string]reflect.Type {
	all := map[reflect.Type]map[string]reflect.Type{}
	for queue := []reflect.Type{reflect.TypeFor[Config]()}; len(queue) > 0; queue = queue[1:] {
		switch t := queue[0]; t.Kind() {
		case reflect.Slice, reflect.Pointer:
			queue = append(queue, t.Elem())
		case reflect.Struct:
			all[t] = map[string]reflect.Type{}
			for f := range t.Fields() {
				if name := f.Tag.Get("mapstructure"); name != "" && name != "-" {
					all[t][name] = f.Type
					queue = append(queue, f.Type)
				}
			}
		}
	}
	return all
})
