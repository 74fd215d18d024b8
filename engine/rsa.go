package engine

import (
	"bytes"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/pad"
)

var errWrongResult = op.ErrFailed.Errorf("its result failed the check with the public key, and was withheld")

// rsaRecipe pads in the engine wherever the provider has raw RSA, and
// otherwise passes the parameters on.
type rsaRecipe struct{}

func pssOf(r *op.Request) pad.PSS { return pad.PSS{Hash: r.Hash, MGFHash: r.MGFHash, Salt: r.Size} }
func oaepOf(r *op.Request) pad.OAEP {
	return pad.OAEP{Hash: r.Hash, MGFHash: r.MGFHash, Label: r.Extra}
}

func errPadding(r *op.Request) error {
	return op.ErrInvalid.Errorf("%s cannot %s with %s padding", r.Algorithm, r.Verb, r.Padding)
}

// accept leaves in j.block what the raw operation is to be done on.
func (rsaRecipe) accept(j *job) (bool, error) {
	size := j.key.public.Size()
	j.block = slices.Grow(j.block[:0], size)[:size]
	switch r := &j.Request; r.Verb {
	case op.Sign:
		return false, acceptSign(j)
	case op.Decrypt:
		return false, acceptDecrypt(j)
	case op.Encrypt:
		return false, acceptEncrypt(j)
	case op.Verify:
		return false, acceptVerify(j)
	default:
		return false, op.ErrInvalid.Errorf("RSA cannot %s", r.Verb)
	}
}

