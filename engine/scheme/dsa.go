package scheme

import (
	"bytes"
	"crypto/dsa" //nolint:staticcheck // DSA is offered under `legacy: true`
	"crypto/ecdsa"
	"math/big"

	"github.com/p11accel/p11accel/engine/op"
)

// dsaScheme is for ECDSA and DSA, which sign as much of a digest as the group's order is wide.
type dsaScheme struct{}

// width is that of r and s in a signature.
func width(k op.Key) int {
	if k.Type == op.KeyDSA {
		return len(trimZeros(k.Public[1]))
	}
	return k.Size()
}

func trimZeros(number []byte) []byte { return bytes.TrimLeft(number, "\x00") }

func (dsaScheme) accept(o *Operation) (bool, error) {
	r, size := &o.Request, width(o.Grant.Key.Public)
	switch {
	case r.Padding != op.PadNone:
		return false, errPadding(r)
	case r.Verb != op.Sign && r.Verb != op.Verify:
		return false, errVerb(r)
	case len(r.Input) == 0:
		return false, op.ErrInvalid.Errorf("%s needs a digest, and the input is empty", r.Algorithm)
	}
	r.Input = r.Input[:min(len(r.Input), size)]
	if r.Verb == op.Sign {
		return false, o.Grant.Needs(op.UseSign)
	}
	if len(r.Tag) != 2*size {
		return false, op.ErrBadSignature.Errorf("the signature has %d bytes, and r and s together take %d", len(r.Tag), 2*size)
	}
	return false, nil
}

func (dsaScheme) prepare(o *Operation) error {
	o.Task.Result.Output = o.Room
	return nil
}

func (dsaScheme) collect(o *Operation) (bool, error) {
	t := &o.Task
	if t.Err != nil || t.Verb == op.Verify {
		return t.Err == nil || op.CodeOf(t.Err) == op.ErrBadSignature, t.Err
	}
	// A wrong signature can give the key away, or come from some other key.
	if !o.site.Provider.OnHost && !Verifies(o.Grant.Key.Public, t.Input, t.Result.Output) {
		clear(t.Result.Output)
		return false, errWrongResult
	}
	o.Result.Output = t.Result.Output
	return true, nil
}

// Verifies reports whether signature, which is r and then s at their fixed
// width, is an ECDSA or DSA key's signature of digest. It computes on the host.
func Verifies(k op.Key, digest, signature []byte) bool {
	size := width(k)
	public, err := k.PublicKey()
	if err != nil || len(signature) != 2*size {
		return false
	}
	r, s := new(big.Int).SetBytes(signature[:size]), new(big.Int).SetBytes(signature[size:])
	switch p := public.(type) {
	case *ecdsa.PublicKey:
		return ecdsa.Verify(p, digest, r, s)
	case *dsa.PublicKey:
		return dsa.Verify(p, digest, r, s)
	}
	return false
}
