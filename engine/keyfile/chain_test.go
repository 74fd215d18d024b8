package keyfile

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// issue makes NAME.key and NAME.crt, and returns the certificate. Options override the usual ones.
func issue(t *testing.T, name, issuer, options string) []byte {
	t.Helper()
	if issuer != "" {
		options += " -CA " + issuer + ".crt -CAkey " + issuer + ".key"
	}
	text := openssl(t, "req -x509 -newkey ec -pkeyopt group:P-256 -noenc -subj /CN="+name+" -keyout "+name+".key "+options)
	block, _ := pem.Decode(content(t, save(t, name+".crt", text)))
	return block.Bytes
}

func TestChainsComeInOrderFromEveryKindOfFile(t *testing.T) {
	s := newSite(t)
	issue(t, "other", "middle", "-set_serial -5")
	const pkcs7 = "openssl crl2pkcs7 -nocrl -certfile issuers.crt -certfile www.crt"
	for _, command := range []string{
		"cat chain.crt", "cat root.crt other.crt www.key middle.crt www.crt middle.crt", pkcs7, pkcs7 + " -outform der",
		pkcs7 + " | sed s/PKCS7/CERTIFICATE/", "base64 chain.crt", "iconv -t UTF-16 chain.crt", "iconv -t UTF-16LE chain.crt",
		"openssl x509 -in www.crt -addtrust serverAuth; cat issuers.crt",
		"for c in middle www root; do openssl x509 -in $c.crt -outform der; done",
		"openssl cms -sign -stream -signer www.crt -inkey www.key -certfile issuers.crt -in pass -outform der",
	} {
		shell(t, "("+command+") > given")
		all, err := ReadCertificates("given", Options{})
		if own, _ := all.For(s.key); err != nil || !reflect.DeepEqual(own, s.chain) {
			t.Errorf("%s: got %d of %d certificates, %v", command, len(own), len(all), err)
		}
	}
	shell(t, "cat root.crt www.key other.crt www.crt middle.crt > combined; cat www.key other.crt > mixed")
	s.isIn(t, "a combined file", content(t, "combined"))
	if f, err := Load("mixed", Options{}); err != nil || !errors.Is(f.Flaw, ErrOtherKey) || f.Certificates != nil {
		t.Errorf("with another key's certificate: %v, %v", f.Flaw, err)
	}
	if _, err := ReadCertificates("www.key", Options{}); err == nil || !strings.Contains(err.Error(), "www.key: no certificate") {
		t.Error(err)
	}
}

func TestCertificatesThatOnlyOpenSSLReads(t *testing.T) {
	s := newSite(t)
	var forms Certificates
	for _, form := range []string{"-conv_form compressed", "-conv_form hybrid", "-param_enc explicit"} {
		forms = append(forms, openssl(t, "req -x509 -set_serial -5 -subj /CN=www -outform der -key "+save(t, "odd", openssl(t, "ec -in www.key "+form))))
	}
	inner := first(s.chain[0]).content
	forms = append(forms,
		slices.Concat([]byte{tagSequence, 0x80}, inner, []byte{0, 0}),
		slices.Concat([]byte{tagSequence, 0x84, 0, 0, byte(len(inner) >> 8), byte(len(inner))}, inner, make([]byte, 9)))
	for i, form := range forms {
		openssl(t, "x509 -noout -pubkey -inform der -in "+save(t, "form", form))
		if own, err := (Certificates{form}).For(s.key); err != nil || i >= 3 && !bytes.Equal(own[0], s.chain[0]) {
			t.Errorf("form %d: %v", i, err)
		}
	}
}

func TestTheRightIssuerAmongNamesakes(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, options := range []string{"", "-addext authorityKeyIdentifier=none"} {
		old := issue(t, "ca", "", "")
		current := issue(t, "ca", "", "")
		leaf := issue(t, "www", "ca", options)
		key := mustParse(t, content(t, "www.key"), Options{})
		if own, _ := (Certificates{old, leaf, current}).For(key); !reflect.DeepEqual(own, Certificates{leaf, current}) {
			t.Errorf("%q: got %d certificates, or the wrong issuer", options, len(own))
		}
	}
	// The same authority, with its name in other letters.
	renamed := openssl(t, "req -x509 -key ca.key -subj /CN=CA -outform der")
	leaf := issue(t, "www", "ca", "")
	if own, _ := (Certificates{renamed, leaf}).For(mustParse(t, content(t, "www.key"), Options{})); len(own) != 2 {
		t.Errorf("got %d certificates", len(own))
	}
}

func TestTheValidCertificateIsPreferredAsTimePasses(t *testing.T) {
	key := mustParse(t, openssl(t, newP256), Options{})
	private, _ := key.PrivateKey()
	day := func(n int) time.Time { return time.Now().AddDate(0, 0, n) }
	valid := func(from, until int) []byte {
		c := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "www"}, NotBefore: day(from), NotAfter: day(until)}
		der, err := x509.CreateCertificate(rand.Reader, c, c, private.(crypto.Signer).Public(), private)
		if err != nil {
			t.Fatal(err)
		}
		return der
	}
	expired, current, next, last := valid(-90, -1), valid(-5, 30), valid(29, 400), valid(500, 20_000)
	own, _ := Certificates{last, expired, next, current}.For(key)
	if !reflect.DeepEqual(own, Certificates{current, next, last, expired}) {
		t.Error("the certificates are not in order of preference")
	}
	for n, want := range map[int][]byte{0: current, 31: next, 450: last, 30_000: last} {
		if got := own.Chains(key).At(day(n)); !reflect.DeepEqual(got, Certificates{want}) {
			t.Errorf("day %d: the wrong certificate", n)
		}
	}
}
