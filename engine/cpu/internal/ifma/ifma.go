// Package ifma does RSA private operations in batches with AVX-512 IFMA, in
// constant time. Start at [Available], [New] and [Worker.Private];
// docs/kernel.md explains the design, and ../gen/ifma writes the assembly.
package ifma

//go:generate go run -C ../gen ./ifma

import (
	"crypto/rsa"
	"sync"

	"github.com/p11accel/p11accel/engine/cpu/internal/crt"
	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
)

// Batch is the number of requests that fill the vectors: each takes a lane for p and one for q.
const Batch = width / 2

// sizes lists what the kernel takes, smallest first.
var sizes = [...]struct{ bits, limbs int }{{1024, 10}, {2048, 20}, {3072, 30}, {4096, 40}}

// A Kernel implements [kernel.Kernel], by lending each call a Worker.
type Kernel struct{ workers sync.Pool }

// New returns a Kernel whose Workers come from newWorker, which outside tests is [NewWorker].
func New(newWorker func() *Worker) *Kernel {
	return &Kernel{sync.Pool{New: func() any { return newWorker() }}}
}

// Load takes the keys that [NewKey] does.
func (*Kernel) Load(private *rsa.PrivateKey) (kernel.Key, bool) {
	if key, ok := NewKey(private); ok {
		return key, true
	}
	return nil, false
}

// Batch implements [kernel.Kernel].
func (*Kernel) Batch() int { return Batch }

// Private implements [kernel.Kernel].
func (k *Kernel) Private(ops []kernel.Op) {
	w := k.workers.Get().(*Worker)
	w.Private(ops)
	k.workers.Put(w)
}

// A Key is a private key in the kernel's form. Workers may share it.
type Key struct {
	size  int // in sizes
	parts *crt.Key
}

// NewKey copies a validated and precomputed key. It reports false unless the key
// has 1024, 2048, 3072 or 4096 bits, two primes of half that, and e below 2^31.
func NewKey(key *rsa.PrivateKey) (*Key, bool) {
	for size := range sizes {
		if parts, ok := crt.NewKey(key, shape(size, width)); ok {
			return &Key{size, parts}, true
		}
	}
	return nil, false
}

// Bits returns the size of the modulus. A batch holds keys of one size.
func (k *Key) Bits() int { return sizes[k.size].bits }

// Wipe erases the key, after which its operations fail. No batch may be using it.
func (k *Key) Wipe() { k.parts.Wipe() }

// A Worker is the scratch memory of one goroutine. It keeps no secret between calls.
type Worker struct {
	code         *routines // nil if this CPU cannot run them
	lanes, pairs [len(sizes)]*crt.Machine
	batch        [Batch]crt.Op
}

// NewWorker allocates a Worker. Unless the kernel is Available, its operations fail.
func NewWorker() *Worker {
	if !Available() {
		return &Worker{}
	}
	return newWorker(native())
}

func newWorker(code *routines) *Worker {
	w := &Worker{code: code}
	// One machine runs at a time, so all use the same memory.
	arena := crt.NewArena(shape(len(sizes)-1, width), layoutNumbers)
	for size := range sizes {
		w.lanes[size] = newLaneMachine(code, size, arena)
		w.pairs[size] = newPairMachine(code, size, arena)
	}
	return w
}

// Private performs up to Batch operations, whose keys may differ but are of
// one size. It does not allocate.
func (w *Worker) Private(ops []kernel.Op) {
	if w.code == nil || len(ops) == 0 {
		for i := range ops {
			ops[i].OK = false
		}
		return
	}
	batch := w.batch[:len(ops)]
	for i, op := range ops {
		batch[i] = crt.Op{Key: op.Key.(*Key).parts, In: op.In, Out: op.Out}
	}
	machines := &w.lanes
	if len(ops) == 1 {
		machines = &w.pairs
	}
	machines[ops[0].Key.(*Key).size].Private(batch)
	// The machine has wiped its memory, but Go never touches most of these registers.
	w.code.clearVectors()
	for i := range ops {
		ops[i].OK = batch[i].OK
	}
	clear(batch)
}
