package token

import (
	"slices"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
)

// A place says where a new key is to live, and what for. The zero value means in a session, for all that its type does.
type place struct {
	label string
	id    []byte
	uses  op.Uses
}

func (p place) stored() bool { return p.label != "" }

func (p place) template(class uint, kind op.KeyType) template {
	t := template{number(pkcs11.CKA_CLASS, class), number(pkcs11.CKA_KEY_TYPE, keyForms[kind].kind), flag(pkcs11.CKA_TOKEN, p.stored())}
	if p.stored() {
		t = append(t, blob(pkcs11.CKA_LABEL, []byte(p.label)), blob(pkcs11.CKA_ID, p.id))
	}
	return t
}

// allows reports whether the key needs an attribute that permits an operation.
func (p place) allows(attribute uint) bool {
	needs := op.UseDecrypt
	if attribute == pkcs11.CKA_SIGN || attribute == pkcs11.CKA_VERIFY {
		needs = op.UseSign
	}
	return p.uses == 0 || p.uses&(needs|op.UseRaw) != 0
}

// A wish is a flag that is better set, but that some tokens take in no template.
type wish struct {
	attribute uint
	value     bool
	essential string // if a key that lacks it is not kept, what that key would be
}

// A policy says what a private or secret key is and may do, without its value.
type policy struct {
	required template
	wishes   [][]wish // given up a group at a time, from the first
}

func (p policy) template(givenUp int) template {
	t := slices.Clone(p.required)
	for _, w := range slices.Concat(p.wishes[givenUp:]...) {
		t = append(t, flag(w.attribute, w.value))
	}
	return t
}

func (t *Token) privatePolicy(kind op.KeyType, p place) policy {
	class := uint(pkcs11.CKO_PRIVATE_KEY)
	if kind.Secret() {
		class = pkcs11.CKO_SECRET_KEY
	}
	required := append(p.template(class, kind), flag(pkcs11.CKA_EXTRACTABLE, false))
	loggedIn, _ := t.pool.status()
	private := wish{attribute: pkcs11.CKA_PRIVATE, value: loggedIn}
	var derives []wish
	if kind.Curve() != nil && t.offer.Load().lists(pkcs11.CKM_ECDH1_DERIVE) {
		// A token that gives a key one purpose is left to sign, unless ECDH is all that the key is for.
		if derives = []wish{{attribute: pkcs11.CKA_DERIVE, value: p.allows(pkcs11.CKA_DERIVE)}}; !p.allows(pkcs11.CKA_SIGN) {
			required, derives = append(required, flag(pkcs11.CKA_DERIVE, true)), nil
		}
	}
	if !p.stored() {
		required = append(required, flag(pkcs11.CKA_SENSITIVE, true))
		if kind == op.KeyRSA { // of a token that gives a key one purpose, TLS needs signing
			return policy{append(required, flag(pkcs11.CKA_SIGN, true)), [][]wish{{private}, {{attribute: pkcs11.CKA_DECRYPT, value: true}}}}
		}
		return policy{permit(required, keyForms[kind].uses, p), wishGroups([]wish{private}, derives)}
	}

	// What a template does not forbid, many tokens permit.
	var recovers, wraps, unused []wish
	for _, use := range keyForms[kind].uses {
		if !p.allows(use) {
			unused = append(unused, wish{attribute: use})
		}
	}
	switch {
	case kind == op.KeyRSA:
		wraps = []wish{{attribute: pkcs11.CKA_UNWRAP}}
		if !p.allows(pkcs11.CKA_SIGN) {
			recovers = []wish{{attribute: pkcs11.CKA_SIGN_RECOVER}}
		}
	case kind.Secret() && kind != op.KeyHMAC: // a key that wraps and decrypts reveals any extractable key
		wraps = []wish{{attribute: pkcs11.CKA_WRAP}, {attribute: pkcs11.CKA_UNWRAP}}
	}
	if loggedIn && t.slot.info.Flags&pkcs11.CKF_LOGIN_REQUIRED != 0 {
		private.essential = "usable without the PIN (CKA_PRIVATE)"
	}
	sensitive := wish{pkcs11.CKA_SENSITIVE, true, "not sensitive (CKA_SENSITIVE)"}
	return policy{permit(required, keyForms[kind].uses, p), wishGroups(recovers, wraps, unused, derives, []wish{private}, []wish{sensitive})}
}

func wishGroups(groups ...[]wish) [][]wish {
	return slices.DeleteFunc(groups, func(group []wish) bool { return group == nil })
}

