package pad

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

type testKey struct {
	*rsa.PrivateKey
	bits int
}

// eachKey covers a whole number of bytes, one bit more and one bit fewer.
func eachKey(test func(testKey)) {
	for _, bits := range []int{1088, 1089, 1087} {
		test(testKey{must(rsa.GenerateKey(rand.Reader, bits)), bits})
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (k testKey) block() []byte { return bytes.Repeat([]byte{0x55}, k.Size()) }

func (k testKey) raise(in []byte, exponent *big.Int) []byte {
	n := new(big.Int).SetBytes(in)
	return n.Exp(n, exponent, k.N).FillBytes(k.block())
}

func (k testKey) private(in []byte) []byte { return k.raise(in, k.D) }
func (k testKey) public(in []byte) []byte  { return k.raise(in, big.NewInt(int64(k.E))) }

func (k testKey) pkeyutl(t *testing.T, verb string, in []byte, options ...string) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "key.pem")
	block := &pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(k.PrivateKey)}
	if err := os.WriteFile(path, pem.EncodeToMemory(block), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "openssl", "pkeyutl", verb, "-inkey", path)
	for _, o := range options {
		cmd.Args = append(cmd.Args, "-pkeyopt", o)
	}
	cmd.Stdin, cmd.Stderr = bytes.NewReader(in), t.Output()
	return must(cmd.Output())
}

