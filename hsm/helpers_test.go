package hsm

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"math/big"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/worker"
)

// The test binary is its own worker.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == worker.Command {
		fmt.Println(Serve())
		os.Exit(1)
	}
	goleak.VerifyTestMain(m)
}

var (
	ctx    = context.Background()
	rsaKey = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t testing.TB, err error, code op.Code, words ...string) {
	t.Helper()
	if !errors.Is(err, code) {
		t.Fatalf("got %v (%v); want %v", err, op.CodeOf(err), code)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not mention %q", err, word)
		}
	}
}

func await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func random(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

func ecKey(curve elliptic.Curve) *ecdsa.PrivateKey {
	return must(ecdsa.GenerateKey(curve, rand.Reader))
}

// A rig is a daemon's worth of providers, and its log.
type rig struct {
	testing.TB
	dir   string
	fleet *Fleet

	mu  sync.Mutex
	log bytes.Buffer
}

func newRig(t testing.TB) *rig {
	r := &rig{TB: t, dir: t.TempDir()}
	r.restart()
	t.Cleanup(func() {
		if strings.Contains(r.logged(), hsmtest.PIN) {
			t.Error("the PIN is in the log")
		}
		if t.Failed() {
			t.Log(r.logged())
		}
	})
	return r
}

// restart forgets all but the state folder.
func (r *rig) restart() {
	r.fleet = NewFleet(hclog.New(&hclog.LoggerOptions{Output: r, Level: hclog.Debug}), r.dir)
	r.fleet.ledger.rounds = 1000 // the daemon's own tests use the real number
}

func (r *rig) Write(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(b)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

// workers lists the process ids of those started so far.
func (r *rig) workers() (pids []int) {
	for _, m := range regexp.MustCompile(`worker started.* pid=(\d+)`).FindAllStringSubmatch(r.logged(), -1) {
		pids = append(pids, must(strconv.Atoi(m[1])))
	}
	return pids
}

func settings(token *hsmtest.Token) Settings {
	return Settings{Name: "card0", Module: token.Module, Token: token.Label, PINFile: token.PINFile,
		Env: []string{token.Env()}, HangTimeout: time.Minute}
}

// open returns a provider whose first attempt is over.
func (r *rig) open(s Settings) *Provider {
	p := r.fleet.Open(s)
	r.Cleanup(func() { p.Close() })
	await(r, "the first attempt", func() bool {
		down := p.State().Down
		return down == nil || !strings.Contains(down.Error(), "still starting")
	})
	return p
}

func (r *rig) up(s Settings) *Provider {
	r.Helper()
	p := r.open(s)
	ok(r, p.State().Down)
	return p
}

type switches = map[hsmtest.Switch]int

type card = *hsmtest.TestCard

func newCard(t *testing.T, s switches) card {
	c := hsmtest.Simulated(t, "web", "ncp")
	for name, value := range s {
		c.Set(name, value)
	}
	return c
}

func wantRecord(t *testing.T, c card, r hsmtest.Record, value int) {
	t.Helper()
	if got := c.Get(r); got != value {
		t.Errorf("%s is %d; want %d", r, got, value)
	}
}

// onCard returns a provider that is up on a new card.
func onCard(t *testing.T, s switches) (*rig, card, *Provider) {
	t.Helper()
	r, c := newRig(t), newCard(t, s)
	return r, c, r.up(settings(c.Token))
}

// onRealTokens runs f on SoftHSM and on NSS's softokn.
func onRealTokens(t *testing.T, f func(*testing.T, *Provider)) {
	t.Run("SoftHSM", func(t *testing.T) {
		t.Parallel()
		f(t, newRig(t).up(settings(hsmtest.SoftHSM(t, "web"))))
	})
	t.Run("NSS", func(t *testing.T) {
		t.Parallel()
		nss := hsmtest.NSS(t)
		f(t, newRig(t).up(Settings{Name: "nss", Module: nss.Module, Token: nss.Label, PINFile: nss.PINFile,
			InitString: nss.InitString, HangTimeout: time.Minute}))
	})
}

func material(private crypto.PrivateKey) provider.KeySource {
	key := must(op.FromPrivate(private))
	return provider.KeySource{Material: &key}
}

func located(locator string) provider.KeySource { return provider.KeySource{Locator: locator} }

func generateKey(p *Provider, label string, spec provider.KeySpec) (string, error) {
	locator, err := p.NewLocator(ctx, label, spec.Type)
	if err != nil {
		return "", err
	}
	return locator, p.GenerateKey(ctx, locator, spec, op.DefaultUses)
}

func importKey(p *Provider, label string, key op.Key) (string, error) {
	locator, err := p.NewLocator(ctx, label, key.Type)
	if err != nil {
		return "", err
	}
	return locator, p.ImportKey(ctx, locator, key, op.DefaultUses)
}

func load(t testing.TB, p *Provider, source provider.KeySource) provider.Key {
	t.Helper()
	key, err := p.Load(ctx, source)
	ok(t, err)
	return key
}

func run(p *Provider, key provider.Key, r op.Request) (op.Result, error) {
	task := &provider.Task{Request: r, Key: key, Deadline: time.Now().Add(time.Minute)}
	p.Run([]*provider.Task{task})
	return task.Result, task.Err
}

func output(t testing.TB, p *Provider, key provider.Key, r op.Request) []byte {
	t.Helper()
	result, err := run(p, key, r)
	ok(t, err)
	return result.Output
}

// sign makes one signature, and verifies it.
func sign(p *Provider, key provider.Key) error {
	public := key.Facts().Public
	r := op.Request{Algorithm: public.Type.Algorithm(), Verb: op.Sign, Input: random(32)}
	if r.Algorithm == op.RSA {
		r.Input = append([]byte{0}, random(public.Size()-1)...)
	}
	result, err := run(p, key, r)
	if err != nil {
		return err
	}
	signature, right := result.Output, false
	switch k := must(public.PublicKey()).(type) {
	case *rsa.PublicKey:
		n := new(big.Int).SetBytes(signature)
		right = len(signature) == k.Size() && n.Exp(n, big.NewInt(int64(k.E)), k.N).Cmp(new(big.Int).SetBytes(r.Input)) == 0
	case *ecdsa.PublicKey:
		size := public.Size()
		right = len(signature) == 2*size && ecdsa.Verify(k, r.Input, new(big.Int).SetBytes(signature[:size]), new(big.Int).SetBytes(signature[size:]))
	}
	if !right {
		return errors.New("wrong signature")
	}
	return nil
}

// patiently retries as the engine does.
func patiently(f func() error) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if err := f(); !errors.Is(err, op.ErrUnavailable) || time.Now().After(deadline) {
			return err
		}
	}
}

// crowd has callers sign a few times each, all at once.
func crowd(t *testing.T, callers int, f func() error) {
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for range 3 {
				if err := f(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
}

func feed(p *Provider, s provider.Stream, input []byte, final bool) ([]byte, error) {
	task := &provider.Task{Request: op.Request{Input: input}, Stream: s, Final: final}
	p.Run([]*provider.Task{task})
	return task.Result.Output, task.Err
}
