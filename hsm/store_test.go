package hsm

import (
	"bytes"
	"crypto"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

// pkcs11Tool changes a token as another program would.
func pkcs11Tool(t *testing.T, token *hsmtest.Token, args ...string) {
	t.Helper()
	tool(t, token, "pkcs11-tool", append([]string{"--module", token.Module, "--token-label", token.Label, "--login", "--pin", hsmtest.PIN}, args...)...)
}

func tool(t *testing.T, token *hsmtest.Token, name string, args ...string) {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), token.Env(), "GNUTLS_PIN="+hsmtest.PIN)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
}

func TestKeyStore(t *testing.T) {
	onRealTokens(t, func(t *testing.T, p *Provider) {
		aes, mac := bulkRequest(op.AES256GCM, 40), bulkRequest(op.HMACSHA256, 20)
		secret := func(r op.Request) op.Key {
			return op.Key{Type: r.Algorithm.Info().Secret, Bits: 8 * len(r.Secret), Private: [][]byte{r.Secret}}
		}
		var locators []string
		use := func(locator string, err error) provider.Key {
			t.Helper()
			ok(t, err)
			locators = append(locators, locator)
			return load(t, p, located(locator))
		}
		ok(t, sign(p, use(generateKey(p, "a b;c", provider.KeySpec{Type: op.KeyRSA, Bits: 1024}))))
		ok(t, sign(p, use(generateKey(p, "ec", provider.KeySpec{Type: op.KeyP521}))))
		ok(t, sign(p, use(importKey(p, "imported rsa", *material(rsaKey()).Material))))
		ok(t, sign(p, use(importKey(p, "imported ec", *material(ecKey(elliptic.P384())).Material))))
		for _, r := range []op.Request{aes, mac} {
			want, kind := expected(r), secret(r)
			imported := use(importKey(p, "imported "+r.Algorithm.String(), kind))
			made := use(generateKey(p, r.Algorithm.String(), provider.KeySpec{Type: kind.Type, Bits: 256}))
			r.Secret = nil
			if !bytes.Equal(output(t, p, imported, r), want.Output) || bytes.Equal(output(t, p, made, r), want.Output) {
				t.Errorf("%s used the wrong key", r.Algorithm)
			}
		}
		_, err := generateKey(p, "imported rsa", provider.KeySpec{Type: op.KeyP256})
		fails(t, err, op.ErrExists, `"imported rsa"`)
		_, err = importKey(p, "ec", secret(aes))
		fails(t, err, op.ErrExists)
		fails(t, p.DeleteKey(ctx, "pkcs11:"), op.ErrInvalid)
		for _, locator := range locators {
			ok(t, p.DeleteKey(ctx, locator))
			_, err := p.Load(ctx, located(locator))
			fails(t, err, op.ErrUnknownKey)
		}
		if restarts := p.State().Restarts; restarts != 0 {
			t.Errorf("%d restarts", restarts)
		}
	})
}

func TestLocatorComesBeforeItsKey(t *testing.T) {
	t.Parallel()
	web, spec := hsmtest.SoftHSM(t, "web"), provider.KeySpec{Type: op.KeyP256}
	p := newRig(t).up(settings(web))
	locator, rival := must(p.NewLocator(ctx, "www", spec.Type)), must(p.NewLocator(ctx, "www", spec.Type))
	fails(t, p.DeleteKey(ctx, locator), op.ErrUnknownKey)
	for _, wrong := range []string{web.URI("www"), strings.Replace(locator, "token=web", "token=other", 1), must(p.NewLocator(ctx, "www", op.KeyAES))} {
		fails(t, p.GenerateKey(ctx, wrong, spec, op.DefaultUses), op.ErrInvalid)
	}
	if n := must(web.StoredObjects()); n != 0 || locator == rival {
		t.Errorf("%d objects are on the token; the locators are %s and %s", n, locator, rival)
	}
	ok(t, p.GenerateKey(ctx, locator, spec, op.DefaultUses))
	fails(t, p.GenerateKey(ctx, rival, spec, op.DefaultUses), op.ErrExists)
	fails(t, p.DeleteKey(ctx, rival), op.ErrUnknownKey)
	ok(t, sign(p, load(t, p, located(locator))))
}

