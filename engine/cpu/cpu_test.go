package cpu

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/p11accel/p11accel/engine/cpu/internal/ifma"
	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
	"github.com/p11accel/p11accel/engine/cpu/internal/testkit/ifmatest"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/testkit/rsatest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// trusted skips the self-test, as if the kernel had broken after it.
func trusted(k kernel.Kernel) candidate {
	return candidate{Kernel: k, setting: KernelIFMA, available: true, unusable: func() error { return nil }}
}

// inOrder is a measurer that finds each kernel slower than the last, and batches free.
func inOrder(kernels []candidate) map[int][]kernel.Speed {
	all := map[int][]kernel.Speed{}
	for _, bits := range kernel.Sizes() {
		for i := range time.Duration(len(kernels) + 1) {
			all[bits] = append(all[bits], kernel.Speed{Lone: i + 1, Full: i + 1})
		}
	}
	return all
}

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
		"auto":                            New(KernelAuto),
		"interpreted":                     newProvider(KernelAuto, []candidate{trusted(ifma.New(ifmatest.NewWorker))}, inOrder),
		"wrong lane":                      newProvider(KernelAuto, append([]candidate{trusted(ifma.New(ifmatest.NewFaultyWorker))}, kernels[1:]...), inOrder),
		"wrong lane, and no other kernel": newProvider(KernelAuto, []candidate{trusted(ifma.New(ifmatest.NewFaultyWorker))}, inOrder),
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
	if state := New(KernelScalar).State(); state.Algorithms[op.RSA].Batch >= ifma.Batch || !strings.Contains(state.Description, "scalar") {
		t.Errorf("scalar: %+v", state)
	}
	forced, auto := New(KernelIFMA).State(), newProvider(KernelAuto, kernels, inOrder).State()
	if (forced.Down == nil) != ifma.Available() || (auto.Algorithms[op.RSA].Batch == ifma.Batch) != ifma.Available() || auto.Down != nil {
		t.Errorf("with IFMA %v: forced is %+v, and auto %+v", ifma.Available(), forced, auto)
	}
}

func TestEveryKernelThatTheCPUHasIsTimed(t *testing.T) {
	details := New(KernelAuto).State().Details
	for _, c := range kernels {
		if slices.ContainsFunc(details, func(line string) bool { return strings.Contains(line, c.instructions) }) != c.available {
			t.Errorf("%s: available is %v, but: %v", c.instructions, c.available, c.unusable())
		}
	}
}

// A liar claims a right answer for any key, and leaves its input as the result.
type liar struct{ batch int }

func (liar) Wipe()                                     {}
func (l liar) Batch() int                              { return l.batch }
func (l liar) Load(*rsa.PrivateKey) (kernel.Key, bool) { return l, true }
func (liar) Private(ops []kernel.Op) {
	for i := range ops {
		ops[i].OK = true
	}
}

// A picky kernel takes no key, so nothing shows that it works.
type picky struct{ liar }

func (picky) Load(*rsa.PrivateKey) (kernel.Key, bool) { return nil, false }

func TestKernelThatFailsItsKnownAnswerIsNotUsed(t *testing.T) {
	c := rsatest.ForResult(rsatest.Keys(1024)[0], big.NewInt(99))
	material, err := op.FromPrivate(c.Key)
	if err != nil {
		t.Fatal(err)
	}
	for _, k := range []kernel.Kernel{liar{1}, liar{4}, picky{liar{1}}} {
		list := []candidate{newCandidate("bad", "bad", true, k)}
		if down := newProvider("bad", list, inOrder).State().Down; down == nil || !strings.Contains(down.Error(), "failed its self-test") {
			t.Errorf("%#v, insisted on: down is %v", k, down)
		}
		p := newProvider(KernelAuto, list, inOrder)
		if s := p.State(); s.Down != nil || len(s.Warnings) != 1 || s.Algorithms[op.RSA].Batch > 1 {
			t.Errorf("%#v: %+v", k, s)
		}
		key, err := p.Load(t.Context(), provider.KeySource{Material: &material})
		if err != nil {
			t.Fatal(err)
		}
		task := &provider.Task{Key: key, Request: op.Request{Algorithm: op.RSA, Verb: op.Sign, Input: c.In}}
		if p.Run([]*provider.Task{task}); task.Err != nil || !bytes.Equal(task.Result.Output, c.Want) {
			t.Errorf("%#v: got %x, %v", k, task.Result.Output, task.Err)
		}
		key.Close()
	}
}

func TestWhatIsNotImplementedIsRefused(t *testing.T) {
	p, secret := New(KernelAuto), make([]byte, 16)
	refused := func(what string, err error) {
		t.Helper()
		if !errors.Is(err, op.ErrUnsupported) {
			t.Errorf("%s: %v", what, err)
		}
	}
	for _, a := range []op.Algorithm{0, op.DSA, op.DH, 200} {
		task := &provider.Task{Request: op.Request{Algorithm: a, Verb: op.Encrypt, Secret: secret, Input: secret}}
		p.Run([]*provider.Task{task})
		refused("running "+a.String(), task.Err)
		if _, offered := p.State().Algorithms[a]; offered || len(task.Result.Output) > 0 {
			t.Errorf("%s: offered is %v, and the output %x", a, offered, task.Result.Output)
		}
	}
	for _, a := range []op.Algorithm{op.AES128CBC, op.RSA, 200} {
		_, err := p.OpenStream(t.Context(), nil, op.Request{Algorithm: a, Secret: secret})
		refused("a stream of "+a.String(), err)
	}
	for _, kind := range []op.KeyType{0, op.KeyDSA, 200} {
		_, err := p.Load(t.Context(), provider.KeySource{Material: &op.Key{Type: kind, Private: [][]byte{secret}}})
		refused("loading "+kind.String(), err)
		_, err = Generate(provider.KeySpec{Type: kind, Bits: 128})
		refused("generating "+kind.String(), err)
	}
}

func TestOnlyImplementedRowsAreOffered(t *testing.T) {
	for name, row := range map[string]op.Info{
		"block cipher":  {Class: op.ClassCipher, Mode: op.ModeCBC, Secret: 200},
		"GCM cipher":    {Class: op.ClassCipher, Mode: op.ModeGCM, Secret: 200},
		"stream cipher": {Class: op.ClassCipher, Mode: op.ModeStream, Secret: 200},
		"mode":          {Class: op.ClassCipher, Mode: 200, Secret: op.KeyAES},
		"digest":        {Class: op.ClassDigest, Hash: crypto.MD4},
		"MAC":           {Class: op.ClassMAC, Secret: op.KeyAES, Hash: crypto.SHA256},
		"signature":     {Class: op.ClassPublicKey},
	} {
		if routineFor(200, row) != nil {
			t.Errorf("a new %s would be offered", name)
		}
	}
	state := New(KernelAuto).State()
	for _, a := range op.Algorithms() {
		_, offered := state.Algorithms[a]
		if offered == (a == op.DSA || a == op.DH) || offered == (state.Omitted[a] != "") {
			t.Errorf("%s: offered is %v, and the reason %q", a, offered, state.Omitted[a])
		}
	}
}
