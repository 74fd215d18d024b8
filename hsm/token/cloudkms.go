package token

import (
	"strings"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// ckaKMSAlgorithm is CKA_KMS_ALGORITHM, in Google's kmsp11.h.
const ckaKMSAlgorithm = pkcs11.CKA_VENDOR_DEFINED | 0x1E101

// kmsAlgorithms are those of its signing algorithms that serve TLS 1.3.
var kmsAlgorithms = map[provider.KeySpec]uint{
	{Type: op.KeyRSA, Bits: 2048}: 2,  // RSA_SIGN_PSS_2048_SHA256
	{Type: op.KeyRSA, Bits: 3072}: 3,  // RSA_SIGN_PSS_3072_SHA256
	{Type: op.KeyRSA, Bits: 4096}: 4,  // RSA_SIGN_PSS_4096_SHA256
	{Type: op.KeyP256, Bits: 256}: 12, // EC_SIGN_P256_SHA256
	{Type: op.KeyP384, Bits: 384}: 13, // EC_SIGN_P384_SHA384
}

func (s slot) cloudKMS() bool { return strings.Contains(s.identity(), "cloud kms") }

// generateInKMS makes a key as Cloud KMS demands: from a label and one of its
// own algorithms, with no other attribute. It picks the id itself.
func (s *session) generateInKMS(spec provider.KeySpec, p place) (private, public object, err error) {
	algorithm, known := kmsAlgorithms[provider.KeySpec{Type: spec.Type, Bits: spec.Bits}]
	switch {
	case !p.stored():
		return private, public, op.ErrUnsupported.Errorf("there are no session keys in Cloud KMS")
	case !known:
		return private, public, op.ErrUnsupported.Errorf("p11accel generates only rsa2048, rsa3072, rsa4096, p256 and p384 in Cloud KMS: make other keys with its own tools")
	case spec.Type == op.KeyRSA && p.allows(pkcs11.CKA_DECRYPT):
		return private, public, op.ErrUnsupported.Errorf("a key in Cloud KMS has one purpose: pass --uses sign")
	}
	public.handle, private.handle, err = s.generatePair(keyForms[spec.Type].generator, nil, template{blob(pkcs11.CKA_LABEL, []byte(p.label)), number(ckaKMSAlgorithm, algorithm)})
	return private, public, err
}
