package config

import (
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/p11accel/p11accel/engine/op"
)

// Aliases can make a small file stand for an endless one.
const (
	maxValues     = 1 << 20
	maxMergeDepth = 16
)

// A walker copies a YAML tree, led by the Go type that it is to fill. The copy
// holds only known settings, with values that can be read in only one way.
type walker struct {
	*report
	budget int // values still to be visited
}

// conform returns nil for a value that is absent or has been reported.
func (w *walker) conform(n *yaml.Node, t reflect.Type, s setting) *yaml.Node {
	if n = w.visit(n, s); n == nil {
		return nil
	}
	switch {
	case t == reflect.TypeFor[op.Uses]():
		return w.uses(n, s)
	case t == reflect.TypeFor[*Allow]():
		// An allow whose entries were all commented out must not admit everyone.
		if isNull(n) {
			return mapping()
		}
		return w.structure(n, t.Elem(), s)
	case isNull(n):
		return nil
	case t.Kind() == reflect.Struct:
		return w.structure(n, t, s)
	case t.Kind() == reflect.Map:
		return w.dictionary(n, s)
	case t.Kind() == reflect.Slice && n.Kind == yaml.MappingNode && strings.HasSuffix(string(s), ".env"):
		return w.environment(n, s)
	case t.Kind() == reflect.Slice:
		return w.list(n, t.Elem(), s)
	}
	return w.scalar(n, t, s)
}

// visit follows an alias and spends the budget.
func (w *walker) visit(n *yaml.Node, s setting) *yaml.Node {
	if w.budget--; w.budget < 0 {
		if w.budget == -1 {
			w.errorAt(n.Line, "the file's aliases expand to over %d values: write the settings out", maxValues)
		}
		return nil
	}
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n.Style&yaml.TaggedStyle != 0 && !slices.Contains([]string{"!!str", "!!int", "!!bool", "!!null", "!!map", "!!seq"}, n.Tag) {
		w.errorf(s, "a value that starts with ! is a YAML tag, and none is supported: put it in quotes")
		return nil
	}
	return n
}

type entry struct{ key, value *yaml.Node }

// entries returns a mapping's own entries, then those that it merges with <<.
func (w *walker) entries(n *yaml.Node, s setting, depth int) []entry {
	if n.Kind != yaml.MappingNode || depth > maxMergeDepth {
		w.errorf(s, "expected settings written as NAME: VALUE, with a space after the colon")
		return nil
	}
	var own, merged []entry
	seen := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := w.visit(pair[0], s), pair[1]
		switch {
		case key == nil:
		case key.Kind != yaml.ScalarNode:
			w.errorf(s, "a list or {...} stands where a name should: fill in any {{template}}")
		case seen[key.Value] != 0:
			w.errorAt(key.Line, "%s is already set at line %d: keep one, or start a new entry with -", s.field(key.Value), seen[key.Value])
		case key.ShortTag() == "!!merge":
			for _, source := range items(value) {
				if source = w.visit(source, s); source != nil {
					merged = append(merged, w.entries(source, s, depth+1)...)
				}
			}
		default:
			seen[key.Value] = key.Line
			own = append(own, entry{key, value})
		}
	}
	for _, e := range merged {
		if seen[e.key.Value] == 0 {
			seen[e.key.Value] = e.key.Line
			own = append(own, e)
		}
	}
	return own
}

func (w *walker) structure(n *yaml.Node, t reflect.Type, s setting) *yaml.Node {
	known, result := fieldsOf(t), mapping()
	for _, e := range w.entries(n, s, 0) {
		fieldType, ok := known[e.key.Value]
		if !ok {
			w.unknown(e.key, known, s)
			continue
		}
		field := s.field(e.key.Value)
		w.lines[field] = e.key.Line
		if value := w.conform(e.value, fieldType, field); value != nil {
			result.Content = append(result.Content, text(e.key.Value), value)
		}
	}
	return result
}

