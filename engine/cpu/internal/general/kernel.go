package general

import (
	"crypto/rsa"

	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
)

// Kernel is the general way as a [kernel.Kernel], so that it can be timed beside the others.
type Kernel struct{}

type kernelKey struct{ *Key }

func (k kernelKey) Wipe() { k.Close() }

// Load implements [kernel.Kernel].
func (Kernel) Load(private *rsa.PrivateKey) (kernel.Key, bool) {
	key, err := NewKey(private)
	if err != nil {
		return nil, false
	}
	return kernelKey{key}, true
}

// Batch implements [kernel.Kernel].
func (Kernel) Batch() int { return 1 }

// Private implements [kernel.Kernel].
func (Kernel) Private(ops []kernel.Op) {
	for i, op := range ops {
		ops[i].OK = op.Key.(kernelKey).Private(op.Out, op.In) == nil
	}
}