// setBlock takes a block from the caller.
func (j *job) setBlock(block []byte) error {
	if len(block) != len(j.block) {
		return op.ErrInvalid.Errorf("the input has %d bytes, and %s takes exactly %d", len(block), j.key.public, len(j.block))
	}
	if !below(block, trimZeros(j.key.public.Public[0])) {
		return op.ErrInvalid.Errorf("the input is not below the key's modulus")
	}
	copy(j.block, block)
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

func acceptSign(j *job) error {
	r, bits := &j.Request, j.key.public.Bits
	if r.Padding == op.PadNone {
		if err := j.setBlock(r.Input); err != nil || j.uses&op.UseRaw != 0 {
			return err
		}
	}
	if err := checkSignable(j); err != nil {
		return err
	}
	if err := j.needs(op.UseSign); err != nil {
		return err
	}
	switch r.Padding {
	case op.PadNone:
		return nil
	case op.PadPKCS1:
		return encodeSignature(j.block, r)
	case op.PadPSS:
		pss, err := pssOf(r).Resolve(bits, r.Input)
		if err != nil {
			return err
		}
		r.MGFHash, r.Size = pss.MGFHash, pss.Salt
		return pss.Encode(j.block, bits, r.Input)
	}
	return errPadding(r)
}

// checkSignable keeps signing from standing in for the uses that a key lacks.
// Signing any block is decrypting it, and so is signing a few blocks that are mostly the caller's choice.
func checkSignable(j *job) error {
	r, mayDecrypt := &j.Request, j.uses&(op.UseDecrypt|op.UseRaw) != 0
	content := r.Input
	switch {
	case r.Padding == op.PadNone:
		var isPKCS1 bool
		if content, isPKCS1 = pad.ParseSignature(j.block); isPKCS1 {
			break
		}
		salt, hashSize, isPSS := pad.ParsePSS(j.block, j.key.public.Bits)
		if !isPSS {
			return j.needs(op.UseRaw)
		}
		if !mayDecrypt && salt > hashSize {
			return j.errCouldDecrypt(fmt.Sprintf("a PSS block whose salt of %d bytes is longer than its hash", salt))
		}
		return nil
	case r.Padding != op.PadPKCS1 || r.Hash != 0:
		return nil
	}
	if !mayDecrypt && !pad.IsDigestInfo(content) {
		return j.errCouldDecrypt(fmt.Sprintf("%d bytes that are no known DigestInfo", len(content)))
	}
	return nil
}

func (j *job) errCouldDecrypt(what string) error {
	return op.ErrDenied.Errorf("key %q is for %s only, and signing %s could decrypt: add `decrypt` or `raw` to its `uses` to allow this", j.def.Name, j.uses, what)
}

func encodeSignature(block []byte, r *op.Request) error {
	content, err := pad.DigestInfo(r.Hash, r.Input)
	if err != nil {
		return err
	}
	return pad.EncodeSignature(block, content)
}

func acceptDecrypt(j *job) error {
	r, use := &j.Request, op.UseDecrypt
	switch r.Padding {
	case op.PadNone:
		use = op.UseRaw
	case op.PadPKCS1:
	case op.PadTLS:
		if n := len(r.Extra); n != 0 && n != 2 && n != 4 {
			return op.ErrInvalid.Errorf("a TLS premaster secret takes one or two versions of 2 bytes, not %d bytes", n)
		}
	case op.PadOAEP:
		if err := oaepOf(r).Check(len(j.block)); err != nil {
			return err
		}
	default:
		return errPadding(r)
	}
	if err := j.needs(use); err != nil {
		return err
	}
	return j.setBlock(r.Input)
}

func acceptEncrypt(j *job) error {
	switch r := &j.Request; r.Padding {
	case op.PadNone:
		return j.setBlock(r.Input)
	case op.PadPKCS1:
		return pad.EncodeEncryption(j.block, r.Input)
	case op.PadOAEP:
		return oaepOf(r).Encode(j.block, r.Input)
	default:
		return errPadding(r)
	}
}

func acceptVerify(j *job) (err error) {
	switch r := &j.Request; r.Padding {
	case op.PadNone:
	case op.PadPKCS1:
		err = encodeSignature(j.block, r)
	case op.PadPSS:
		_, err = pssOf(r).Resolve(j.key.public.Bits, r.Input)
	default:
		err = errPadding(r)
	}
	if err == nil && j.setBlock(j.Request.Tag) != nil {
		return op.ErrBadSignature.Errorf("the signature has the wrong length, or is not below the modulus")
	}
	return err
}

func (rsaRecipe) prepare(j *job) error {
	r, t := &j.Request, &j.task
	t.Request = op.Request{Algorithm: op.RSA, Verb: r.Verb, Input: j.block}
	t.Result.Output = j.Room
	if j.work.Public {
		t.Verb = op.Encrypt
		return nil
	}
	if r.Verb == op.Decrypt && (r.Padding == op.PadPKCS1 || r.Padding == op.PadTLS) {
		if err := j.key.rsa.deriveSecret(j); err != nil {
			return err
		}
	}
	forms := j.placed.forms
	if forms&Raw != 0 {
		return nil
	}
	need := Raw
	content, isPKCS1 := pad.ParseSignature(j.block)
	switch {
	case r.Padding == op.PadPSS:
		need, t.Request = PSS, *r
	case r.Padding == op.PadOAEP:
		if need, t.Request = OAEP, *r; t.MGFHash == 0 {
			t.MGFHash = t.Hash
		}
	case r.Verb == op.Sign && isPKCS1:
		need, t.Padding, t.Input = PKCS1, op.PadPKCS1, content
	case r.Verb == op.Decrypt && r.Padding != op.PadNone:
		need, t.Padding = PKCS1, op.PadPKCS1
	}
	if forms&need == 0 {
		return op.ErrUnsupported.Errorf("cannot %s with %s padding using this key, and has no raw RSA", r.Verb, r.Padding)
	}
	return nil
}

func (rsaRecipe) collect(j *job) (done bool, err error) {
	r, t := &j.Request, &j.task
	out := t.Result.Output
	if t.Verb == op.Decrypt && t.Padding != op.PadNone {
		return collectUnpadded(j)
	}
	if t.Err != nil {
		return false, t.Err
	}
	if len(out) != len(j.block) || !j.work.Public && !j.backend.onHost && !j.checks(out) {
		clear(out)
		return false, errWrongResult
	}
	switch r.Verb {
	case op.Verify:
		if !signatureMatches(r, out, j.key.public.Bits) {
			return true, op.ErrBadSignature.Errorf("the signature does not verify")
		}
	case op.Decrypt:
		j.result.Output, err = j.unpad(out)
	default:
		j.result.Output = out
	}
	return true, err
}

// checks reports whether the public exponent turns a device's result back into what was asked.
func (j *job) checks(result []byte) bool {
	block, ok := j.key.rsa.public(j.key.public, result)
	if ok && j.task.Padding == op.PadPSS { // the device chose the salt
		return signatureMatches(&j.Request, block, j.key.public.Bits)
	}
	return ok && subtle.ConstantTimeCompare(block, j.block) == 1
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

func (j *job) unpad(block []byte) ([]byte, error) {
	switch r := &j.Request; r.Padding {
	case op.PadPKCS1:
		return pad.DecodeImplicit(block, r.Input, j.key.rsa.secret.Load()), nil
	case op.PadTLS:
		return pad.DecodeTLS(block, r.Input, j.key.rsa.secret.Load(), r.Extra), nil
	case op.PadOAEP:
		return oaepOf(r).Decode(block)
	}
	return block, nil
}

// collectUnpadded takes a decryption that the device unpadded itself. For
// v1.5 it pads again, so that a refusal gets the same substitute as anywhere
// else. The device's own timing may still tell; `status` warns of that.
func collectUnpadded(j *job) (done bool, err error) {
	t := &j.task
	if t.Err != nil && !errors.Is(t.Err, op.ErrDecrypt) {
		return false, t.Err
	}
	if t.Padding == op.PadOAEP {
		j.result = t.Result
		return true, t.Err
	}
	defer clear(t.Result.Output)
	block := make([]byte, len(j.block))
	if t.Err != nil || pad.EncodeEncryption(block, t.Result.Output) != nil {
		clear(block)
	}
	j.result.Output, err = j.unpad(block)
	return true, err
}
