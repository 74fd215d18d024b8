package config

import (
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/viper"

	"github.com/p11accel/p11accel/engine/op"
)

// decode has viper lay conformed settings over the defaults in c.
func decode(tree node, c *Config) error {
	v := viper.New()
	if err := v.MergeConfigMap(viperMap(tree)); err != nil {
		return err
	}
	if v.IsSet("providers") {
		c.Providers = nil // or the first would inherit from the default one
	}
	return v.Unmarshal(c)
}

func viperMap(n node) map[string]any {
	settings := map[string]any{}
	for pair := range slices.Chunk(n.content, 2) {
		settings[strings.Clone(pair[0].value)] = viperValue(pair[1])
	}
	return settings
}

func viperValue(n node) any {
	switch n.kind {
	case mappingNode:
		return viperMap(n)
	case listNode:
		list := make([]any, len(n.content))
		for i, item := range n.content {
			list[i] = viperValue(item)
		}
		return list
	case numberNode:
		return n.number()
	}
	return n.ownText()
}

// decodeKey fills in a conformed key. Keys have no defaults to be laid over,
// and are too many for viper, which copies each several times.
func decodeKey(n node) (k Key) {
	for i := 0; i < len(n.content); i += 2 {
		switch value := n.content[i+1]; n.content[i].value {
		case "name":
			k.Name = value.ownText()
		case "uri":
			k.URI = value.ownText()
		case "load":
			k.Load = value.ownText()
		case "remote":
			k.Remote = value.ownText()
		case "file":
			k.File = value.ownText()
		case "passphrase_file":
			k.PassphraseFile = value.ownText()
		case "certificate":
			k.Certificate = value.ownText()
		case "type":
			k.Type = value.ownText()
		case "providers":
			k.Providers = value.ownTexts()
		case "uses":
			k.Uses = op.Uses(value.number())
		case "rate":
			k.Rate = value.ownText()
		case "allow":
			k.Allow = decodeAllow(value)
		}
	}
	return k
}

func decodeAllow(n node) *Allow {
	allow := new(Allow)
	for i := 0; i < len(n.content); i += 2 {
		switch names := n.content[i+1].ownTexts(); n.content[i].value {
		case "users":
			allow.Users = names
		case "groups":
			allow.Groups = names
		case "clients":
			allow.Clients = names
		}
	}
	return allow
}

// ownText copies the value, which would otherwise keep the whole file in memory.
func (n node) ownText() string { return strings.Clone(n.value) }

func (n node) ownTexts() []string {
	texts := make([]string, len(n.content))
	for i, item := range n.content {
		texts[i] = item.ownText()
	}
	return texts
}

func number(value int64) node { return node{kind: numberNode, value: strconv.FormatInt(value, 10)} }

func (n node) number() int64 {
	value, _ := strconv.ParseInt(n.value, 10, 64) // number wrote it
	return value
}
