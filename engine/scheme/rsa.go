package scheme

import (
	"bytes"
	"crypto/subtle"
	"errors"
	"slices"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/pad"
	"github.com/p11accel/p11accel/engine/provider"
)

// rsaScheme pads in the daemon wherever the provider has raw RSA, and
// otherwise passes the parameters on.
type rsaScheme struct{}

func pssOf(r *op.Request) pad.PSS { return pad.PSS{Hash: r.Hash, MGFHash: r.MGFHash, Salt: r.Size} }
func oaepOf(r *op.Request) pad.OAEP {
	return pad.OAEP{Hash: r.Hash, MGFHash: r.MGFHash, Label: r.Extra}
}

// accept leaves in o.block what the raw operation is to be done on.
func (rsaScheme) accept(o *Operation) (bool, error) {
	size := o.Grant.Key.Public.Size()
	o.block = slices.Grow(o.block[:0], size)[:size]
	if err := keepToRule(o); err != nil {
		return false, err
	}
	switch r := &o.Request; r.Verb {
	case op.Sign:
		return false, acceptSign(o)
	case op.Decrypt:
		return false, acceptDecrypt(o)
	case op.Encrypt:
		return false, acceptEncrypt(o)
	case op.Verify:
		return false, acceptVerify(o)
	default:
		return false, errVerb(r)
	}
}

// setBlock takes a block from the caller.
func (o *Operation) setBlock(block []byte) error {
	if len(block) != len(o.block) {
		return op.ErrInvalid.Errorf("the input has %d bytes, and %s takes exactly %d", len(block), o.Grant.Key.Public, len(o.block))
	}
	if !below(block, trimZeros(o.Grant.Key.Public.Public[0])) {
		return op.ErrInvalid.Errorf("the input is not below the key's modulus")
	}
	copy(o.block, block)
	return nil
}

// below compares numbers of one width in constant time, as a may be a plaintext.
func below(a, b []byte) bool {
	borrow := 0
	for i := len(a) - 1; i >= 0; i-- {
		borrow = (int(a[i]) - int(b[i]) - borrow) >> 8 & 1
	}
	return borrow == 1
}

func acceptSign(o *Operation) error {
	r, bits := &o.Request, o.Grant.Key.Public.Bits
	if r.Padding == op.PadNone {
		if err := o.setBlock(r.Input); err != nil || o.Grant.Uses&op.UseRaw != 0 {
			return err
		}
	}
	if err := checkSignable(o); err != nil {
		return err
	}
	if err := o.Grant.Needs(op.UseSign); err != nil {
		return err
	}
	switch r.Padding {
	case op.PadNone:
		return nil
	case op.PadPKCS1:
		return encodeSignature(o.block, r)
	case op.PadPSS:
		pss, err := pssOf(r).Resolve(bits, r.Input)
		if err != nil {
			return err
		}
		r.MGFHash, r.Size = pss.MGFHash, pss.Salt
		return pss.Encode(o.block, bits, r.Input)
	}
	return errPadding(r)
}

func encodeSignature(block []byte, r *op.Request) error {
	content, err := pad.DigestInfo(r.Hash, r.Input)
	if err != nil {
		return err
	}
	return pad.EncodeSignature(block, content)
}

func acceptDecrypt(o *Operation) error {
	r, use := &o.Request, op.UseDecrypt
	switch r.Padding {
	case op.PadNone:
		use = op.UseRaw
	case op.PadPKCS1:
	case op.PadTLS:
		if n := len(r.Extra); n != 0 && n != 2 && n != 4 {
			return op.ErrInvalid.Errorf("a TLS premaster secret takes one or two versions of 2 bytes, not %d bytes", n)
		}
	case op.PadOAEP:
		if err := oaepOf(r).Check(len(o.block)); err != nil {
			return err
		}
	default:
		return errPadding(r)
	}
	if err := o.Grant.Needs(use); err != nil {
		return err
	}
	return o.setBlock(r.Input)
}

func acceptEncrypt(o *Operation) error {
	switch r := &o.Request; r.Padding {
	case op.PadNone:
		return o.setBlock(r.Input)
	case op.PadPKCS1:
		return pad.EncodeEncryption(o.block, r.Input)
	case op.PadOAEP:
		return oaepOf(r).Encode(o.block, r.Input)
	default:
		return errPadding(r)
	}
}

func acceptVerify(o *Operation) (err error) {
	switch r := &o.Request; r.Padding {
	case op.PadNone:
	case op.PadPKCS1:
		err = encodeSignature(o.block, r)
	case op.PadPSS:
		_, err = pssOf(r).Resolve(o.Grant.Key.Public.Bits, r.Input)
	default:
		err = errPadding(r)
	}
	if err == nil && o.setBlock(o.Request.Tag) != nil {
		return op.ErrBadSignature.Errorf("the signature has the wrong length, or is not below the modulus")
	}
	return err
}

