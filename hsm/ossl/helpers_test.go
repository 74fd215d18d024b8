package ossl_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/client"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// The tests go through a daemon, since a process can load only one module, and only once.

const cpuEntry = "  - {name: cpu, type: cpu}\n"

var (
	rsaKey = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })
	ecKey  = sync.OnceValue(func() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) })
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

func mentions(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

func random(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

// A rig is a daemon and a client of it.
type rig struct {
	*testing.T
	d *daemontest.Daemon
	c *client.Client
}

// start returns once no provider is still starting.
func start(t *testing.T, config string, env ...string) *rig {
	t.Helper()
	r := &rig{T: t, d: daemontest.New(t, daemontest.Options{Config: config, Env: env})}
	r.settle()
	r.c = must(client.Dial(t.Context(), client.Options{Socket: r.d.Socket}))
	t.Cleanup(func() {
		r.c.Close()
		if strings.Contains(r.d.Log(), hsmtest.PIN) {
			t.Error("the PIN is in the log")
		}
	})
	return r
}

func (r *rig) settle() {
	r.Helper()
	r.await(func() bool {
		return !slices.ContainsFunc(r.providers(), func(p control.ProviderStatus) bool { return strings.Contains(p.Reason, "still starting") })
	})
}

func (r *rig) await(done func() bool) {
	r.Helper()
	ok(r, r.d.Await(r.Context(), done))
}

func (r *rig) providers() []control.ProviderStatus {
	l := must(link.Dial(r.Context(), r.d.Socket, "test"))
	defer l.Close()
	return must(control.Status.Call(r.Context(), l, control.None{})).Providers
}

func (r *rig) status(name string) control.ProviderStatus {
	all := r.providers()
	return all[slices.IndexFunc(all, func(p control.ProviderStatus) bool { return p.Name == name })]
}

// says returns all of a provider's status as text.
func (r *rig) says(name string) string { return string(must(json.Marshal(r.status(name)))) }

func (r *rig) offers(name string, want ...string) {
	r.Helper()
	if s := r.status(name); !slices.Equal(s.Algorithms, want) {
		r.Errorf("%s offers %v; want %v\n%+v", name, s.Algorithms, want, s)
	}
}

// counts fails unless work adds this much to a provider's statistic.
func (r *rig) counts(name, statistic string, want uint64, work func()) {
	r.Helper()
	before := r.status(name).Operations[statistic]
	work()
	if got := r.status(name).Operations[statistic] - before; got != want {
		r.Errorf("%s counted %d of %s; want %d", name, got, statistic, want)
	}
}

// worker returns the id of the latest process in which a provider came up.
func (r *rig) worker(name string) int {
	ups := regexp.MustCompile(`provider is up: provider=`+name+` .*worker=(\d+)`).FindAllStringSubmatch(r.d.Log(), -1)
	return must(strconv.Atoi(ups[len(ups)-1][1]))
}

func (r *rig) load(key crypto.PrivateKey) *client.Key {
	r.Helper()
	k, err := r.c.LoadPrivateKey(r.Context(), key)
	ok(r, err)
	return k
}

func (r *rig) open(name string) *client.Key {
	r.Helper()
	k, err := r.c.OpenKey(r.Context(), name)
	ok(r, err)
	return k
}

// sign has Go's own code check a signature: one for ECDSA, and for RSA one with v1.5 padding and one with PSS.
func sign(k *client.Key) error {
	digest := random(32)
	signature, err := k.Sign(nil, digest, crypto.SHA256)
	if err != nil {
		return err
	}
	public, isRSA := k.Public().(*rsa.PublicKey)
	if !isRSA {
		if !ecdsa.VerifyASN1(k.Public().(*ecdsa.PublicKey), digest, signature) {
			return errors.New("the signature is wrong")
		}
		return nil
	}
	options := &rsa.PSSOptions{Hash: crypto.SHA256, SaltLength: rsa.PSSSaltLengthEqualsHash}
	pss, err := k.Sign(nil, digest, options)
	if err != nil {
		return err
	}
	return errors.Join(rsa.VerifyPKCS1v15(public, crypto.SHA256, digest, signature), rsa.VerifyPSS(public, crypto.SHA256, digest, pss, options))
}

func (r *rig) decrypts(k *client.Key) {
	r.Helper()
	message := random(20)
	sealed := must(rsa.EncryptOAEP(crypto.SHA256.New(), rand.Reader, k.Public().(*rsa.PublicKey), message, nil))
	if got, err := k.Decrypter().Decrypt(nil, sealed, &rsa.OAEPOptions{Hash: crypto.SHA256}); !bytes.Equal(got, message) {
		r.Errorf("decrypted to %x, %v; want %x", got, err, message)
	}
}

func (r *rig) do(k *client.Key, request op.Request) op.Result {
	r.Helper()
	result, err := r.c.Do(r.Context(), k, request)
	ok(r, err)
	return result
}

// cardEntry is a provider on the simulated card's ENGINE.
func cardEntry(t testing.TB, name string, card *hsmtest.TestCard, settings string, options ...string) string {
	t.Helper()
	path, option, err := card.Engine()
	ok(t, err)
	return fmt.Sprintf("  - {name: %s, type: openssl, engine: %q, options: %s, %s}\n", name, path, must(json.Marshal(append(options, option))), settings)
}

// libp11Entry is a provider on libp11's ENGINE, in front of a token.
func libp11Entry(token *hsmtest.Token, pinFile, settings string) string {
	return fmt.Sprintf("  - {name: p11, type: openssl, engine: pkcs11, options: {MODULE_PATH: %q}, pin_file: %q, env: [%q], %s}\n",
		token.Module, pinFile, token.Env(), settings)
}

func heldKeys(token *hsmtest.Token, names ...string) string {
	keys := "keys:\n"
	for _, name := range names {
		keys += fmt.Sprintf("  - {name: %s, load: %q}\n", name, token.URI(name))
	}
	return keys
}
