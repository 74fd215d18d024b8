package provider

import (
	"cmp"
	"fmt"

	"github.com/p11accel/p11accel/engine/op"
)

// A Workload is a kind of work that is routed, counted and judged by itself.
type Workload struct {
	Algorithm op.Algorithm
	Bits      int  // the key's size, for public-key algorithms
	Public    bool // it needs only the public key
}

// PrivateWork returns what a key pair's private half does. Its Algorithm is zero for a secret key.
func PrivateWork(k op.Key) Workload { return Workload{Algorithm: k.Type.Algorithm(), Bits: k.Bits} }

// Stat names the counter that the workload adds to.
func (w Workload) Stat() string {
	if w.Public {
		return w.Algorithm.Stat(op.Verify)
	}
	return w.Algorithm.Stat(op.Sign)
}

func (w Workload) String() string {
	name := w.Algorithm.String()
	if w.Bits > 0 && w.Algorithm.Info().SignatureSize == 0 { // or else the name says the size
		name = fmt.Sprintf("%s-%d", name, w.Bits)
	}
	if w.Public {
		name += " public"
	}
	return name
}

// Compare orders workloads as the algorithm table does.
func (w Workload) Compare(other Workload) int {
	return cmp.Or(cmp.Compare(w.Algorithm, other.Algorithm), cmp.Compare(w.Stat(), other.Stat()), cmp.Compare(w.Bits, other.Bits))
}

// These are values, so that passing a provider over allocates nothing.
var (
	errNoAlgorithm = op.ErrUnsupported.Errorf("does not offer it")
	errNoPublic    = op.ErrUnsupported.Errorf("does no work with public keys: list a cpu provider too")
	errNoSize      = op.ErrUnsupported.Errorf("does not take keys of this size")
)

// Offers says why the provider cannot do this work, whether or not it is up.
func (s *State) Offers(work Workload) error {
	capability, ok := s.Algorithms[work.Algorithm]
	switch {
	case !ok:
		return errNoAlgorithm
	case work.Public && capability.PrivateOnly:
		return errNoPublic
	case work.Bits > 0 && !capability.Takes(work.Bits):
		return errNoSize
	}
	return nil
}
