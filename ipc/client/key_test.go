package client_test

import (
	"bytes"
	"crypto"
	"crypto/dsa" //nolint:staticcheck // DSA is offered under `legacy: true`
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc/client"
)

var digest = sha256.Sum256([]byte("hello"))

func signs(t *testing.T, key *client.Key) {
	t.Helper()
	signature, err := key.Sign(nil, digest[:], crypto.SHA256)
	if err == nil {
		err = rsa.VerifyPKCS1v15(&rsaKey.PublicKey, crypto.SHA256, digest[:], signature)
	}
	if err != nil {
		t.Error(err)
	}
}

func TestSigner(t *testing.T) {
	d, c := start(t)
	for _, key := range []*client.Key{must(c.OpenKey(t.Context(), "www")), must(c.LoadPrivateKey(t.Context(), rsaKey))} {
		signs(t, key)
		for salt, length := range map[int]int{rsa.PSSSaltLengthAuto: 222, rsa.PSSSaltLengthEqualsHash: 32, 7: 7} {
			signature := must(key.Sign(nil, digest[:], &rsa.PSSOptions{Hash: crypto.SHA256, SaltLength: salt}))
			check(t, rsa.VerifyPSS(key.Public().(*rsa.PublicKey), crypto.SHA256, digest[:], signature, &rsa.PSSOptions{SaltLength: length}))
		}
		wantError(t, second(key.Sign(nil, digest[:5], crypto.SHA256)), op.ErrInvalid)
		key.Close()
		wantError(t, second(key.Sign(nil, digest[:], crypto.SHA256)), client.ErrClosed)
	}
	wantTally(t, d, "cpu", "rsaprivate", 8)

	ec := must(c.OpenKey(t.Context(), "ec"))
	for range 20 { // half of all P-521 values have a leading zero
		if !ecdsa.VerifyASN1(&ecKey.PublicKey, digest[:], must(ec.Sign(nil, digest[:], nil))) {
			t.Fatal("bad ECDSA signature")
		}
	}
	wantError(t, second(c.OpenKey(t.Context(), "nope")), op.ErrUnknownKey)
	wantError(t, second(dial(t, d, client.Options{}).Do(t.Context(), ec, op.Request{})), op.ErrInvalid)
	if keys := must(c.Keys(t.Context())); len(keys) != 2 {
		t.Errorf("listed %v", keys)
	}
}

//nolint:staticcheck // v1.5 encryption is what TLS 1.2 clients send
func TestDecrypter(t *testing.T) {
	_, c := start(t)
	key := must(c.OpenKey(t.Context(), "www")).Decrypter()
	message := bytes.Repeat([]byte{3}, 48)
	oaep := must(rsa.EncryptOAEP(sha256.New(), rand.Reader, &rsaKey.PublicKey, message, []byte("label")))
	if got := must(key.Decrypt(nil, oaep, &rsa.OAEPOptions{Hash: crypto.SHA256, Label: []byte("label")})); !bytes.Equal(got, message) {
		t.Errorf("OAEP gave %x", got)
	}
	wantError(t, second(key.Decrypt(nil, oaep, &rsa.OAEPOptions{Hash: crypto.SHA256})), op.ErrDecrypt)

	for _, size := range []int{16, 48} {
		good := must(rsa.EncryptPKCS1v15(rand.Reader, &rsaKey.PublicKey, message[:size]))
		session := &rsa.PKCS1v15DecryptOptions{SessionKeyLen: size}
		for _, options := range []crypto.DecrypterOpts{nil, session} {
			if got := must(key.Decrypt(nil, good, options)); !bytes.Equal(got, message[:size]) {
				t.Errorf("%v gave %x", options, got)
			}
		}
		if got := must(key.Decrypt(nil, oaep, session)); len(got) != size || bytes.Equal(got, message[:size]) {
			t.Errorf("bad padding gave %x", got)
		}
	}
}