func random(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

func wantCode(t *testing.T, err error, code op.Code) {
	t.Helper()
	if !errors.Is(err, code) {
		t.Errorf("got %v, want %v", err, code)
	}
}

func TestSignatureMatchesGo(t *testing.T) {
	eachKey(func(k testKey) {
		for _, h := range append(hashes[:], crypto.MD5SHA1) {
			digest, em := random(h.Size()), k.block()
			content := must(DigestInfo(h, digest))
			if err := EncodeSignature(em, content); err != nil {
				t.Fatal(err)
			}
			if want := k.public(must(rsa.SignPKCS1v15(nil, k.PrivateKey, h, digest))); !bytes.Equal(em, want) {
				t.Errorf("%v: got %x, want %x", h, em, want)
			}
			if got, ok := ParseSignature(em); !ok || !bytes.Equal(got, content) {
				t.Errorf("%v: parsed %x, %v", h, got, ok)
			}
		}
	})
}

func TestParseSignatureRefuses(t *testing.T) {
	filler := strings.Repeat("\xff", 8)
	for _, em := range []string{
		"", "\x00\x01" + filler[1:] + "\x00ab", "\x00\x02" + filler + "\x00a", "\x01\x01" + filler + "\x00a",
		"\x00\x01" + filler + "\xff\xff", "\x00\x01" + filler + "\xfe\x00a",
	} {
		if _, ok := ParseSignature([]byte(em)); ok {
			t.Errorf("accepted %x", em)
		}
	}
}

func TestPSSMatchesGo(t *testing.T) {
	eachKey(func(k testKey) {
		for _, h := range hashes {
			for salt, goSalt := range map[int]int{h.Size(): h.Size(), 1: 1, op.SaltAuto: rsa.PSSSaltLengthAuto} {
				p, options := PSS{Hash: h, Salt: salt}, &rsa.PSSOptions{SaltLength: goSalt}
				digest, em := random(h.Size()), k.block()
				if err := p.Encode(em, k.bits, digest); err != nil {
					t.Fatal(err)
				}
				if err := rsa.VerifyPSS(&k.PublicKey, h, digest, k.private(em), options); err != nil {
					t.Errorf("%d bits, %+v: %v", k.bits, p, err)
				}
				em = k.public(must(rsa.SignPSS(rand.Reader, k.PrivateKey, h, digest, options)))
				if !p.Verify(em, k.bits, digest) || !(PSS{Hash: h, Salt: op.SaltAuto}).Verify(em, k.bits, digest) {
					t.Errorf("%d bits, %+v: refused Go's signature", k.bits, p)
				}
				if (PSS{Hash: h, Salt: 2}).Verify(em, k.bits, digest) {
					t.Errorf("%d bits, %+v: the salt's length is ignored", k.bits, p)
				}
			}
		}
	})
}

func TestPSSNoticesEveryBit(t *testing.T) {
	for _, bits := range []int{1023, 1024, 1025} {
		p, digest, em := PSS{Hash: crypto.SHA256, Salt: op.SaltAuto}, random(32), make([]byte, (bits+7)/8)
		if err := p.Encode(em, bits, digest); err != nil {
			t.Fatal(err)
		}
		for bit := range 8 * len(em) {
			em[bit/8] ^= 1 << (bit % 8)
			if p.Verify(em, bits, digest) {
				t.Fatalf("%d bits: bit %d is ignored", bits, bit)
			}
			em[bit/8] ^= 1 << (bit % 8)
		}
	}
}

func TestParsePSS(t *testing.T) {
	for _, bits := range []int{2047, 2048, 2049} {
		em := make([]byte, (bits+7)/8)
		for _, h := range hashes {
			for _, mgf := range []crypto.Hash{h, crypto.SHA1} {
				digest := random(h.Size())
				longest := must(PSS{Hash: h, Salt: op.SaltAuto}.Resolve(bits, digest)).Salt
				for salt, want := range map[int]bool{0: true, h.Size(): true, longest - 8: true, longest - 7: false, longest: false} {
					if err := (PSS{h, mgf, salt}).Encode(em, bits, digest); err != nil {
						t.Fatal(err)
					}
					if saltSize, hashSize, ok := ParsePSS(em, bits); ok != want || ok && (saltSize != salt || hashSize != h.Size()) {
						t.Errorf("%d bits, %v, %v, salt %d: want %v", bits, h, mgf, salt, want)
					}
				}
			}
		}
		em = random(len(em))
		em[0], em[1], em[len(em)-1] = 0, 0, pssTrailer
		if _, _, ok := ParsePSS(em, bits); ok {
			t.Errorf("accepted noise: %x", em)
		}
	}
}

func TestOAEPMatchesGo(t *testing.T) {
	eachKey(func(k testKey) {
		for _, h := range hashes {
			for _, length := range []int{0, 1, k.Size() - 2*h.Size() - 2} {
				o, message, em := OAEP{Hash: h, Label: random(length % 7)}, random(length), k.block()
				if err := o.Encode(em, message); err != nil {
					t.Fatal(err)
				}
				if got := must(rsa.DecryptOAEP(h.New(), nil, k.PrivateKey, k.public(em), o.Label)); !bytes.Equal(got, message) {
					t.Errorf("%v: Go read %x, want %x", h, got, message)
				}
				em = k.private(must(rsa.EncryptOAEP(h.New(), rand.Reader, &k.PublicKey, message, o.Label)))
				_, err := OAEP{Hash: h, Label: []byte("another")}.Decode(slices.Clone(em))
				wantCode(t, err, op.ErrDecrypt)
				if got := must(o.Decode(em)); !bytes.Equal(got, message) {
					t.Errorf("%v: read %x, want %x", h, got, message)
				}
			}
		}
	})
}

func TestOAEPHasOneError(t *testing.T) {
	var room [maxDigest]byte
	label := sum(crypto.SHA1, &room, nil)
	for _, c := range []struct {
		first byte
		rest  string
	}{{1, "\x00\x01ab"}, {0, "\x00\x00\x00\x00"}, {0, "\x00\x02\x01b"}} {
		em := slices.Concat([]byte{c.first}, random(20), label, []byte(c.rest))
		applyMask(em[21:], crypto.SHA1, em[1:21])
		applyMask(em[1:21], crypto.SHA1, em[21:])
		if _, err := (OAEP{Hash: crypto.SHA1}).Decode(em); !errors.Is(err, errOAEP) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestMatchesOpenSSL(t *testing.T) {
	eachKey(func(k testKey) {
		digest := random(32)
		em := k.public(k.pkeyutl(t, "-sign", digest, "digest:sha256", "rsa_padding_mode:pss", "rsa_mgf1_md:sha1", "rsa_pss_saltlen:0"))
		if !(PSS{crypto.SHA256, crypto.SHA1, 0}).Verify(em, k.bits, digest) {
			t.Error("refused PSS with two hashes and no salt")
		}
		content, _ := ParseSignature(k.public(k.pkeyutl(t, "-sign", digest[:20], "digest:ripemd160")))
		if got := must(DigestInfo(crypto.RIPEMD160, digest[:20])); !bytes.Equal(got, content) {
			t.Errorf("RIPEMD-160: got %x, want %x", got, content)
		}
		em = k.private(k.pkeyutl(t, "-encrypt", digest, "rsa_padding_mode:oaep", "rsa_oaep_md:sha256", "rsa_mgf1_md:sha1", "rsa_oaep_label:6162"))
		if got := must(OAEP{crypto.SHA256, crypto.SHA1, []byte("ab")}.Decode(em)); !bytes.Equal(got, digest) {
			t.Errorf("OAEP: got %x, want %x", got, digest)
		}
		if err := EncodeEncryption(em, digest); err != nil {
			t.Fatal(err)
		}
		if got := k.pkeyutl(t, "-decrypt", k.public(em)); !bytes.Equal(got, digest) {
			t.Errorf("v1.5: got %x, want %x", got, digest)
		}
	})
}

// damaged returns each way to spoil a type 2 block with a 48-byte message.
func damaged(em []byte) map[string][]byte {
	with := func(i int, b byte) []byte {
		out := slices.Clone(em)
		out[i] = b
		return out
	}
	return map[string][]byte{
		"first byte": with(0, 1), "type": with(1, 1), "short filler": with(9, 0), "no separator": with(len(em)-49, 1),
	}
}

func TestImplicitRejection(t *testing.T) {
	secret, em, ciphertext := &[32]byte{1}, make([]byte, 128), append([]byte{0}, random(127)...)
	for _, length := range []int{0, 1, 117, 48} {
		message := bytes.Repeat([]byte{3}, length)
		if err := EncodeEncryption(em, message); err != nil {
			t.Fatal(err)
		}
		if got := DecodeImplicit(em, ciphertext, secret); !bytes.Equal(got, message) {
			t.Errorf("got %x, want %x", got, message)
		}
	}
	substitute := DecodeImplicit(make([]byte, 128), ciphertext, secret)
	for name, bad := range damaged(em) {
		if got := DecodeImplicit(bad, ciphertext[1:], secret); !bytes.Equal(got, substitute) {
			t.Errorf("%s: got %x, want %x", name, got, substitute)
		}
	}
	lengths := map[int]bool{}
	for i := range 2000 {
		lengths[len(DecodeImplicit(make([]byte, 128), []byte{byte(i)}, &[32]byte{byte(i >> 8)}))] = true
	}
	if len(lengths) != 118 || !lengths[0] || !lengths[117] {
		t.Errorf("substitutes have %d lengths, want each from 0 to 117", len(lengths))
	}
}

func TestDecodeTLS(t *testing.T) {
	secret, em, ciphertext := &[32]byte{1}, make([]byte, 128), random(128)
	premaster := bytes.Repeat([]byte{3}, 48)
	if err := EncodeEncryption(em, premaster); err != nil {
		t.Fatal(err)
	}
	for versions, good := range map[string]bool{"": true, "\x03\x03": true, "\x03\x01\x03\x03": true, "\x03\x01": false, "\x03\x01\x02\x03": false} {
		if got := DecodeTLS(em, ciphertext, secret, []byte(versions)); len(got) != 48 || bytes.Equal(got, premaster) != good {
			t.Errorf("versions %x: got %x", versions, got)
		}
	}
	zeros := make([]byte, 128)
	substitute := DecodeTLS(zeros, ciphertext, secret, nil)
	bad := damaged(em)
	bad["49 bytes"] = slices.Concat(em[:78], []byte{0, 3}, premaster)
	for name, em := range bad {
		if got := DecodeTLS(em, ciphertext, secret, nil); !bytes.Equal(got, substitute) {
			t.Errorf("%s: got %x, want %x", name, got, substitute)
		}
	}
	if bytes.Equal(substitute, DecodeTLS(zeros, ciphertext, &[32]byte{2}, nil)) || bytes.Equal(substitute, DecodeTLS(zeros, zeros, secret, nil)) {
		t.Error("the substitute ignores the secret or the ciphertext")
	}
}

func TestPKCS7(t *testing.T) {
	for length := range 33 {
		data := random(length)
		padded := AppendPKCS7(slices.Clone(data), 16)
		if got := must(TrimPKCS7(padded[length/16*16:])); len(padded) != length/16*16+16 || !bytes.Equal(got, data[length/16*16:]) {
			t.Errorf("%d bytes padded to %x", length, padded)
		}
	}
	for _, block := range []string{"", "abcdefg\x00", "abcde\x02\x03\x03", strings.Repeat("\x09", 8)} {
		_, err := TrimPKCS7([]byte(block))
		wantCode(t, err, op.ErrDecrypt)
	}
}

func TestBadParameters(t *testing.T) {
	em, digest := make([]byte, 128), make([]byte, 32)
	second := func(_ []byte, err error) error { return err }
	for _, err := range []error{
		second(DigestInfo(crypto.SHA1, digest)),
		EncodeSignature(em, make([]byte, 118)), EncodeEncryption(em, make([]byte, 118)), EncodeSignature(nil, nil),
		PSS{}.Encode(em, 1024, digest), PSS{Hash: crypto.SHA1}.Encode(em, 1024, digest),
		PSS{Hash: crypto.SHA256, Salt: 95}.Encode(em, 1024, digest), PSS{Hash: crypto.SHA256, Salt: -2}.Encode(em, 1024, digest),
		PSS{Hash: crypto.SHA256}.Encode(em[:32], 256, digest),
		OAEP{}.Check(128), OAEP{Hash: crypto.SHA512}.Check(128), OAEP{Hash: crypto.SHA256}.Encode(em, make([]byte, 63)),
	} {
		wantCode(t, err, op.ErrInvalid)
	}
	for _, err := range []error{
		second(DigestInfo(200, digest)), OAEP{Hash: crypto.SHA1, MGFHash: 200}.Check(128), PSS{Hash: crypto.MD5SHA1}.Encode(em, 1024, digest),
	} {
		wantCode(t, err, op.ErrUnsupported)
	}
}