func (rsaScheme) prepare(o *Operation) error {
	r, t := &o.Request, &o.Task
	t.Request = op.Request{Algorithm: op.RSA, Verb: r.Verb, Input: o.block}
	t.Result.Output = o.Room
	if o.Work.Public {
		t.Verb = op.Encrypt
		return nil
	}
	forms := o.site.Key.Forms
	if forms&provider.AsAsked != 0 {
		if t.Request = *r; r.Verb == op.Decrypt || r.Padding == op.PadNone {
			t.Input = o.block
		}
		return nil
	}
	if r.Verb == op.Decrypt && (r.Padding == op.PadPKCS1 || r.Padding == op.PadTLS) {
		if err := o.deriveRejectionSecret(); err != nil {
			return err
		}
	}
	if forms&provider.Raw != 0 {
		return nil
	}
	need := provider.Raw
	content, isPKCS1 := pad.ParseSignature(o.block)
	switch {
	case r.Padding == op.PadPSS:
		need, t.Request = provider.PSS, *r
	case r.Padding == op.PadOAEP:
		if need, t.Request = provider.OAEP, *r; t.MGFHash == 0 {
			t.MGFHash = t.Hash
		}
	case r.Verb == op.Sign && isPKCS1:
		need, t.Padding, t.Input = provider.PKCS1, op.PadPKCS1, content
	case r.Verb == op.Decrypt && r.Padding != op.PadNone:
		need, t.Padding = provider.PKCS1, op.PadPKCS1
	}
	if forms&need == 0 {
		return op.ErrUnsupported.Errorf("cannot %s with %s padding using this key, and has no raw RSA", r.Verb, r.Padding)
	}
	return nil
}

func (rsaScheme) collect(o *Operation) (done bool, err error) {
	r, t := &o.Request, &o.Task
	out := t.Result.Output
	if t.Verb == op.Decrypt && t.Padding != op.PadNone {
		return collectUnpadded(o)
	}
	if t.Err != nil {
		return false, t.Err
	}
	if len(out) != len(o.block) || !o.Work.Public && !o.site.Provider.OnHost && !o.checks(out) {
		clear(out)
		return false, errWrongResult
	}
	switch r.Verb {
	case op.Verify:
		if !signatureMatches(r, out, o.Grant.Key.Public.Bits) {
			return true, op.ErrBadSignature.Errorf("the signature does not verify")
		}
	case op.Decrypt:
		o.Result.Output, err = o.unpad(out)
	default:
		o.Result.Output = out
	}
	return true, err
}

// checks reports whether the public exponent turns a device's result back into what was asked.
func (o *Operation) checks(result []byte) bool {
	block, ok := o.rsa().public(result)
	if ok && o.Task.Padding == op.PadPSS { // the device chose the salt
		return signatureMatches(&o.Request, block, o.Grant.Key.Public.Bits)
	}
	return ok && subtle.ConstantTimeCompare(block, o.block) == 1
}

func signatureMatches(r *op.Request, block []byte, bits int) bool {
	switch r.Padding {
	case op.PadPSS:
		return pssOf(r).Verify(block, bits, r.Input)
	case op.PadPKCS1:
		want := make([]byte, len(block))
		return encodeSignature(want, r) == nil && bytes.Equal(block, want)
	}
	return bytes.Equal(block, r.Input)
}

func (o *Operation) unpad(block []byte) ([]byte, error) {
	switch r := &o.Request; r.Padding {
	case op.PadPKCS1:
		return pad.DecodeImplicit(block, r.Input, o.rejectionSecret()), nil
	case op.PadTLS:
		return pad.DecodeTLS(block, r.Input, o.rejectionSecret(), r.Extra), nil
	case op.PadOAEP:
		return oaepOf(r).Decode(block)
	}
	return block, nil
}

const premasterSize = 48

// collectUnpadded takes a decryption that the device unpadded itself. For
// v1.5 it pads again, so that a refusal gets the same substitute as anywhere
// else. The device's own timing may still tell; `status` warns of that.
func collectUnpadded(o *Operation) (done bool, err error) {
	t := &o.Task
	if t.Err != nil && !errors.Is(t.Err, op.ErrDecrypt) {
		return false, t.Err
	}
	if n := len(t.Result.Output); n > len(o.block) || t.Padding == op.PadTLS && n != premasterSize {
		clear(t.Result.Output)
		return false, errWrongResult
	}
	if t.Padding == op.PadOAEP || o.site.Key.Forms&provider.AsAsked != 0 {
		o.Result.Output = t.Result.Output
		return true, t.Err
	}
	defer clear(t.Result.Output)
	block := make([]byte, len(o.block))
	if t.Err != nil || pad.EncodeEncryption(block, t.Result.Output) != nil {
		clear(block)
	}
	o.Result.Output, err = o.unpad(block)
	return true, err
}