func TestHTTPServer(t *testing.T) {
	d, c := start(t)
	for name, configs := range map[string][]*tls.Config{
		"www": {{}, {MaxVersion: tls.VersionTLS12}, {MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_RSA_WITH_AES_128_GCM_SHA256}}},
		"ec":  {{}, {MaxVersion: tls.VersionTLS12}},
	} {
		key := must(c.OpenKey(t.Context(), name))
		template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
		der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
		roots := x509.NewCertPool()
		roots.AddCert(must(x509.ParseCertificate(der)))
		for _, config := range configs {
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { must(io.WriteString(w, name)) }))
			server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, CipherSuites: config.CipherSuites}
			if config.CipherSuites != nil {
				server.TLS.Certificates[0].PrivateKey = key.Decrypter()
			}
			server.StartTLS()
			config.RootCAs = roots
			response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: config}}).Get(server.URL)
			check(t, err)
			if body := string(must(io.ReadAll(response.Body))); body != name {
				t.Errorf("got %q, want %q", body, name)
			}
			response.Body.Close()
			server.Close()
		}
	}
	wantTally(t, d, "cpu", "rsaprivate", 1+3)
	wantTally(t, d, "cpu", "ecdsasign", 1+2)
}

func TestManyGoroutines(t *testing.T) {
	d, c := start(t)
	key := must(c.OpenKey(t.Context(), "www"))
	var callers sync.WaitGroup
	for i := range 200 {
		callers.Go(func() {
			own := sha256.Sum256([]byte{byte(i)})
			if err := rsa.VerifyPKCS1v15(&rsaKey.PublicKey, crypto.SHA256, own[:], must(key.Sign(nil, own[:], crypto.SHA256))); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	wantTally(t, d, "cpu", "rsaprivate", 200)
}

func TestForgottenKeysAreReleased(t *testing.T) {
	d := daemontest.New(t, daemontest.Options{Config: "limits: {keys_per_user: 1}"})
	c := dial(t, d, client.Options{})
	first := must(c.LoadPrivateKey(t.Context(), rsaKey))
	wantError(t, second(c.LoadPrivateKey(t.Context(), ecKey)), op.ErrOverloaded)
	runtime.KeepAlive(first)
	check(t, d.Await(t.Context(), func() bool {
		runtime.GC()
		return second(c.LoadPrivateKey(t.Context(), ecKey)) == nil
	}))
}

func TestDSAAndDH(t *testing.T) {
	d := withTokens(t)
	c := dial(t, d, client.Options{Provider: "softhsm"})
	private := new(dsa.PrivateKey)
	check(t, dsa.GenerateParameters(&private.Parameters, rand.Reader, dsa.L1024N160))
	check(t, dsa.GenerateKey(private, rand.Reader))
	var signature struct{ R, S *big.Int }
	must(asn1.Unmarshal(must(must(c.LoadPrivateKey(t.Context(), private)).Sign(nil, digest[:20], crypto.SHA1)), &signature))
	if !dsa.Verify(&private.PublicKey, digest[:20], signature.R, signature.S) {
		t.Error("bad DSA signature")
	}

	dh := must(c.LoadKey(t.Context(), op.Key{Type: op.KeyDH, Public: [][]byte{private.P.Bytes(), private.G.Bytes()}, Private: [][]byte{private.X.Bytes()}}))
	theirs := big.NewInt(0x1234567)
	result := must(c.Do(t.Context(), dh, op.Request{Algorithm: op.DH, Verb: op.Derive, Input: new(big.Int).Exp(private.G, theirs, private.P).Bytes()}))
	if want := new(big.Int).Exp(private.Y, theirs, private.P).FillBytes(make([]byte, 128)); !bytes.Equal(result.Output, want) {
		t.Errorf("derived %x, want %x", result.Output, want)
	}

	// The pin holds on the next connection too.
	check(t, d.Restart(t.Context()))
	signs(t, must(c.LoadPrivateKey(t.Context(), rsaKey)))
	wantTally(t, d, "softhsm", "rsaprivate", 1)
	if _, err := client.Dial(t.Context(), client.Options{Socket: d.Socket, Provider: "nope"}); err == nil {
		t.Error("pinned to a provider that does not exist")
	}
}
