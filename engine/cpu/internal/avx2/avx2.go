// Package avx2 does RSA private operations with AVX2, in constant time. It has one
// layout for a lone request and another for two. Start at [Kernel]; docs/kernel.md
// explains the design, and ../gen writes the assembly.
package avx2

//go:generate go run -C ../gen ./avx2pair
//go:generate go run -C ../gen ./avx2lanes

import (
	"crypto/rsa"
	"sync"

	"github.com/p11accel/p11accel/engine/cpu/internal/crt"
	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
)

const (
	width    = 4  // words in a vector
	radix    = 29 // of the 32 bits that AVX2 multiplies, so that a column of products fits a word
	limbMask = 1<<radix - 1
	batch    = width / 2
	never    = 0 // as the number of a step
)

// A size is the code for one size of key. Both layouts have the same R, and so share a key.
type size struct {
	bits, limbs int
	pair        pairCode
	lanes       laneCode
	workers     [batch]sync.Pool // of *worker, by the number of requests less one
}

// Available reports whether this CPU and operating system can run the kernel.
func Available() bool { return len(sizes) > 0 }

// Kernel implements [kernel.Kernel]. Unless it is Available, it takes no key.
type Kernel struct{}

type key struct {
	size  *size
	mu    sync.RWMutex // makes Wipe wait for running operations
	parts *crt.Key
}

func (k *key) Wipe() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.parts.Wipe()
}

// Load takes keys of 1024, 2048, 3072 or 4096 bits, with two primes of half
// that, and e below 2^31.
func (Kernel) Load(private *rsa.PrivateKey) (kernel.Key, bool) {
	for _, size := range sizes {
		if parts, ok := crt.NewKey(private, size.pairShape()); ok {
			return &key{size: size, parts: parts}, true
		}
	}
	return nil, false
}

// Batch implements [kernel.Kernel].
func (Kernel) Batch() int { return batch }

// A worker is the memory of one call.
type worker struct {
	machine *crt.Machine
	ops     [batch]crt.Op
}

func (s *size) newWorker(requests int) *worker {
	if requests == 1 {
		return &worker{machine: crt.NewMachine(newPairLayout(s))}
	}
	return &worker{machine: crt.NewMachine(newLaneLayout(s))}
}

// Private implements [kernel.Kernel].
func (Kernel) Private(ops []kernel.Op) {
	size := ops[0].Key.(*key).size
	pool := &size.workers[len(ops)-1]
	w, ok := pool.Get().(*worker)
	if !ok {
		w = size.newWorker(len(ops))
	}
	w.private(ops)
	pool.Put(w)
}

func (w *worker) private(ops []kernel.Op) {
	for i, op := range ops {
		// Waiting for a key that is being wiped could deadlock two batches, and its operation would fail anyway.
		if k := op.Key.(*key); k.mu.TryRLock() {
			w.ops[i] = crt.Op{Key: k.parts, In: op.In, Out: op.Out}
		}
	}
	w.machine.Private(w.ops[:len(ops)])
	for i, op := range ops {
		if ops[i].OK = w.ops[i].OK; w.ops[i].Key != nil {
			op.Key.(*key).mu.RUnlock()
		}
	}
	clear(w.ops[:]) // the pool must not keep the keys or the buffers
}
