package token

import (
	"crypto/rsa"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"math/big"
	"math/bits"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
)

// An object is a handle and, for a session object, the session that it would die with.
type object struct {
	handle pkcs11.ObjectHandle
	owner  *session
}

type template = []*pkcs11.Attribute

func flag(kind uint, value bool) *pkcs11.Attribute   { return pkcs11.NewAttribute(kind, value) }
func number(kind, value uint) *pkcs11.Attribute      { return pkcs11.NewAttribute(kind, value) }
func blob(kind uint, value []byte) *pkcs11.Attribute { return pkcs11.NewAttribute(kind, value) }

func mechanism(kind uint, parameter []byte) []*pkcs11.Mechanism {
	return []*pkcs11.Mechanism{{Mechanism: kind, Parameter: parameter}}
}

// A keyForm is how PKCS#11 holds one type of key.
type keyForm struct {
	kind, generator  uint   // its CKK_ value, and the mechanism that makes one
	uses, publicUses []uint // the attributes that permit its operations
	curve            string // CKA_EC_PARAMS: an object identifier, in DER
	publicParts      []uint // the attributes that hold op.Key.Public, for all but curves
	curveName        string // another CKA_EC_PARAMS that means the same
	parameterSet     uint   // CKA_PARAMETER_SET
	seed             uint   // the attribute that holds a seed
}

// keyForms has no row for a type that tokens are not given: see [Token.takes].
var keyForms = map[op.KeyType]keyForm{
	op.KeyRSA: {kind: pkcs11.CKK_RSA, generator: pkcs11.CKM_RSA_PKCS_KEY_PAIR_GEN,
		uses: []uint{pkcs11.CKA_SIGN, pkcs11.CKA_DECRYPT}, publicUses: []uint{pkcs11.CKA_VERIFY, pkcs11.CKA_ENCRYPT},
		publicParts: []uint{pkcs11.CKA_MODULUS, pkcs11.CKA_PUBLIC_EXPONENT}},
	op.KeyP256: curveForm("\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07"),
	op.KeyP384: curveForm("\x06\x05\x2b\x81\x04\x00\x22"),
	op.KeyP521: curveForm("\x06\x05\x2b\x81\x04\x00\x23"),
	op.KeyDSA: {kind: pkcs11.CKK_DSA, generator: pkcs11.CKM_DSA_KEY_PAIR_GEN,
		uses: []uint{pkcs11.CKA_SIGN}, publicUses: []uint{pkcs11.CKA_VERIFY},
		publicParts: []uint{pkcs11.CKA_PRIME, pkcs11.CKA_SUBPRIME, pkcs11.CKA_BASE, pkcs11.CKA_VALUE}},
	op.KeyDH: {kind: pkcs11.CKK_DH, generator: pkcs11.CKM_DH_PKCS_KEY_PAIR_GEN,
		uses: []uint{pkcs11.CKA_DERIVE}, publicParts: []uint{pkcs11.CKA_PRIME, pkcs11.CKA_BASE}},
	op.KeyEd25519: ed25519Form,
	op.KeyMLDSA44: mldsaForm(1),
	op.KeyMLDSA65: mldsaForm(2),
	op.KeyMLDSA87: mldsaForm(3),

	op.KeyAES:  cipherForm(pkcs11.CKK_AES, pkcs11.CKM_AES_KEY_GEN),
	op.KeyDES:  cipherForm(pkcs11.CKK_DES, pkcs11.CKM_DES_KEY_GEN),
	op.KeyDES3: cipherForm(pkcs11.CKK_DES3, pkcs11.CKM_DES3_KEY_GEN),
	op.KeyRC4:  cipherForm(pkcs11.CKK_RC4, pkcs11.CKM_RC4_KEY_GEN),
	op.KeyHMAC: {kind: pkcs11.CKK_GENERIC_SECRET, generator: pkcs11.CKM_GENERIC_SECRET_KEY_GEN, uses: []uint{pkcs11.CKA_SIGN}},
}

