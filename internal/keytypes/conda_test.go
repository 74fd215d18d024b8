//go:build conda

package keytypes

import (
	"bytes"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc/client"
)

func TestCondaAgreesWithOpenSSL35(t *testing.T) {
	build, err := daemontest.Make("conda")
	if err != nil {
		t.Fatal(err)
	}
	// The worker of the provider ossl runs on that OpenSSL too, since Debian's has no ML-DSA.
	prefix := filepath.Join(build, "conda", "openssl35")
	s := newSite(t, fmt.Sprintf("env: [%q]", "LD_LIBRARY_PATH="+prefix+"/lib"))
	s.program = prefix + "/bin/openssl"
	for _, kind := range op.KeyTypes() {
		if !kind.Seeded() {
			continue
		}
		s.writeZeroLed("zero-led.key", kind)
		s.openssl("genpkey -algorithm %s -out theirs.key", kind)
		s.part(kind.String()+" of OpenSSL's", func(s site) { s.crossVerifies(s.place(kind.String(), "theirs.key", "cpu"), "theirs.key") })
		for _, provider := range []string{"cpu", "card", "ossl"} {
			name := fmt.Sprint(kind, "-", provider)
			s.part(name, func(s site) { s.crossVerifies(s.place(name, "zero-led.key", provider), "zero-led.key") })
		}
	}
	s.part("forms of a private key", site.readsEachForm)
	s.part("a proof on the card", func(s site) { s.mentions(s.run("verify --key ML-DSA-65-card"), "mldsa65", "hardware") })
}

// crossVerifies has each side verify the other's signatures. OpenSSL has the key in a file.
func (s site) crossVerifies(k *client.Key, file string) {
	a := k.Info().Key.Type.Algorithm()
	for _, size := range []int{0, 1, 65537, op.MaxMessage} {
		r := op.Request{Algorithm: a, Verb: op.Sign, Input: random(size), Extra: random(min(size, a.Info().MaxContext))}
		s.write("message", r.Input)
		s.write("ours", s.do(k, r))
		// pkeyutl takes no empty message.
		var options string
		if len(r.Extra) > 0 {
			options = fmt.Sprintf("-sigopt hexcontext-string:%x", r.Extra)
		}
		s.openssl("dgst -prverify %s %s -signature ours message", file, options)
		if a.Info().TakesMu {
			options += " -sigopt deterministic:1"
		}
		s.openssl("dgst -sign %s %s -out theirs message", file, options)
		if r.Size = op.Deterministic; !bytes.Equal(s.do(k, r), s.read("theirs")) {
			s.Errorf("the deterministic signatures of %d bytes differ", size)
		}
		r.Verb, r.Size, r.Tag = op.Verify, 0, s.read("theirs")
		s.do(k, r)
	}
	s.openssl("pkey -in %s -pubout -outform DER -out public", file)
	if !bytes.Equal(k.Info().SPKI, s.read("public")) {
		s.Error("the public keys differ")
	}
	s.write("request", []byte(s.run("key csr %s --dns www.example", k.Info().Name)))
	s.mentions(s.openssl("req -in request -verify -noout -text"), "verify OK", "DNS:www.example")
	s.openssl("req -x509 -key %s -subj /CN=www -out certificate", file)
	s.run("key set %s --certificate certificate", k.Info().Name)
}

func (s site) readsEachForm() {
	s.openssl("genpkey -algorithm ML-DSA-65 -out whole.key")
	s.openssl("pkey -in whole.key -pubout -outform DER -out public")
	s.write("passphrase", []byte("protects nothing\n"))
	for form, hasSeed := range map[string]bool{"seed-priv": true, "seed-only": true, "bare-seed": true, "priv-only": false, "bare-priv": false, "oqskeypair": false} {
		s.openssl("pkey -in whole.key -provparam ml-dsa.output_formats=%s -aes-128-cbc -passout file:passphrase -out %[1]s", form)
		if !hasSeed {
			s.fails("openssl pkey -provparam ml-dsa.output_formats=seed-only", "key import %s %[1]s --passphrase-file passphrase", form)
			continue
		}
		if s.run("key import %s %[1]s --passphrase-file passphrase", form); !bytes.Equal(s.open(form).Info().SPKI, s.read("public")) {
			s.Errorf("%s gives another key", form)
		}
	}
}