func TestGenerationNeedsNoOtherWorkerOrLogin(t *testing.T) {
	t.Parallel()
	r, c, p := onCard(t, nil)
	ok(t, sign(p, load(t, p, located(must(generateKey(p, "www", provider.KeySpec{Type: op.KeyP256}))))))
	if len(r.workers()) != 1 {
		t.Errorf("workers: %v", r.workers())
	}
	wantRecord(t, c, hsmtest.Logins, 1)
}

func TestBareECPoints(t *testing.T) {
	t.Parallel()
	_, c, p := onCard(t, switches{hsmtest.BareECPoints: 1})
	locator := must(generateKey(p, "www", provider.KeySpec{Type: op.KeyP256}))
	ok(t, sign(p, load(t, p, located(locator))))
	ok(t, p.DeleteKey(ctx, locator))
	if n := must(c.StoredObjects()); n != 0 {
		t.Errorf("%d objects were left on the token", n)
	}
}

func TestFindingKeys(t *testing.T) {
	t.Parallel()
	r, token, private := newRig(t), hsmtest.SoftHSM(t, "web"), ecKey(elliptic.P256())
	write := func(kind string, der []byte, args ...string) {
		path := filepath.Join(r.dir, kind)
		ok(t, os.WriteFile(path, der, 0o600))
		pkcs11Tool(t, token, append([]string{"--write-object", path, "--type", kind}, args...)...)
	}
	certify := func(key crypto.Signer) []byte {
		return must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key))
	}
	own, der := certify(private), must(x509.MarshalECPrivateKey(private))
	write("privkey", der, "--label", "twin", "--id", "00ab", "--usage-sign")
	write("cert", certify(ecKey(elliptic.P256())), "--id", "00ab") // left over from an earlier key
	write("cert", own, "--id", "00ab")
	write("privkey", der, "--label", "twin", "--id", "02", "--usage-sign")
	p := r.up(settings(token))

	key := load(t, p, located("pkcs11:id=%00%Ab"))
	if ok(t, sign(p, key)); !slices.EqualFunc(key.Facts().Certificates, [][]byte{own}, bytes.Equal) {
		t.Error("the key has another's certificate")
	}
	_, err := p.Load(ctx, located("pkcs11:object=twin"))
	fails(t, err, op.ErrInvalid, "id=%00%AB;object=twin", "id=%02;object=twin")
	fails(t, p.DeleteKey(ctx, "pkcs11:object=twin"), op.ErrInvalid)
	_, err = p.Load(ctx, located("pkcs11:object=twi"))
	fails(t, err, op.ErrUnknownKey, "object=twi ", "object=twin")
	_, err = p.Load(ctx, located("pkcs11:token=we;id=%02"))
	fails(t, err, op.ErrUnknownKey, "token=web")
	if alone := load(t, p, located("pkcs11:id=%02")); !alone.Facts().Public.SamePublic(key.Facts().Public) {
		t.Error("the public half of a key with no public object was not worked out")
	}
	ok(t, p.DeleteKey(ctx, "pkcs11:id=%00%AB"))
	if n := must(token.StoredObjects()); n != 2 {
		t.Errorf("%d objects are left; want the other key and the other certificate", n)
	}
}

func TestKeyAttributesAreHonoured(t *testing.T) {
	t.Parallel()
	r, token := newRig(t), hsmtest.SoftHSM(t, "web")
	generate := func(label string, args ...string) {
		pkcs11Tool(t, token, append([]string{"--keypairgen", "--key-type", "rsa:1024", "--label", label}, args...)...)
	}
	tool(t, token, "p11tool", "--provider", token.Module, "--login", "--generate-privkey", "rsa", "--bits", "1024",
		"--label", "signs", "--mark-sign", "pkcs11:token=web")
	generate("pss", "--usage-sign", "--allowed-mechanisms", "RSA-PKCS-PSS")
	generate("asks", "--usage-sign", "--always-auth")
	p := r.up(settings(token))

	signs := load(t, p, located(token.URI("signs")))
	ok(t, sign(p, signs))
	_, err := run(p, signs, op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Input: make([]byte, 128)})
	fails(t, err, op.ErrUnsupported, "CKA_DECRYPT")
	if forms := load(t, p, located(token.URI("pss"))).Facts().Forms; forms != provider.PSS {
		t.Errorf("forms are %b", forms)
	}
	asks := load(t, p, located(token.URI("asks")))
	crowd(t, 4, func() error { return sign(p, asks) })
}
