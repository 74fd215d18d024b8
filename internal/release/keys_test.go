package release

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc/client"
)

var (
	message = []byte("two blocks of text, to the byte.")
	digest  = sha256.Sum256(message)
)

type listedKey struct {
	Name, Type, Location, Fingerprint, Problem string
	Bits                                       int
	Uses                                       []string
	Managed                                    bool
}

// keyFacts lists the site's keys, and tries on each all that its type can do.
func (s site) keyFacts(t *testing.T) facts {
	f, c := facts{}, dial(t, s.Daemon)
	for _, k := range decode[[]listedKey](t, s.Run("key", "list", "--json")) {
		if k.Problem != "" {
			t.Errorf("%s: %s", k.Name, k.Problem)
			continue
		}
		f.add("%s: %s, %d bits, uses %v, managed %t", k.Name, k.Type, k.Bits, k.Uses, k.Managed)
		f.add("%s: at %s", k.Name, strings.ReplaceAll(k.Location, s.Dir+"/", ""))
		key, err := c.OpenKey(t.Context(), k.Name)
		check(t, err)
		if info := key.Info(); len(info.SPKI) > 0 {
			f.add("%s: fingerprint %s, id %x", k.Name, k.Fingerprint, info.ID)
		}
		if certificate := key.Info().Certificate; len(certificate) > 0 {
			f.add("%s: certificate %s", k.Name, outcome(certificate, nil))
		}
		for what, result := range exercise(t, c, key) {
			f.add("%s: %s %s", k.Name, what, result)
		}
	}
	return f
}

// outcome is short, and the same whenever the result is.
func outcome(result []byte, err error) string {
	if err != nil {
		return fmt.Sprintf("fails with code %d", op.CodeOf(err))
	}
	return fmt.Sprintf("is %d bytes with SHA-256 %.12x", len(result), sha256.Sum256(result))
}

// verdict is the outcome of an operation whose result is random.
func verdict(right bool, err error) string {
	if err != nil {
		return outcome(nil, err)
	}
	return fmt.Sprint("is right: ", right)
}

func exercise(t *testing.T, c *client.Client, key *client.Key) map[string]string {
	do := func(r op.Request) ([]byte, error) {
		result, err := c.Do(t.Context(), key, r)
		return result.Output, err
	}
	encrypt := func(a op.Algorithm, iv int) map[string]string {
		return map[string]string{
			"encryption": outcome(do(op.Request{Algorithm: a, Verb: op.Encrypt, IV: digest[:iv], Input: message})),
			"decryption": outcome(do(op.Request{Algorithm: a, Verb: op.Decrypt, IV: digest[:iv], Input: message})),
		}
	}
	switch k := key.Info().Key; k.Type {
	case op.KeyRSA:
		return exerciseRSA(t, key, do)
	case op.KeyP256, op.KeyP384, op.KeyP521:
		signature, err := key.Sign(nil, digest[:], crypto.SHA256)
		return map[string]string{"signature": verdict(ecdsa.VerifyASN1(key.Public().(*ecdsa.PublicKey), digest[:], signature), err)}
	case op.KeyDSA:
		signature, err := do(op.Request{Algorithm: op.DSA, Verb: op.Sign, Input: digest[:]})
		_, wrong := do(op.Request{Algorithm: op.DSA, Verb: op.Verify, Input: digest[:], Tag: signature})
		return map[string]string{"signature": verdict(wrong == nil, err)}
	case op.KeyDH:
		return map[string]string{"public value": outcome(do(op.Request{Algorithm: op.DH, Verb: op.Derive, Input: k.Public[1]}))}
	case op.KeyAES:
		a, _ := op.ParseAlgorithm(fmt.Sprintf("AES-%d-CBC", k.Bits))
		return encrypt(a, 16)
	case op.KeyDES:
		return encrypt(op.DESCBC, 8)
	case op.KeyDES3:
		return encrypt(op.DESEDE3CBC, 8)
	case op.KeyRC4:
		return encrypt(op.RC4, 0)
	case op.KeyHMAC:
		return map[string]string{"HMAC": outcome(do(op.Request{Algorithm: op.HMACSHA256, Verb: op.Digest, Input: message}))}
	}
	t.Fatalf("%s has a type that the release did not", key.Info().Name)
	return nil
}

func exerciseRSA(t *testing.T, key *client.Key, do func(op.Request) ([]byte, error)) map[string]string {
	public := key.Public().(*rsa.PublicKey)
	pss := &rsa.PSSOptions{Hash: crypto.SHA256, SaltLength: rsa.PSSSaltLengthEqualsHash}
	signature, signErr := key.Sign(nil, digest[:], pss)
	// SHA-1 is the only hash that SoftHSM's own OAEP takes.
	sealed, err := rsa.EncryptOAEP(crypto.SHA1.New(), rand.Reader, public, message, nil)
	check(t, err)
	// As a ciphertext this has bad padding, so it draws the substitute message.
	block := bytes.Repeat([]byte{0x17}, public.Size())
	decrypt := func(padding op.Padding, extra ...byte) string {
		return outcome(do(op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Padding: padding, Input: block, Extra: extra}))
	}
	return map[string]string{
		"v1.5 signature": outcome(key.Sign(nil, digest[:], crypto.SHA256)),
		"PSS signature":  verdict(rsa.VerifyPSS(public, crypto.SHA256, digest[:], signature, pss) == nil, signErr),
		"OAEP plaintext": outcome(do(op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Padding: op.PadOAEP, Hash: crypto.SHA1, Input: sealed})),
		"substitute":     decrypt(op.PadPKCS1),
		"TLS substitute": decrypt(op.PadTLS, 3, 3),
		"raw result":     decrypt(op.PadNone),
	}
}

// accessFacts says which keys some of Debian's standard users are shown. It needs root.
func (s site) accessFacts(t *testing.T) facts {
	// The checkout may be closed to other users.
	binary := filepath.Join(s.Dir, "p11accel")
	output(t, exec.Command("install", "-m", "0755", s.Binary, binary))
	f := facts{}
	for _, user := range []string{"daemon", "nobody", "www-data"} {
		cmd := s.Command("key", "list", "--json")
		cmd.Path = binary
		check(t, daemontest.AsUser(cmd, user))
		var names []string
		for _, k := range decode[[]listedKey](t, daemontest.Run(cmd)) {
			names = append(names, k.Name)
		}
		// One line for all of them, since one key more is a failure too.
		f.add("%s: %s", user, strings.Join(names, " "))
	}
	return f
}
