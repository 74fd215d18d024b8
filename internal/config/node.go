package config

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// A node is a YAML value, in a third of the room that the library's takes.
type node struct {
	kind    kind
	style   style
	line    int32
	value   string
	content []node // a list's items, or a mapping's names and values in turn
}

type kind uint8

const (
	absent kind = iota
	textNode
	nullNode
	mergeNode  // the name <<
	numberNode // only conform makes these
	listNode
	mappingNode
	aliasNode // content holds what it stands for
	// An entry that skim took is kept as its text, and read when it is needed.
	// Its content holds the aliases that it may use, sorted by name.
	skimmedNode
)

type style uint8

const (
	quoted     style = 1 << iota
	block            // written with | or >
	unknownTag       // written with a tag that means nothing here
)

func (n node) isScalar() bool { return n.kind == textNode || n.kind == nullNode || n.kind == mergeNode }

// resolved follows an alias, and reads a skimmed entry.
func (n node) resolved() node {
	switch n.kind {
	case aliasNode:
		return n.content[0]
	case skimmedNode:
		return readSkimmed(n)
	}
	return n
}

// items takes a lone value for a list of one.
func (n node) items() []node {
	if n.kind == listNode {
		return n.content
	}
	return []node{n}
}

func text(value string) node { return node{kind: textNode, value: value} }

var knownTags = []string{"!!str", "!!int", "!!bool", "!!null", "!!map", "!!seq"}

// A converter turns the library's nodes into ours, and puts skimmed entries back in their lists.
type converter struct {
	anchors map[*yaml.Node][]node
	runs    map[string][]node // by their tags; those not yet put back
}

func (c converter) convert(from *yaml.Node) node {
	n := node{kind: textNode, line: int32(from.Line), value: from.Value}
	if from.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 {
		n.style |= quoted
	}
	if from.Style&(yaml.FoldedStyle|yaml.LiteralStyle) != 0 {
		n.style |= block
	}
	if from.Style&yaml.TaggedStyle != 0 && !slices.Contains(knownTags, from.Tag) {
		n.style |= unknownTag
	}
	// An alias may stand inside what it names, so the place comes first.
	if from.Anchor != "" {
		place := make([]node, 1)
		c.anchors[from] = place
		defer func() { place[0] = n }()
	}
	switch {
	case from.Kind == yaml.AliasNode:
		n.kind, n.content = aliasNode, c.anchors[from.Alias]
	case from.Kind == yaml.SequenceNode:
		n.kind, n.content = listNode, c.content(from)
	case from.Kind == yaml.MappingNode:
		n.kind, n.content = mappingNode, c.content(from)
	case from.ShortTag() == "!!null":
		n.kind = nullNode
	case from.ShortTag() == "!!merge":
		n.kind = mergeNode
	}
	return n
}

func (c converter) content(from *yaml.Node) []node {
	content := make([]node, 0, len(from.Content))
	for _, item := range from.Content {
		run, skimmed := c.runs[item.Tag]
		if !skimmed || from.Kind != yaml.SequenceNode {
			content = append(content, c.convert(item))
			continue
		}
		delete(c.runs, item.Tag)
		aliases := c.content(item)
		for i := range run {
			run[i].content = aliases
		}
		content = append(content, run...)
	}
	return content
}
