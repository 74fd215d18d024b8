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

// withFewRounds is Parse with no more work than a fuzzer can wait for.
func withFewRounds(data []byte, passphraseFile string) (File, error) {
	blocks, err := pemBlocks(data)
	if err == nil && blocks == nil {
		blocks, err = bareBlocks(data)
	}
	if err != nil {
		return File{}, err
	}
	return (&unlocker{path: passphraseFile, spent: maxFileRounds - 50_000}).file(blocks)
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
		{"pkcs8", "-topk8", "-v1", "PBE-SHA1-3DES", "-iter", "1", "-outform", "DER"},
		{"pkcs8", "-topk8", "-scrypt", "-scrypt_N", "4", "-outform", "DER"},
		{"pkcs12", "-export", "-nocerts", "-nomac", "-keypbe", "NONE"},
		{"pkcs12", "-export", "-nocerts", "-legacy", "-iter", "1"},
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
		if file, err := withFewRounds(bytes.Clone(data), passphrase); err == nil {
			if written, err := Marshal(file.Key); err == nil {
				parsesTo(t, "written", written, Options{}, file.Key)
			}
		}
		if pin, err := ParsePIN(data); err == nil && len(pin) == 0 {
			t.Error("an empty PIN")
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
		if public, ok := ParsePublic(data); ok && len(public.Private) > 0 {
			t.Errorf("a public key has private parts: %+v", public)
		}
		if secret, err := parseBareSecret(bytes.Clone(data), op.KeyAES); err == nil {
			again, err := parseBareSecret([]byte(hex.EncodeToString(secret.Key.Private[0])), op.KeyAES)
			if err != nil || !op.KeyAES.Takes(secret.Key.Bits) || !bytes.Equal(again.Key.Private[0], secret.Key.Private[0]) {
				t.Errorf("the secret %x reads again as %+v, %v", secret.Key.Private[0], again, err)
			}
		}
	})
}
