package token

import (
	"bytes"
	"crypto"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
)

// ckmAESKeyWrapKWP is PKCS#11 3.0's unambiguous name for RFC 5649.
const ckmAESKeyWrapKWP = 0x210B

// A transportKey is an AES key that both the host and the token have, so that
// the host can wrap keys for it.
type transportKey struct {
	block   cipher.Block
	handle  pkcs11.ObjectHandle
	refusal error // why the token will not have one
}

// unwrap imports a key in wrapped form.
func (t *Token) unwrap(s *session, material op.Key, p place) (object, error) {
	plain, err := wrappable(material)
	if err != nil {
		return object{}, err
	}
	defer clear(plain)
	offer := t.offer.Load()
	wrappings := slices.DeleteFunc([]uint{ckmAESKeyWrapKWP, pkcs11.CKM_AES_KEY_WRAP_PAD, pkcs11.CKM_AES_CBC_PAD},
		func(kind uint) bool { return !offer.lists(kind) })
	if len(wrappings) == 0 {
		return object{}, op.ErrUnsupported.Errorf("it lists no AES key wrapping")
	}
	transport, err := t.transportKey(s)
	if err != nil {
		return object{}, err
	}
	var made object
	for _, kind := range wrappings {
		var iv, wrapped []byte
		if kind == pkcs11.CKM_AES_CBC_PAD {
			iv, wrapped = wrapCBC(transport.block, plain)
		} else {
			wrapped = wrapRFC5649(transport.block, plain)
		}
		if made, err = t.makePrivate(s, material.Type, p, func(policy template) (pkcs11.ObjectHandle, error) {
			handle, err := s.api.UnwrapKey(s.handle, mechanism(kind, iv), transport.handle, wrapped, slices.Concat(policy, t.filing(material, p)))
			return handle, check("C_UnwrapKey", err)
		}); err == nil {
			break
		}
	}
	return made, err
}

// wrappable returns the bytes that stand for a key when it is wrapped.
func wrappable(material op.Key) ([]byte, error) {
	switch a := material.Type.Algorithm(); {
	case material.Type.Secret():
		value, err := privateValue(material)
		if err != nil {
			return nil, err
		}
		return value[0].Value, nil
	case material.Type.Seeded():
		return keyfile.PKCS8(material)
	case a == op.RSA, a == op.ECDSA:
		private, err := material.PrivateKey()
		if err != nil {
			return nil, err
		}
		return x509.MarshalPKCS8PrivateKey(private)
	}
	return nil, op.ErrUnsupported.Errorf("%s keys are not sent wrapped", material.Type)
}

func (t *Token) transportKey(s *session) (*transportKey, error) {
	t.unwrapMu.Lock()
	defer t.unwrapMu.Unlock()
	if t.transport == nil {
		made, err := t.makeTransportKey(s)
		if errors.Is(err, op.ErrUnsupported) || refusesPlaintext(err) {
			made = &transportKey{refusal: err} // remembered, since asking costs a key generation
		} else if err != nil {
			return nil, err
		}
		t.transport = made
	}
	return t.transport, t.transport.refusal
}

// makeTransportKey sends a fresh AES key to the token under a throwaway RSA key of the token's own.
func (t *Token) makeTransportKey(s *session) (*transportKey, error) {
	loggedIn, _ := t.pool.status()
	unwrapper := func(class uint, kind op.KeyType) template {
		return append(place{}.template(class, kind), flag(pkcs11.CKA_PRIVATE, loggedIn),
			flag(pkcs11.CKA_SENSITIVE, true), flag(pkcs11.CKA_EXTRACTABLE, false), flag(pkcs11.CKA_UNWRAP, true))
	}
	publicHandle, privateHandle, err := s.generatePair(t.pairGenerator(op.KeyRSA),
		slices.Concat(t.publicPolicies(op.KeyRSA, place{uses: op.UseDecrypt})[0], rsaParameters(2048)), unwrapper(pkcs11.CKO_PRIVATE_KEY, op.KeyRSA))
	if err != nil {
		return nil, err
	}
	private, public := s.own(privateHandle, place{}), s.own(publicHandle, place{})
	defer s.discard(private, public)
	half, _ := (&reader{s: s, handle: public.handle}).publicKey(op.KeyRSA)
	recipient, err := half.PublicKey()
	if err != nil {
		return nil, err
	}
	secret := make([]byte, 32)
	defer clear(secret)
	rand.Read(secret)
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, err
	}
	policy := unwrapper(pkcs11.CKO_SECRET_KEY, op.KeyAES)
	for _, h := range []crypto.Hash{crypto.SHA1, crypto.SHA256} {
		var wrapped []byte
		if wrapped, err = rsa.EncryptOAEP(h.New(), rand.Reader, recipient.(*rsa.PublicKey), secret, nil); err != nil {
			break
		}
		oaep := pkcs11.NewMechanism(pkcs11.CKM_RSA_PKCS_OAEP, pkcs11.NewOAEPParams(hashes[h].digest, hashes[h].mgf, pkcs11.CKZ_DATA_SPECIFIED, nil))
		handle, failure := s.api.UnwrapKey(s.handle, []*pkcs11.Mechanism{oaep}, private.handle, wrapped, policy)
		if err = check("C_UnwrapKey", failure); err == nil {
			return &transportKey{block: block, handle: s.own(handle, place{}).handle}, nil
		}
	}
	return nil, err
}

func wrapCBC(block cipher.Block, plain []byte) (iv, wrapped []byte) {
	iv = make([]byte, aes.BlockSize)
	rand.Read(iv)
	padding := aes.BlockSize - len(plain)%aes.BlockSize
	wrapped = slices.Concat(plain, bytes.Repeat([]byte{byte(padding)}, padding))
	cipher.NewCBCEncrypter(block, iv).CryptBlocks(wrapped, wrapped)
	return iv, wrapped
}

// wrapRFC5649 is AES key wrap with padding.
func wrapRFC5649(block cipher.Block, plain []byte) []byte {
	halves := (len(plain) + 7) / 8
	out := make([]byte, 8+8*halves)
	binary.BigEndian.PutUint64(out, 0xA65959A6<<32|uint64(len(plain)))
	copy(out[8:], plain)
	if halves == 1 {
		block.Encrypt(out, out)
		return out
	}
	var pair [aes.BlockSize]byte
	for step := range 6 * halves {
		half := out[8+8*(step%halves):][:8]
		copy(pair[:], out[:8])
		copy(pair[8:], half)
		block.Encrypt(pair[:], pair[:])
		binary.BigEndian.PutUint64(out, binary.BigEndian.Uint64(pair[:])^uint64(step+1))
		copy(half, pair[8:])
	}
	return out
}
