package keyring

import (
	"time"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
)

// certify gives v the chains of its definition or, failing those, of its token.
// Only here is a key on a token known, and so whether the operator's certificate is for it.
func (v *Version) certify(onToken keyfile.Certificates) {
	v.chains = v.own.Certificates.Chains(v.key.Public)
	if v.miscertified = v.chains == nil && len(v.own.Certificates) > 0; v.chains == nil {
		v.chains = onToken.Chains(v.key.Public)
	}
}

// addChain chooses at each look, so that a successor takes over when its time comes.
func (v *Version) addChain(info *op.KeyInfo) {
	if info.Chain = v.chains.At(time.Now()); info.Chain != nil {
		info.Certificate = info.Chain[0]
	}
}

func (n *name) wrongCertificate() error {
	if v := n.current; v == nil || v.own != n.def || !v.miscertified {
		return nil
	}
	fix := "name the key's own in `certificate`, or leave that setting out"
	if n.def.Origin.Stored {
		fix = "run `p11accel key set " + n.label + " --certificate FILE` with the key's own"
	}
	return op.ErrInvalid.Errorf("key %q was given a certificate for another key, which is not offered to programs: %s", n.label, fix)
}

// takeRuleFrom restricts a token's RSA key to PSS if the operator gave it only such certificates.
// PKCS#11 has no such type of key, so nothing else can say it. k is in nobody's use yet.
func (k *Key) takeRuleFrom(given keyfile.Certificates) {
	if k.Public.Type != op.KeyRSA || given.Chains(k.Public) != nil {
		return
	}
	for _, der := range given {
		if public, _ := keyfile.CertifiedKey(der); public.Rule() != nil && public.Unrestricted().SamePublic(k.Public) {
			k.Public, k.source.Rule = public, public.Rule()
			return
		}
	}
}
