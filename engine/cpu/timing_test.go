//go:build timing

package cpu

import (
	"crypto/rsa"
	"testing"

	"github.com/p11accel/p11accel/engine/cpu/internal/avx2"
	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
	"github.com/p11accel/p11accel/internal/testkit/rsatest"
)

// The IFMA kernel is timed in its own folder.
func TestTiming(t *testing.T) {
	t.Run("general", func(t *testing.T) { checkTiming(t, 1) })
	for name, requests := range map[string]int{"AVX2": 1, "AVX2 in a batch": 2} {
		t.Run(name, func(t *testing.T) {
			if !avx2.Available() {
				t.Skip("this CPU has no AVX2")
			}
			checkTiming(t, requests, avx2.Kernel{})
		})
	}
}

func checkTiming(t *testing.T, requests int, kernels ...kernel.Kernel) {
	var w *way
	rsatest.CheckTiming(t, 10000, func(key *rsa.PrivateKey, in []byte) func() {
		if w != nil {
			w.Close()
		}
		var err error
		if w, err = newWay(t.Name(), key, requests, kernels...); err != nil {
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
