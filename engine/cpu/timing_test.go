//go:build timing

package cpu

import (
	"crypto/rsa"
	"testing"

	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
	"github.com/p11accel/p11accel/internal/testkit/rsatest"
)

// Kernels that batch are timed in their own folders, where the batch can be filled.
func TestTiming(t *testing.T) {
	t.Run("general", func(t *testing.T) { checkTiming(t) })
	for _, c := range kernels {
		if c.Batch() == 1 {
			t.Run(c.instructions, func(t *testing.T) {
				if !c.available {
					t.Skip("this CPU has no", c.instructions)
				}
				checkTiming(t, c.Kernel)
			})
		}
	}
}

func checkTiming(t *testing.T, kernels ...kernel.Kernel) {
	var w *way
	rsatest.CheckTiming(t, 10000, func(key *rsa.PrivateKey, in []byte) func() {
		if w != nil {
			w.Close()
		}
		var err error
		if w, err = newWay(t.Name(), key, kernels...); err != nil {
			t.Fatal(err)
		}
		return func() {
			if err := w.Private(in, in); err != nil {
				t.Fatal(err)
			}
		}
	})
	w.Close()
}
