package cpu

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"math/big"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/cpu/ifma"
	"github.com/p11accel/p11accel/engine/cpu/ifma/ifmatest"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

func TestBatchesGiveTheSameResultsOnEveryPath(t *testing.T) {
	var keys []*rsa.PrivateKey
	for _, primes := range []int{2, 3, 2, 2} { // the kernel declines the second
		key, err := rsa.GenerateMultiPrimeKey(rand.Reader, primes, 1024) //nolint:staticcheck // users have such keys
		if err != nil {
			t.Fatal(err)
		}
		keys = append(keys, key)
	}
	for name, p := range map[string]*Provider{
		"auto":        New(KernelAuto),
		"interpreted": newProvider("", func() batcher { return ifmatest.NewWorker() }),
		"wrong lane":  newProvider("", func() batcher { return ifmatest.NewFaultyWorker() }),
	} {
		var batch []*provider.Task
		for i, key := range keys[:max(p.State().Algorithms[op.RSA].Batch, 1)] {
			material, _ := op.FromPrivate(key)
			loaded, err := p.Load(t.Context(), provider.KeySource{Material: &material})
			if err != nil {
				t.Fatal(err)
			}
			defer loaded.Close()
			batch = append(batch, &provider.Task{Key: loaded, Request: op.Request{Algorithm: op.RSA, Verb: op.Sign, Input: bytes.Repeat([]byte{byte(i + 1)}, 128)}})
		}
		p.Run(batch)
		for i, task := range batch {
			want := new(big.Int).Exp(new(big.Int).SetBytes(task.Input), keys[i].D, keys[i].N).FillBytes(make([]byte, 128))
			if task.Err != nil || !bytes.Equal(task.Result.Output, want) {
				t.Errorf("%s: task %d is wrong: %v", name, i, task.Err)
			}
		}
	}
}

func TestKernelSetting(t *testing.T) {
	if state := New(KernelScalar).State(); state.Algorithms[op.RSA].Batch > 1 || !strings.Contains(state.Description, "scalar") {
		t.Errorf("scalar: %+v", state)
	}
	forced, auto := New(KernelIFMA).State(), New(KernelAuto).State()
	if (forced.Down == nil) != ifma.Available() || (auto.Algorithms[op.RSA].Batch == ifma.Batch) != ifma.Available() || auto.Down != nil {
		t.Errorf("with IFMA %v: forced is %+v, and auto %+v", ifma.Available(), forced, auto)
	}
}
