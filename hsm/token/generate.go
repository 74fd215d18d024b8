package token

import (
	"cmp"
	"crypto/dsa" //nolint:staticcheck // DSA is offered under `legacy: true`
	"crypto/rand"
	"slices"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm/uri"
)

// generate makes a secret key or a pair.
func (t *Token) generate(s *session, spec provider.KeySpec, p place) (private, public object, err error) {
	spec.Bits = cmp.Or(fixedBits(spec.Type), spec.Bits)
	if err := t.takes(spec.Type, spec.Bits); err != nil {
		return private, public, err
	}
	switch {
	case t.slot.cloudKMS():
		return s.generateInKMS(spec, p)
	case spec.Type.Secret():
		private, err = t.generateSecret(s, spec, p)
		return private, public, err
	}
	done := s.watch.Generating()
	parameters, err := pairParameters(spec)
	if done(); err != nil {
		return private, public, err
	}
	homes := []place{p}
	if p.stored() { // a token may store no public objects
		homes = append(homes, place{uses: p.uses})
	}
	err = firstTaken(homes, func(home place) error {
		return firstTaken(t.publicPolicies(spec.Type, home), func(publicPolicy template) (err error) {
			private, err = t.makePrivate(s, spec.Type, p, func(policy template) (pkcs11.ObjectHandle, error) {
				publicHandle, privateHandle, err := s.generatePair(t.pairGenerator(spec.Type), slices.Concat(publicPolicy, parameters), policy)
				if err == nil {
					public = s.own(publicHandle, home)
				}
				return privateHandle, err
			})
			return err
		})
	})
	return private, public, err
}

func (t *Token) generateSecret(s *session, spec provider.KeySpec, p place) (made object, err error) {
	sizes := []template{nil}
	if fixedBits(spec.Type) == 0 {
		sizes[0] = template{number(pkcs11.CKA_VALUE_LEN, uint(spec.Bits/8))}
	}
	if spec.Type == op.KeyHMAC && p.stored() { // a token that ties the key to a hash may size it by that
		sizes = append(sizes, nil)
	}
	err = firstTaken(sizes, func(size template) (err error) {
		made, err = t.makePrivate(s, spec.Type, p, func(policy template) (pkcs11.ObjectHandle, error) {
			defer s.watch.Generating()()
			handle, err := s.api.GenerateKey(s.handle, mechanism(keyForms[spec.Type].generator, nil), slices.Concat(policy, size))
			return handle, check("C_GenerateKey", err)
		})
		return err
	})
	return made, err
}

// pairGenerator returns the usual mechanism, unless the token lists only X9.31's for RSA, as CloudHSM does.
func (t *Token) pairGenerator(kind op.KeyType) uint {
	usual, offer := keyForms[kind].generator, t.offer.Load()
	if kind == op.KeyRSA && !offer.lists(usual) && offer.lists(pkcs11.CKM_RSA_X9_31_KEY_PAIR_GEN) {
		return pkcs11.CKM_RSA_X9_31_KEY_PAIR_GEN
	}
	return usual
}

func (s *session) generatePair(generator uint, publicTemplate, privateTemplate template) (public, private pkcs11.ObjectHandle, err error) {
	defer s.watch.Generating()()
	public, private, err = s.api.GenerateKeyPair(s.handle, mechanism(generator, nil), publicTemplate, privateTemplate)
	return public, private, check("C_GenerateKeyPair", err)
}

func rsaParameters(bits int) template {
	return template{number(pkcs11.CKA_MODULUS_BITS, uint(bits)), blob(pkcs11.CKA_PUBLIC_EXPONENT, []byte{1, 0, 1})}
}

func pairParameters(spec provider.KeySpec) (template, error) {
	switch a := spec.Type.Algorithm(); {
	case a == op.RSA:
		return rsaParameters(spec.Bits), nil
	case a == op.ECDSA, spec.Type.Seeded():
		return publicValue(op.Key{Type: spec.Type}), nil
	case a == op.DSA, a == op.DH:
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
	ID    []byte  // random, so that its locator matches no other key; empty if the token picks it
	Uses  op.Uses // zero for all that its type does
}

func (n NewKey) place() place { return place{n.Label, n.ID, n.Uses} }

// Locator returns the URI of the key, once it is on the token with this label.
func (n NewKey) Locator(token string, kind op.KeyType) string {
	u := uri.URI{uri.Token: token, uri.Object: n.Label, uri.Type: "private"}
	if len(n.ID) > 0 {
		u[uri.ID] = string(n.ID)
	}
	if kind.Secret() {
		u[uri.Type] = "secret-key"
	}
	return u.String()
}
