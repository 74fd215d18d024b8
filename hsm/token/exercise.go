package token

import (
	"bytes"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/hsm/uri"
)

// An Exercise is one operation that needs no login and no stored key, and leaves nothing on the token.
type Exercise struct {
	Statistic string // the daemon's name for such work
	Run       func() error
}

// Exercises returns what the token will do for someone who has no PIN, to see which
// counters that moves. They share one session, so they run one at a time, until the module is closed.
func (m *Module) Exercises(selector uri.URI, timeout time.Duration) ([]Exercise, error) {
	found, err := m.find(selector, timeout)
	if err != nil {
		return nil, err
	}
	session, err := m.api.OpenSession(found.id, pkcs11.CKF_SERIAL_SESSION|pkcs11.CKF_RW_SESSION)
	if err != nil {
		return nil, check("C_OpenSession", err)
	}
	// Drivers keep short input in software.
	input := make([]byte, 4096)
	encryption := func(mechanism *pkcs11.Mechanism, input []byte, parts ...*pkcs11.Attribute) func() error {
		key, refused := m.api.CreateObject(session, append(parts, pkcs11.NewAttribute(pkcs11.CKA_TOKEN, false),
			pkcs11.NewAttribute(pkcs11.CKA_PRIVATE, false), pkcs11.NewAttribute(pkcs11.CKA_ENCRYPT, true)))
		return func() error {
			if refused != nil {
				return check("C_CreateObject", refused)
			}
			if err := m.api.EncryptInit(session, []*pkcs11.Mechanism{mechanism}, key); err != nil {
				return check("C_EncryptInit", err)
			}
			_, err := m.api.Encrypt(session, input)
			return check("C_Encrypt", err)
		}
	}
	all := []Exercise{
		// Nothing is decrypted, so any odd number serves as a modulus.
		{"rsapublic", encryption(pkcs11.NewMechanism(pkcs11.CKM_RSA_PKCS, nil), input[:32],
			pkcs11.NewAttribute(pkcs11.CKA_CLASS, pkcs11.CKO_PUBLIC_KEY), pkcs11.NewAttribute(pkcs11.CKA_KEY_TYPE, pkcs11.CKK_RSA),
			blob(pkcs11.CKA_MODULUS, bytes.Repeat([]byte{0xc5}, 256)), blob(pkcs11.CKA_PUBLIC_EXPONENT, []byte{1, 0, 1}))},
		{"aes", encryption(pkcs11.NewMechanism(pkcs11.CKM_AES_CBC, input[:16]), input,
			pkcs11.NewAttribute(pkcs11.CKA_CLASS, pkcs11.CKO_SECRET_KEY), pkcs11.NewAttribute(pkcs11.CKA_KEY_TYPE, pkcs11.CKK_AES),
			blob(pkcs11.CKA_VALUE, input[:16]))},
		{"sha256", func() error {
			if err := m.api.DigestInit(session, []*pkcs11.Mechanism{pkcs11.NewMechanism(pkcs11.CKM_SHA256, nil)}); err != nil {
				return check("C_DigestInit", err)
			}
			_, err := m.api.Digest(session, input)
			return check("C_Digest", err)
		}},
		{"rng", func() error {
			_, err := m.api.GenerateRandom(session, len(input))
			return check("C_GenerateRandom", err)
		}},
	}
	var working []Exercise
	for _, e := range all {
		if e.Run() == nil {
			working = append(working, e)
		}
	}
	return working, nil
}
