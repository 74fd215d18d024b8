package main

import (
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

func TestParseKeyType(t *testing.T) {
	for _, c := range []struct {
		text     string
		flag     int
		want     op.KeyType // zero for a refusal
		wantBits int
	}{
		{"rsa", 0, op.KeyRSA, 2048}, {"RSA-4096", 0, op.KeyRSA, 4096}, {"rsa:3072", 3072, op.KeyRSA, 3072}, {"rsa", 1024, op.KeyRSA, 1024},
		{"P-384", 0, op.KeyP384, 384}, {"ec", 0, op.KeyP256, 256}, {"ecdsa", 521, op.KeyP521, 521}, {"ecdsap384", 0, op.KeyP384, 384},
		{"ecp256", 0, op.KeyP256, 256}, {"p", 384, op.KeyP384, 384}, {"dsa", 0, op.KeyDSA, 2048}, {"dh3072", 0, op.KeyDH, 3072},
		{"aes", 0, op.KeyAES, 256}, {"aes128", 0, op.KeyAES, 128}, {"hmac", 0, op.KeyHMAC, 512}, {"des", 0, op.KeyDES, 64},
		{"des3", 0, op.KeyDES3, 192}, {"3des", 0, op.KeyDES3, 192}, {"rc4", 0, op.KeyRC4, 128}, {"rc4-40", 0, op.KeyRC4, 40},
		{text: ""}, {text: "2048"}, {text: "rot13"}, {text: "rsa2048x"}, {text: "p255"}, {text: "p256384"},
		{text: "p256", flag: 384}, {text: "p384", flag: 256}, {text: "rsa2048", flag: 4096},
	} {
		if got, err := parseKeyType(c.text, c.flag); got.Type != c.want || got.Bits != c.wantBits || (err == nil) != (c.want != 0) {
			t.Errorf("--type %q --bits %d = %v, %v", c.text, c.flag, got, err)
		}
	}
	for _, want := range op.KeyTypes() {
		if got, err := parseKeyType(want.String(), 0); err != nil || got.Type != want || !want.Takes(got.Bits) {
			t.Errorf("--type %s = %v, %v", want, got, err)
		}
	}
}

func TestCSRConnectsOnce(t *testing.T) {
	t.Parallel()
	d := daemontest.New(t, daemontest.Options{})
	d.MustRun(t, "key", "generate", "www", "--type", "p256")
	d.MustRun(t, "key", "generate", "secret", "--type", "aes")
	socket := filepath.Join(filepath.Dir(d.Socket), "relay")
	relay, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	var connections atomic.Int32
	go func() {
		for near, err := relay.Accept(); err == nil; near, err = relay.Accept() {
			connections.Add(1)
			go func() {
				defer near.Close()
				if far, err := net.Dial("unix", d.Socket); err == nil {
					defer far.Close()
					go func() { _, _ = io.Copy(near, far) }()
					_, _ = io.Copy(far, near)
				}
			}()
		}
	}()
	if out := d.MustRun(t, "--socket", socket, "key", "csr", "www"); !strings.Contains(out, "CERTIFICATE REQUEST") || connections.Load() != 1 {
		t.Errorf("%d connections gave:\n%s", connections.Load(), out)
	}
	if r := d.Run("key", "csr", "secret"); r.Code != exitFailure || !strings.Contains(r.Stderr, "needs an RSA, ECDSA, Ed25519 or ML-DSA key") {
		t.Errorf("with a secret key: exit %d: %s", r.Code, r.Stderr)
	}
	relay.Close()
	if r := d.Run("--socket", socket, "key", "csr", "www"); r.Code != exitUsage {
		t.Errorf("with no daemon: exit %d: %s", r.Code, r.Stderr)
	}
}
