//go:build system

package contract

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/control"
)

// existing is the key that was on the token before the daemon first saw it.
const existing = "existing"

// A rig is a daemon whose one provider is a subject.
type rig struct {
	subject
	*daemontest.Daemon
	device *hsmtest.Device
	card   *hsmtest.TestCard // nil for a real token

	made    []string                    // the keys that commands have added
	publics map[string]crypto.PublicKey // as each key's CSR gave it
	sites   map[string]*proxytest.Proxy
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t *testing.T, s subject, workers int) *rig {
	r := &rig{subject: s, publics: map[string]crypto.PublicKey{}, sites: map[string]*proxytest.Proxy{}}
	entry := map[string]any{"name": "token", "type": "pkcs11", "hang_timeout": "1m", "workers": workers}
	if s.product == 0 {
		r.device = s.start(t)
	} else {
		r.card = hsmtest.Simulated(t, "web", "qat")
		r.card.ActAs(s.product)
		r.device = r.card.Device(t)
		entry["profile"], entry["counters"] = "qat", map[string]string{"path": r.card.CounterPath("qat")}
	}
	r.device.AddKey(existing)
	entry["module"], entry["token"] = r.device.Module, r.device.Label
	if s.product != hsmtest.CloudKMS { // which has no PIN
		entry["pin_file"] = r.device.PINFile
	}
	if r.device.InitString != "" {
		entry["init_string"] = r.device.InitString
	}
	if r.device.Env != nil {
		entry["env"] = r.device.Env
	}
	provider, err := json.Marshal(entry)
	ok(t, err)
	r.Daemon = daemontest.New(t, daemontest.Options{Binary: binary(t, r.device.Enter),
		Config: fmt.Sprintf("timeout: 1m\nproviders: [%s]\nkeys: [{name: %s, uri: 'pkcs11:object=%[2]s'}]\n", provider, existing)})
	t.Cleanup(func() {
		for _, site := range r.sites {
			ok(t, site.Stop())
		}
		if strings.Contains(r.Log(), hsmtest.PIN) {
			t.Error("the PIN is in the log")
		}
	})
	r.awaitUp(t)
	return r
}

// binary returns p11accel, or a script that runs it through a command.
func binary(t *testing.T, through []string) string {
	path, err := daemontest.Binary()
	if ok(t, err); through == nil {
		return path
	}
	script := filepath.Join(t.TempDir(), "p11accel")
	ok(t, os.WriteFile(script, fmt.Appendf(nil, "#!/bin/sh\nexec %s %q \"$@\"\n", strings.Join(through, " "), path), 0o700))
	return script
}

// report returns what a command prints with --json, whatever its exit code.
func report[T any](t *testing.T, r *rig, args ...string) (value T) {
	t.Helper()
	result := r.Run(append(args, "--json")...)
	if err := json.Unmarshal([]byte(result.Stdout), &value); err != nil {
		t.Fatalf("%v: %v", err, result.Err)
	}
	return value
}

func (r *rig) status(t *testing.T) control.DaemonStatus {
	t.Helper()
	return report[control.DaemonStatus](t, r, "status")
}

func (r *rig) awaitUp(t *testing.T) {
	t.Helper()
	ok(t, r.Await(t.Context(), func() bool {
		p := r.status(t).Providers[0]
		return p.WorkersUp == p.Workers
	}))
}

func (r *rig) keys(t *testing.T) map[string]control.Key {
	t.Helper()
	keys := map[string]control.Key{}
	for _, key := range report[[]control.Key](t, r, "key", "list") {
		keys[key.Name] = key
	}
	return keys
}

// add runs a command that adds a key. It must fail with the refusal's words if there are any, and then leave nothing.
func (r *rig) add(t *testing.T, refusal []string, verb, name string, args ...string) (added bool) {
	t.Helper()
	result := r.Run(append([]string{"key", verb, name}, args...)...)
	if refusal == nil {
		ok(t, result.Err)
		r.made = append(r.made, name)
		return true
	}
	for _, words := range refusal {
		if result.Err == nil || !strings.Contains(result.Stderr, words) {
			t.Errorf("key %s %s: got %v; want a refusal with %q", verb, name, result.Err, words)
		}
	}
	if _, listed := r.keys(t)[name]; listed {
		t.Errorf("%s is listed after the refusal", name)
	}
	return false
}

func fingerprint(t *testing.T, public crypto.PublicKey) string {
	der, err := x509.MarshalPKIXPublicKey(public)
	ok(t, err)
	return fmt.Sprintf("%x", sha256.Sum256(der))
}

// certify writes a certificate for a key, from an authority that is then forgotten.
func (r *rig) certify(t *testing.T, name string) proxytest.Identity {
	authority, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ok(t, err)
	template := &x509.Certificate{DNSNames: []string{"localhost"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, &x509.Certificate{}, r.publics[name], authority)
	ok(t, err)
	id := proxytest.Identity{CertFile: filepath.Join(r.Dir, name+".crt")}
	id.Certificate, err = x509.ParseCertificate(der)
	ok(t, err)
	ok(t, os.WriteFile(id.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644))
	return id
}
