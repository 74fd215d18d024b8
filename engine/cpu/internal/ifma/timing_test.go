//go:build timing

package ifma_test

import (
	"crypto/rsa"
	"fmt"
	"testing"

	"github.com/p11accel/p11accel/engine/cpu/internal/ifma"
	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
	"github.com/p11accel/p11accel/internal/testkit/rsatest"
)

func TestTiming(t *testing.T) {
	if !ifma.Available() {
		t.Skip("this CPU has no AVX-512 IFMA")
	}
	w := ifma.NewWorker()
	for _, n := range []int{1, ifma.Batch} {
		t.Run(fmt.Sprint("batch of ", n), func(t *testing.T) {
			ops := make([]kernel.Op, n)
			rsatest.CheckTiming(t, 10000, func(private *rsa.PrivateKey, in []byte) func() {
				key := newKey(t, private)
				for i := range ops {
					ops[i] = kernel.Op{Key: key, In: in, Out: in}
				}
				return func() {
					if w.Private(ops); !ops[0].OK {
						t.Fatal("the request failed")
					}
				}
			})
		})
	}
}
