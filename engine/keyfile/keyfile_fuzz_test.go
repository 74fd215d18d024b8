package keyfile

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

// slow reports whether data asks for more rounds of PBKDF2 than a fuzzer can wait for.
func slow(data []byte) bool {
	blocks, _ := pemBlocks(data)
	for _, b := range append(blocks, &pem.Block{Bytes: data}) {
		info, _ := decode[encryptedKeyInfo](b.Bytes)
		scheme, _ := decode[pbes2Parameters](info.Algorithm.Parameters.FullBytes)
		if kdf, _ := decode[pbkdf2Parameters](scheme.Derivation.Parameters.FullBytes); kdf.Iterations > 10_000 {
			return true
		}
	}
	return false
}

// FuzzOtherFiles reads each input as an encrypted key, a certificate, a public key and a bare secret.
func FuzzOtherFiles(f *testing.F) {
	must := func(data []byte, err error) []byte {
		if err != nil {
			f.Fatal(err)
		}
		return data
	}
	passphrase := filepath.Join(f.TempDir(), "passphrase")
	must(nil, os.WriteFile(passphrase, []byte("secret\n"), 0o600))
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(nil, err)
	for _, args := range [][]string{
		{"pkcs8", "-topk8", "-v2", "aes-128-cbc", "-iter", "1", "-outform", "DER"},
		{"pkcs8", "-topk8", "-v2", "des3", "-iter", "1"},
		{"ec", "-aes128"},
	} {
		cmd := exec.Command("openssl", append(args, "-passout", "file:"+passphrase)...)
		cmd.Stdin = bytes.NewReader(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}))
		f.Add(must(cmd.Output()))
	}
	template, spki := &x509.Certificate{SerialNumber: big.NewInt(1)}, must(x509.MarshalPKIXPublicKey(key.Public()))
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	for _, seed := range [][]byte{
		der, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), spki, MarshalReference("www", spki),
		[]byte("0011223344556677 8899aabbccddeeff\r\n"),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if !slow(data) {
			if key, err := Parse(bytes.Clone(data), Options{PassphraseFile: passphrase}); err == nil {
				if written, err := Marshal(key); err == nil {
					parsesTo(t, "written", written, Options{}, key)
				}
			}
		}
		if all, err := ParseCertificates(bytes.Clone(data), Options{}); err == nil {
			leaf := all[0]
			if again, err := ParseCertificates(bytes.Clone(leaf), Options{}); err != nil || !bytes.Equal(again[0], leaf) {
				t.Errorf("the leaf %x reads again as %x, %v", leaf, again, err)
			}
			if public, ok := CertifiedKey(leaf); ok {
				_ = all.Chains(public)
			}
			if Certifies(leaf, op.Key{Type: op.KeyAES}) {
				t.Error("a certificate is for a secret key")
			}
		}
		if public, ok := parsePublic(data); ok && len(public.Private) > 0 {
			t.Errorf("a public key has private parts: %+v", public)
		}
		if secret, err := parseBareSecret(bytes.Clone(data), op.KeyAES); err == nil {
			again, err := parseBareSecret([]byte(hex.EncodeToString(secret.Private[0])), op.KeyAES)
			if err != nil || !op.KeyAES.Takes(secret.Bits) || !bytes.Equal(again.Private[0], secret.Private[0]) {
				t.Errorf("the secret %x reads again as %+v, %v", secret.Private[0], again, err)
			}
		}
	})
}
