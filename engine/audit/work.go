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
func kindsOf(k op.Key) (kinds []Kind) {
	if !k.Type.Secret() {
		private := Kind(provider.PrivateWork(k))
		return slices.DeleteFunc([]Kind{private, {Algorithm: private.Algorithm, Bits: private.Bits, Public: true}}, func(k Kind) bool { return !k.valid() })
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
