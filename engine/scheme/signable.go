package scheme

import (
	"cmp"
	"fmt"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/pad"
)

// checkSignable keeps signing from standing in for the uses that a key lacks.
// Signing any block is decrypting it, and so is signing a few blocks that are mostly the caller's choice.
func checkSignable(o *Operation) error {
	r, mayDecrypt := &o.Request, o.Grant.Uses&(op.UseDecrypt|op.UseRaw) != 0
	content := r.Input
	switch {
	case r.Padding == op.PadNone:
		var isPKCS1 bool
		if content, isPKCS1 = pad.ParseSignature(o.block); isPKCS1 {
			break
		}
		salt, hashSize, isPSS := pad.ParsePSS(o.block, o.Grant.Key.Public.Bits)
		if !isPSS {
			return o.Grant.Needs(op.UseRaw)
		}
		if !mayDecrypt && salt > hashSize {
			return o.errCouldDecrypt(fmt.Sprintf("a PSS block whose salt of %d bytes is longer than its hash", salt))
		}
		return nil
	case r.Padding != op.PadPKCS1 || r.Hash != 0:
		return nil
	}
	if !mayDecrypt && !pad.IsDigestInfo(content) {
		return o.errCouldDecrypt(fmt.Sprintf("%d bytes that are no known DigestInfo", len(content)))
	}
	return nil
}

func (o *Operation) errCouldDecrypt(what string) error {
	return op.ErrDenied.Errorf("key %q is for %s only, and signing %s could decrypt: add `decrypt` or `raw` to its `uses` to allow this", o.Grant.Name(), o.Grant.Uses, what)
}

// keepToRule holds a key that is restricted to PSS to that, whatever its uses.
func keepToRule(o *Operation) error {
	r, key := &o.Request, o.Grant.Key.Public
	rule, restricted := key.PSS()
	if !restricted {
		return nil
	}
	if r.Verb == op.Sign && r.Padding == op.PadPSS {
		pss, err := pssOf(r).Resolve(key.Bits, r.Input)
		if err != nil {
			return err
		}
		r.Size = pss.Salt
	}
	if !rule.Allows(r) {
		return op.ErrDenied.Errorf("the key is restricted to %s, so it cannot %s with %s", rule, r.Verb, describePadding(r))
	}
	return nil
}

func describePadding(r *op.Request) string {
	if r.Padding != op.PadPSS {
		return r.Padding.String() + " padding"
	}
	return fmt.Sprintf("%s, MGF1 with %s and a salt of %d bytes", r.Hash, cmp.Or(r.MGFHash, r.Hash), r.Size)
}
