package token

import (
	"cmp"
	"crypto/dsa" //nolint:staticcheck // DSA is offered under `legacy: true`
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/eclipse-keypont/crypto11"
	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm/uri"
)

// generate makes a secret key or a pair with plain PKCS#11 calls.
func (t *Token) generate(s *session, spec provider.KeySpec, p place) (private, public object, err error) {
	spec.Bits = cmp.Or(fixedBits(spec.Type), spec.Bits)
	if err := t.takes(spec.Type, spec.Bits); err != nil {
		return private, public, err
	}
	loggedIn, _ := t.pool.status()
	policy := privatePolicy(spec.Type, p, loggedIn)
	if !spec.Type.Secret() {
		done := s.watch.Generating()
		parameters, err := pairParameters(spec)
		if done(); err != nil {
			return private, public, err
		}
		return s.generatePair(spec.Type, p, append(publicPolicy(spec.Type, p), parameters...), policy)
	}
	if fixedBits(spec.Type) == 0 {
		policy = append(policy, number(pkcs11.CKA_VALUE_LEN, uint(spec.Bits/8)))
	}
	defer s.watch.Generating()()
	handle, err := s.api.GenerateKey(s.handle, mechanism(keyForms[spec.Type].generator, nil), policy)
	if err != nil {
		return private, public, check("C_GenerateKey", err)
	}
	return s.own(handle, p), public, nil
}

func (s *session) generatePair(kind op.KeyType, p place, publicTemplate, privateTemplate template) (private, public object, err error) {
	defer s.watch.Generating()()
	pub, priv, err := s.api.GenerateKeyPair(s.handle, mechanism(keyForms[kind].generator, nil), publicTemplate, privateTemplate)
	if err != nil {
		return private, public, check("C_GenerateKeyPair", err)
	}
	return s.own(priv, p), s.own(pub, p), nil
}

func rsaParameters(bits int) template {
	return template{number(pkcs11.CKA_MODULUS_BITS, uint(bits)), blob(pkcs11.CKA_PUBLIC_EXPONENT, []byte{1, 0, 1})}
}

func pairParameters(spec provider.KeySpec) (template, error) {
	switch spec.Type.Algorithm() {
	case op.RSA:
		return rsaParameters(spec.Bits), nil
	case op.ECDSA:
		return publicValue(op.Key{Type: spec.Type}), nil
	case op.DSA, op.DH:
		return groupParameters(spec)
	}
	return nil, noForm(spec.Type)
}

// groupParameters makes a group on the host: it is public, and few tokens make
// one. A DSA group serves DH too.
func groupParameters(spec provider.KeySpec) (template, error) {
	sizes, ok := map[int]dsa.ParameterSizes{1024: dsa.L1024N160, 2048: dsa.L2048N256, 3072: dsa.L3072N256}[spec.Bits]
	if !ok {
		return nil, op.ErrUnsupported.Errorf("%s keys are generated with 1024, 2048 or 3072 bits, not %d", spec.Type, spec.Bits)
	}
	var g dsa.Parameters
	if err := dsa.GenerateParameters(&g, rand.Reader, sizes); err != nil {
		return nil, err
	}
	group := op.Key{Type: spec.Type, Public: [][]byte{g.P.Bytes(), g.Q.Bytes(), g.G.Bytes()}}
	if spec.Type == op.KeyDH {
		group.Public = [][]byte{g.P.Bytes(), g.G.Bytes()}
	}
	return publicValue(group), nil
}

// A NewKey is a key to store on a token.
type NewKey struct {
	Label string
	ID    []byte // random, so that its locator matches no other key
}

func (n NewKey) place() place { return place{n.Label, n.ID} }

// Locator returns the URI of the key, once it is on the token with this label.
func (n NewKey) Locator(token string, kind op.KeyType) string {
	u := uri.URI{uri.Token: token, uri.Object: n.Label, uri.ID: string(n.ID), uri.Type: "private"}
	if kind.Secret() {
		u[uri.Type] = "secret-key"
	}
	return u.String()
}

// A Generation is a key for crypto11 to make. crypto11 initialises the module
// and logs in by itself, so it needs a process in which nothing else has.
type Generation struct {
	Module string
	Token  string // a LoginState's Name
	PIN    []byte // empty if the token needs no login
	Key    NewKey
	Spec   provider.KeySpec

	Timeout time.Duration // for the token to answer
}

var crypto11Ciphers = map[op.KeyType]*crypto11.SymmetricCipher{op.KeyAES: crypto11.CipherAES, op.KeyHMAC: crypto11.CipherGeneric}

// Crypto11Makes reports whether a Generation can be of this type.
func Crypto11Makes(kind op.KeyType) bool {
	return kind == op.KeyRSA || keyForms[kind].kind == pkcs11.CKK_EC || crypto11Ciphers[kind] != nil
}

// Run generates the key. A rejected PIN is op.ErrDenied.
func (g Generation) Run(watch *Watch) error {
	if !Crypto11Makes(g.Spec.Type) {
		return op.ErrUnsupported.Errorf("crypto11 does not make %s keys", g.Spec.Type)
	}
	slot, err := g.findSlot(watch)
	if err != nil {
		return err
	}
	defer watch.leave(watch.enter())
	c, err := crypto11.Configure(&crypto11.Config{Path: g.Module, SlotNumber: &slot, MaxSessions: 2,
		Pin: string(g.PIN), LoginNotSupported: len(g.PIN) == 0})
	if err != nil {
		return check("crypto11's login", err)
	}
	defer c.Close()
	defer watch.Generating()()
	public, private := crypto11.NewAttributeSet(), crypto11.NewAttributeSet()
	public.AddIfNotPresent(publicPolicy(g.Spec.Type, g.Key.place()))
	private.AddIfNotPresent(privatePolicy(g.Spec.Type, g.Key.place(), len(g.PIN) > 0))
	switch {
	case g.Spec.Type == op.KeyRSA:
		_, err = c.GenerateRSAKeyPairWithAttributes(public, private, g.Spec.Bits)
	case g.Spec.Type.Curve() != nil:
		_, err = c.GenerateECDSAKeyPairWithAttributes(public, private, g.Spec.Type.Curve())
	default:
		_, err = c.GenerateSecretKeyWithAttributes(private, g.Spec.Bits, crypto11Ciphers[g.Spec.Type])
	}
	return check("crypto11's key generation", err)
}

// findSlot finds the token's slot in this process. crypto11's own search takes
// the first token with a label or a serial number, and tokens may share either.
func (g Generation) findSlot(watch *Watch) (int, error) {
	selector, err := uri.Parse(g.Token)
	if err != nil {
		return 0, err
	}
	m, err := Open(g.Module, "", watch)
	if err != nil {
		return 0, err
	}
	found, err := m.find(selector, g.Timeout)
	if err == nil && sessionLimit(found, 2) < 2 || found.info.MaxRwSessionCount == 1 {
		err = fmt.Errorf("crypto11 needs two sessions, and token %q has one", found.info.Label)
	}
	defer watch.leave(watch.enter())
	return int(found.id), errors.Join(err, m.Close())
}
