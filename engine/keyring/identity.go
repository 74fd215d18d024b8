package keyring

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/provider"
)

// An identity tells a named key from any other that has had its name.
type identity struct {
	spki []byte // nil for a DH or secret key
	id   []byte
	// A secret key on a token has no value to hash, so its id is its locator's.
	// If it replaces another there, callers know it by markedID instead.
	markedID []byte
}

// identify works out k's identity, and returns k.
func (k *Key) identify() *Key {
	k.spki, _ = keyfile.SPKI(k.Public) // a key without one is told apart below
	id := sha256.New()
	switch {
	case k.spki != nil:
		id.Write(k.spki)
	case k.source.Material != nil:
		fmt.Fprintf(id, "p11accel key id\x00%s\x00%x\x00", k.Public, k.Public.Public)
		id.Write(k.source.Material.Private[0])
	default:
		fmt.Fprintf(id, "p11accel key id\x00%s\x00%x\x00%s", k.Public, k.Public.Public, k.source.Locator)
	}
	k.id = id.Sum(nil)
	for _, mark := range k.marks { // it has at most one yet
		fmt.Fprintf(id, "\x00%x", mark)
		k.markedID = id.Sum(nil)
	}
	return k
}

// isSame reports whether found, which is in nobody's use yet, is k again.
func (k *Key) isSame(found *Key) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	for name, mark := range found.marks {
		if known, ok := k.marks[name]; ok && !bytes.Equal(known, mark) {
			return false
		}
	}
	return subtle.ConstantTimeCompare(k.id, found.id) == 1
}

// recognises reports whether a provider has loaded k and no other key, and remembers its mark. k.mu is held.
func (k *Key) recognises(p *provider.Instance, facts provider.KeyFacts) bool {
	mark, known := k.marks[p.Name]
	if !known {
		mark = facts.Mark
	}
	if !facts.Same(provider.KeyFacts{Public: k.Public, Mark: mark}) {
		return false
	}
	if !known && mark != nil {
		if k.marks == nil {
			k.marks = map[string][]byte{}
		}
		k.marks[p.Name] = mark
	}
	return true
}
