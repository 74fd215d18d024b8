package keytypes

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/seeded"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/client"
)

// A site is a daemon with the providers cpu, soft (SoftHSM), card (which has ML-DSA) and ossl.
type site struct {
	*testing.T
	d       *daemontest.Daemon
	c       *client.Client
	soft    *hsmtest.Token
	card    *hsmtest.TestCard
	config  string
	program string // openssl
}

// newSite takes further settings for the provider ossl.
func newSite(t *testing.T, ossl string) site {
	s := site{T: t, soft: hsmtest.SoftHSM(t, "soft"), card: hsmtest.Simulated(t, "card", "qat")}
	s.ok(s.card.AddMLDSA(3))
	s.config = fmt.Sprintf(`providers:
  - {name: cpu, type: cpu}
  - {name: soft, type: pkcs11, module: %q, token: soft, pin_file: %q, env: [%q]}
  - {name: card, type: pkcs11, module: %q, token: card, pin_file: %q, counters: {profile: qat, path: %q}}
  - {name: ossl, type: openssl, provider: default, %s}
`, s.soft.Module, s.soft.PINFile, s.soft.Env(), s.card.Module, s.card.PINFile, s.card.CounterPath("qat"), ossl)
	s.d = daemontest.New(t, daemontest.Options{Config: s.config})
	s.settle()
	s.c = s.dial("")
	return s
}

func (s site) settle() {
	s.ok(s.d.Await(s.Context(), func() bool { return strings.Count(s.d.Run("status", "--json").Stdout, `"state": "up"`) == 4 }))
}

func (s site) part(name string, f func(site)) {
	s.Run(name, func(t *testing.T) {
		s.T = t
		f(s)
	})
}

func (s site) dial(provider string) *client.Client {
	c, err := client.Dial(s.Context(), client.Options{Socket: s.d.Socket, Provider: provider})
	s.ok(err)
	s.Cleanup(func() { _ = c.Close() })
	return c
}

func (s site) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s site) refused(err error, code op.Code, words string) {
	s.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), words) {
		s.Errorf("got %v; want %q with %q", err, code, words)
	}
}

func (s site) run(format string, args ...any) string {
	s.Helper()
	return s.d.MustRun(s.T, strings.Fields(fmt.Sprintf(format, args...))...)
}

func (s site) fails(words, format string, args ...any) {
	s.Helper()
	if r := s.d.Run(strings.Fields(fmt.Sprintf(format, args...))...); r.Code == 0 || !strings.Contains(r.Stderr, words) {
		s.Errorf("want a failure with %q, and got %+v", words, r)
	}
}

func (s site) openssl(format string, args ...any) string {
	s.Helper()
	cmd := exec.Command(cmp.Or(s.program, "openssl"), strings.Fields(fmt.Sprintf(format, args...))...)
	cmd.Dir = s.d.Dir
	r := daemontest.Run(cmd)
	s.ok(r.Err)
	return r.Stdout + r.Stderr
}

func (s site) write(name string, content []byte) { s.ok(s.d.WriteFile(name, content)) }

func (s site) read(name string) []byte {
	s.Helper()
	content, err := os.ReadFile(filepath.Join(s.d.Dir, name))
	s.ok(err)
	return content
}

func (s site) open(name string) *client.Key {
	s.Helper()
	k, err := s.c.OpenKey(s.Context(), name)
	s.ok(err)
	return k
}

func (s site) do(k *client.Key, r op.Request) []byte {
	s.Helper()
	result, err := s.c.Do(s.Context(), k, r)
	s.ok(err)
	return result.Output
}

func (s site) try(k *client.Key, r op.Request) error {
	_, err := s.c.Do(s.Context(), k, r)
	return err
}

// counts fails unless work adds this much to a provider's statistic.
func (s site) counts(provider, statistic string, want uint64, work func()) {
	s.Helper()
	before := s.d.MustTally(s.T, provider, statistic)
	work()
	if got := s.d.MustTally(s.T, provider, statistic) - before; got != want {
		s.Errorf("%s counted %d of %s; want %d", provider, got, statistic, want)
	}
}

// place imports a file as a key that only this provider serves.
func (s site) place(name, file, provider string) *client.Key {
	s.Helper()
	s.run("key import %s %s --provider %s", name, file, provider)
	s.run("key set %s --providers %s", name, provider)
	return s.open(name)
}

// writeZeroLed writes a key whose public half begins with a zero byte.
func (s site) writeZeroLed(file string, kind op.KeyType) op.Key {
	for n := 0; ; n++ {
		k, err := seeded.FromSeed(kind, fmt.Appendf(nil, "%032d", n))
		if s.ok(err); k.Public[0][0] == 0 {
			text, err := keyfile.Marshal(k)
			s.ok(err)
			s.write(file, text)
			return k
		}
	}
}

func random(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}
