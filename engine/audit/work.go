package audit

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A Work is what one verdict covers. A stored key is judged by itself, since a
// provider may keep it in software while its device takes any other. The keys
// that the daemon hands over all go the same way, and share a zero Key.
type Work struct {
	Kind
	Key keyring.Ref
}

func workOf(w engine.Work) Work { return Work{Kind(w.Workload), w.Key} }

// keyWork is the Work that a named key's operations of this kind add to.
func keyWork(k keyring.Named, kind Kind) Work {
	if k.Stored {
		return Work{kind, k.Ref}
	}
	return Work{Kind: kind}
}

func (w Work) stored() bool { return w.Key != keyring.Ref{} }

// bulk work may reach the device or not by the length of its input, which no probe can know.
func (w Work) bulk() bool { return w.Bits == 0 }

// odd work has a key size that any caller could have made up.
func (w Work) odd() bool {
	return !w.stored() && !w.bulk() && !slices.Contains(usualSizes[w.Algorithm], w.Bits)
}

var usualSizes = func() map[op.Algorithm][]int {
	sizes := map[op.Algorithm][]int{}
	for _, a := range op.Algorithms() {
		sizes[a] = usualBits(a)
	}
	return sizes
}()

func (w Work) String() string {
	if w.stored() {
		return fmt.Sprintf("%s with key %q", w.Kind, w.Key.Name)
	}
	return w.Kind.String()
}

func (w Work) compare(other Work) int {
	if w.Kind != other.Kind {
		return provider.Workload(w.Kind).Compare(provider.Workload(other.Kind))
	}
	return cmp.Or(cmp.Compare(w.Key.Name, other.Key.Name), cmp.Compare(w.Key.Serial, other.Key.Serial))
}

func sortWork(works iter.Seq[Work]) []Work { return slices.SortedFunc(works, Work.compare) }

// kindsOf returns what a key can do, the usual first.
func kindsOf(named keyring.Named) (kinds []Kind) {
	k := named.Public
	if !k.Type.Secret() {
		return kindsOfPair(k, named.Uses)
	}
	for _, a := range op.Algorithms() {
		if info := a.Info(); info.Secret != k.Type || info.KeySize != 0 && info.KeySize != k.Size() {
			continue
		}
		if a == op.HMACSHA256 {
			kinds = slices.Insert(kinds, 0, Kind{Algorithm: a})
		} else {
			kinds = append(kinds, Kind{Algorithm: a})
		}
	}
	return kinds
}

func kindsOfPair(k op.Key, uses op.Uses) (kinds []Kind) {
	for _, a := range op.Algorithms() {
		if !a.Uses(k.Type) {
			continue
		}
		both := []Kind{{Algorithm: a, Bits: k.Bits}, {Algorithm: a, Bits: k.Bits, Public: true}}
		if a.Info().Private == op.Derive && uses == op.UseDecrypt { // an EC key that may not sign
			kinds = append(both, kinds...)
		} else {
			kinds = append(kinds, both...)
		}
	}
	return slices.DeleteFunc(kinds, func(k Kind) bool { return !k.valid() })
}