func curveForm(identifier string) keyForm {
	return keyForm{kind: pkcs11.CKK_EC, generator: pkcs11.CKM_EC_KEY_PAIR_GEN,
		uses: []uint{pkcs11.CKA_SIGN}, publicUses: []uint{pkcs11.CKA_VERIFY}, curve: identifier}
}

func cipherForm(kind, generator uint) keyForm {
	return keyForm{kind: kind, generator: generator, uses: []uint{pkcs11.CKA_ENCRYPT, pkcs11.CKA_DECRYPT}}
}

// fixedBits returns the size of a type of key that has only one, or zero.
func fixedBits(kind op.KeyType) int {
	if info := kind.Info(); info.MinBits == info.MaxBits {
		return info.MinBits
	}
	return 0
}

// publicValue lists a key's public parts, so far as it has them.
func publicValue(k op.Key) (t template) {
	form := keyForms[k.Type]
	if form.curve != "" {
		t = template{blob(pkcs11.CKA_EC_PARAMS, []byte(form.curve))}
		for _, point := range k.Public {
			wrapped, _ := asn1.Marshal(point) // bytes always marshal
			t = append(t, blob(pkcs11.CKA_EC_POINT, wrapped))
		}
		return t
	}
	if form.parameterSet != 0 {
		t = template{number(ckaParameterSet, form.parameterSet)}
	}
	for i, part := range k.Public {
		t = append(t, blob(form.publicParts[i], part))
	}
	return t
}

// privateValue lists what makes a private or secret key. The values are copies,
// for the caller to wipe.
func privateValue(k op.Key) (template, error) {
	if k.Type == op.KeyRSA {
		return rsaValue(k)
	}
	value := append([]byte{}, k.Private[0]...)
	public := op.Key{Type: k.Type}
	if seed := keyForms[k.Type].seed; seed != 0 {
		return append(publicValue(public), blob(seed, value)), nil
	}
	switch k.Type {
	case op.KeyP256, op.KeyP384, op.KeyP521, op.KeyAES, op.KeyRC4:
	case op.KeyDSA:
		public.Public = k.Public[:3]
	case op.KeyDH:
		public.Public = k.Public
	case op.KeyDES, op.KeyDES3:
		for i, b := range value { // DES ignores the parity bits, but tokens may not
			value[i] = b ^ byte(^bits.OnesCount8(b)&1)
		}
	case op.KeyHMAC:
		// HMAC pads its key with zeros to a block of 64 bytes or more, so doing
		// that here changes no result, and suits tokens that refuse short keys.
		value = append(value, make([]byte, max(64-len(value), 0))...)
	default:
		clear(value)
		return nil, noForm(k.Type)
	}
	t := publicValue(public)
	for _, a := range t {
		a.Value = append([]byte{}, a.Value...)
	}
	return append(t, blob(pkcs11.CKA_VALUE, value)), nil
}

// rsaValue includes the CRT parts, without which a token is several times slower.
func rsaValue(k op.Key) (template, error) {
	private, err := k.PrivateKey()
	if err != nil {
		return nil, err
	}
	r, ok := private.(*rsa.PrivateKey)
	if !ok || len(r.Primes) != 2 {
		return nil, op.ErrUnsupported.Errorf("PKCS#11 has no form for an RSA key with more than two primes")
	}
	if r.Precompute(); r.Precomputed.Qinv == nil {
		return nil, op.ErrUnsupported.Errorf("the RSA key's CRT parts cannot be computed")
	}
	part := func(kind uint, n *big.Int) *pkcs11.Attribute { return blob(kind, n.Bytes()) }
	return template{
		part(pkcs11.CKA_MODULUS, r.N), part(pkcs11.CKA_PUBLIC_EXPONENT, big.NewInt(int64(r.E))),
		part(pkcs11.CKA_PRIVATE_EXPONENT, r.D), part(pkcs11.CKA_PRIME_1, r.Primes[0]), part(pkcs11.CKA_PRIME_2, r.Primes[1]),
		part(pkcs11.CKA_EXPONENT_1, r.Precomputed.Dp), part(pkcs11.CKA_EXPONENT_2, r.Precomputed.Dq),
		part(pkcs11.CKA_COEFFICIENT, r.Precomputed.Qinv),
	}, nil
}