// publicPolicies lists the templates for a public key, without its value, the best first.
func (t *Token) publicPolicies(kind op.KeyType, p place) []template {
	bare := p.template(pkcs11.CKO_PUBLIC_KEY, kind)
	usual := permit(slices.Clone(bare), keyForms[kind].publicUses, p)
	if kind == op.KeyRSA && p.stored() && p.allows(pkcs11.CKA_SIGN) != p.allows(pkcs11.CKA_DECRYPT) {
		usual = bare // tpm2-pkcs11 derives its uses crosswise from the private key's, and fails if told otherwise
	}
	policies := []template{usual}
	if loggedIn, _ := t.pool.status(); !loggedIn { // a token may make every object private unless told
		policies = []template{append(slices.Clone(usual), flag(pkcs11.CKA_PRIVATE, false)), usual}
	}
	if p.stored() { // its label alone ties it to its key, where no two objects may share an id
		policies = append(policies, bare, without(bare, pkcs11.CKA_ID))
	}
	return policies
}

func permit(t template, uses []uint, p place) template {
	for _, use := range uses {
		if p.allows(use) {
			t = append(t, flag(use, true))
		}
	}
	return t
}

func without(t template, attribute uint) template {
	return slices.DeleteFunc(slices.Clone(t), func(a *pkcs11.Attribute) bool { return a.Type == attribute })
}

// refusesTemplate reports whether another template might succeed.
func refusesTemplate(err error) bool {
	return is(err, pkcs11.CKR_ATTRIBUTE_TYPE_INVALID, pkcs11.CKR_ATTRIBUTE_VALUE_INVALID, pkcs11.CKR_ATTRIBUTE_READ_ONLY,
		pkcs11.CKR_TEMPLATE_INCONSISTENT, pkcs11.CKR_ARGUMENTS_BAD)
}

// firstTaken calls try with each choice until the token does not refuse its template.
// If it refuses them all, the error is the first one's.
func firstTaken[T any](choices []T, try func(T) error) (refusal error) {
	for _, choice := range choices {
		err := try(choice)
		if !refusesTemplate(err) {
			return err
		}
		if refusal == nil {
			refusal = err
		}
	}
	return refusal
}

// makePrivate has create make a key from the fullest template that the token takes.
func (t *Token) makePrivate(s *session, kind op.KeyType, p place, create func(template) (pkcs11.ObjectHandle, error)) (made object, err error) {
	policy := t.privatePolicy(kind, p)
	steps := make([]int, len(policy.wishes)+1)
	for i := range steps {
		steps[i] = i
	}
	types := []uint{keyForms[kind].kind}
	if kind == op.KeyHMAC && p.stored() { // some tokens tie such a key to one hash
		types = append(types, pkcs11.CKK_SHA256_HMAC)
	}
	err = firstTaken(types, func(keyType uint) error {
		return firstTaken(steps, func(givenUp int) error {
			handle, err := create(append(without(policy.template(givenUp), pkcs11.CKA_KEY_TYPE), number(pkcs11.CKA_KEY_TYPE, keyType)))
			if err == nil && p.stored() {
				err = s.grant(handle, slices.Concat(policy.wishes[:givenUp]...))
			}
			if err == nil {
				made = s.own(handle, p)
			}
			return err
		})
	})
	return made, err
}

// grant sets what a new key's template had to leave out, and destroys a key that stays without something essential.
func (s *session) grant(handle pkcs11.ObjectHandle, wishes []wish) error {
	r := reader{s: s, handle: handle}
	for _, w := range wishes {
		granted := func() bool { return r.flag(w.attribute, w.value) == w.value } // a token that lacks the flag has no choice to make
		if granted() {
			continue
		}
		_ = s.api.SetAttributeValue(s.handle, handle, template{flag(w.attribute, w.value)}) // reading it tells
		if w.essential != "" && !granted() {
			_ = s.api.DestroyObject(s.handle, handle) // else the daemon's undoing does
			return op.ErrUnsupported.Errorf("the token would only keep a key that is %s", w.essential)
		}
	}
	return nil
}

// createPublic makes an object of a key's public half.
func (t *Token) createPublic(s *session, k op.Key, p place) (made object, err error) {
	err = firstTaken(t.publicPolicies(k.Type, p), func(policy template) error {
		handle, err := s.create(slices.Concat(policy, publicValue(k)))
		if k.Type == op.KeyEd25519 && refusesTemplate(err) { // since 3.1, the standard does not wrap this point
			handle, err = s.create(slices.Concat(policy, publicValue(op.Key{Type: k.Type}), template{blob(pkcs11.CKA_EC_POINT, k.Public[0])}))
		}
		if err == nil {
			made = s.own(handle, p)
		}
		return err
	})
	return made, err
}
