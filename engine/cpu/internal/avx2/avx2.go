// Package avx2 does RSA private operations one at a time with AVX2, in constant
// time, working modulo both primes at once. Start at [Kernel]; docs/kernel.md
// explains the design, and ../gen/avx2 writes the assembly.
package avx2

//go:generate go run -C ../gen ./avx2

import (
	"crypto/rsa"
	"sync"

	"github.com/p11accel/p11accel/engine/cpu/internal/crt"
	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
)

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
		if parts, ok := crt.NewKey(private, size.shape()); ok {
			return &key{size: size, parts: parts}, true
		}
	}
	return nil, false
}

// Batch is 1, because the two halves of one request already fill a vector.
func (Kernel) Batch() int { return 1 }

// Private implements [kernel.Kernel].
func (Kernel) Private(ops []kernel.Op) {
	for i, op := range ops {
		ops[i].OK = op.Key.(*key).private(op.Out, op.In)
	}
}

// A worker is the memory of one operation.
type worker struct {
	machine *crt.Machine
	ops     [1]crt.Op
}

func (k *key) private(dst, src []byte) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	w, ok := k.size.workers.Get().(*worker)
	if !ok {
		w = &worker{machine: crt.NewMachine(newArithmetic(k.size))}
	}
	w.ops[0] = crt.Op{Key: k.parts, In: src, Out: dst}
	w.machine.Private(w.ops[:])
	ok, w.ops[0] = w.ops[0].OK, crt.Op{} // the pool must not keep the key or the buffers
	k.size.workers.Put(w)
	return ok
}