// dictionary is for names that the author chooses.
func (w *walker) dictionary(n *yaml.Node, s setting) *yaml.Node {
	result := mapping()
	for _, e := range w.entries(n, s, 0) {
		field := s.field(e.key.Value)
		w.lines[field] = e.key.Line
		value := w.conform(e.value, reflect.TypeFor[string](), field)
		if value == nil {
			value = text("")
		}
		result.Content = append(result.Content, text(e.key.Value), value)
	}
	return result
}

// environment makes a list of NAME=value, since viper would lower-case a map's names.
func (w *walker) environment(n *yaml.Node, s setting) *yaml.Node {
	result := &yaml.Node{Kind: yaml.SequenceNode}
	for pair := range slices.Chunk(w.dictionary(n, s).Content, 2) {
		result.Content = append(result.Content, text(pair[0].Value+"="+pair[1].Value))
	}
	return result
}

// list takes a lone value for a list of one. A bad item keeps its place, so
// that the others keep their numbers.
func (w *walker) list(n *yaml.Node, t reflect.Type, s setting) *yaml.Node {
	result := &yaml.Node{Kind: yaml.SequenceNode}
	for i, item := range items(n) {
		w.lines[s.index(i)] = item.Line
		value := w.conform(item, t, s.index(i))
		if value == nil {
			w.errorf(s.index(i), "the entry is empty: fill it in or remove it")
			if value = text(""); t.Kind() == reflect.Struct {
				value = mapping()
			}
		}
		result.Content = append(result.Content, value)
	}
	return result
}

func (w *walker) uses(n *yaml.Node, s setting) *yaml.Node {
	if isNull(n) || len(items(n)) == 0 {
		w.errorf(s, "the key could do nothing: choose from %s, or remove the setting", op.AllUses)
		return nil
	}
	var all op.Uses
	for i, item := range w.list(n, reflect.TypeFor[string](), s).Content {
		use, err := op.ParseUses([]string{strings.ToLower(item.Value)})
		if err != nil {
			w.errorf(s.index(i), "%v, written as [sign, decrypt]", err)
		}
		all |= use
	}
	return number(int64(all))
}

func (w *walker) scalar(n *yaml.Node, t reflect.Type, s setting) *yaml.Node {
	if n.Kind != yaml.ScalarNode {
		w.errorf(s, "expected one value: check the indentation below it, or put the value in quotes")
		return nil
	}
	if fault := mistyped(n); fault != "" {
		w.errorf(s, "the value %s", fault)
		return nil
	}
	if t.Kind() == reflect.String {
		// A folded value ends in a line feed that its author did not write.
		if n.Style&(yaml.FoldedStyle|yaml.LiteralStyle) != 0 {
			return text(strings.TrimRight(n.Value, "\n"))
		}
		return text(n.Value)
	}
	value, err := parsers[t](strings.TrimSpace(n.Value))
	if err != nil {
		w.errorf(s, "%.40q is not %v", n.Value, err)
		return nil
	}
	return number(value)
}

// mistyped finds what word processors and web pages leave in a value.
func mistyped(n *yaml.Node) string {
	quoted := n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0
	switch {
	case strings.ContainsRune(n.Value, unicode.ReplacementChar):
		return "is in an unknown encoding: save the file as UTF-8"
	case strings.ContainsRune(n.Value, 0):
		return "holds a NUL: remove it"
	case !quoted && strings.IndexAny(n.Value, "“”„‘’«") == 0:
		return `is in curly quotes: use straight ones (")`
	case !quoted && strings.ContainsAny(n.Value, "\u00a0\u200b\u202f"):
		return "holds a no-break or zero-width space: type it again, or put it in quotes if that is meant"
	}
	return ""
}

// fieldsOf maps the names of a structure's settings to their types.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for f := range t.Fields() {
		if name := f.Tag.Get("mapstructure"); name != "" && name != "-" {
			fields[name] = f.Type
		}
	}
	return fields
}

func items(n *yaml.Node) []*yaml.Node {
	if n.Kind == yaml.SequenceNode {
		return n.Content
	}
	return []*yaml.Node{n}
}

func mapping() *yaml.Node { return &yaml.Node{Kind: yaml.MappingNode} }

func text(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: value}
}

func number(value int64) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: strconv.FormatInt(value, 10)}
}