func wipe(t template) {
	for _, a := range t {
		clear(a.Value)
	}
}

// own records a new object.
func (s *session) own(handle pkcs11.ObjectHandle, p place) object {
	if p.stored() {
		return object{handle: handle}
	}
	s.objects.Add(1)
	return object{handle, s}
}

func (s *session) create(t template) (pkcs11.ObjectHandle, error) {
	handle, err := s.api.CreateObject(s.handle, t)
	return handle, check("C_CreateObject", err)
}

// discard destroys the session objects among these. One that the token keeps
// anyway goes with its session.
func (s *session) discard(objects ...object) {
	for _, o := range objects {
		if o.owner != nil {
			_ = s.api.DestroyObject(s.handle, o.handle)
			o.owner.objects.Add(-1)
		}
	}
}

// search returns up to most objects that match.
func (s *session) search(t template, most int) (found []pkcs11.ObjectHandle, err error) {
	if err := s.api.FindObjectsInit(s.handle, append(t, flag(pkcs11.CKA_TOKEN, true))); err != nil {
		return nil, check("C_FindObjectsInit", err)
	}
	for len(found) < most {
		var more []pkcs11.ObjectHandle
		if more, _, err = s.api.FindObjects(s.handle, min(most-len(found), 1024)); err != nil || len(more) == 0 {
			break
		}
		found = append(found, more...)
	}
	if final := s.api.FindObjectsFinal(s.handle); final != nil {
		s.doubtful = true
	}
	return found, check("C_FindObjects", err)
}

// A reader reads one object's attributes singly, because a token fails the
// whole request if it lacks one. A missing attribute reads as nil.
type reader struct {
	s      *session
	handle pkcs11.ObjectHandle
	err    error // the first failure of any other kind
}

func (r *reader) get(kind uint) ([]byte, error) {
	values, err := r.s.api.GetAttributeValue(r.s.handle, r.handle, template{{Type: kind}})
	if err != nil {
		return nil, check("C_GetAttributeValue", err)
	}
	return values[0].Value, nil
}

func (r *reader) bytes(kind uint) []byte {
	value, err := r.get(kind)
	if is(err, pkcs11.CKR_DEVICE_ERROR) && kind != pkcs11.CKA_CLASS {
		// If the device answers for another attribute, and again not for this one, it lacks this one.
		if _, other := r.get(pkcs11.CKA_CLASS); other == nil {
			if value, err = r.get(kind); is(err, pkcs11.CKR_DEVICE_ERROR) {
				return nil
			}
		}
	}
	if err == nil {
		return value
	}
	if r.err == nil && (is(err, pkcs11.CKR_SESSION_HANDLE_INVALID, pkcs11.CKR_SESSION_CLOSED, pkcs11.CKR_OBJECT_HANDLE_INVALID,
		pkcs11.CKR_DEVICE_ERROR, pkcs11.CKR_DEVICE_REMOVED, pkcs11.CKR_TOKEN_NOT_PRESENT, pkcs11.CKR_USER_NOT_LOGGED_IN)) {
		r.err = fmt.Errorf("attribute 0x%X: %w", kind, err)
	}
	return nil
}

func (r *reader) flag(kind uint, missing bool) bool {
	if value := r.bytes(kind); len(value) > 0 {
		return value[0] != 0
	}
	return missing
}

func (r *reader) numbers(kind uint) []uint { return numbers(r.bytes(kind)) }
func (r *reader) number(kind uint) uint    { return oneNumber(r.bytes(kind)) }

// numbers decodes an array of CK_ULONG.
func numbers(value []byte) (all []uint) {
	const size = bits.UintSize / 8
	for ; len(value) >= size; value = value[size:] {
		if size == 4 {
			all = append(all, uint(binary.NativeEndian.Uint32(value)))
		} else {
			all = append(all, uint(binary.NativeEndian.Uint64(value)))
		}
	}
	return all
}

func oneNumber(value []byte) uint {
	if all := numbers(value); len(all) == 1 {
		return all[0]
	}
	return pkcs11.CK_UNAVAILABLE_INFORMATION
}
