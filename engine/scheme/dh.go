package scheme

import (
	"math/big"

	"github.com/p11accel/p11accel/engine/op"
)

// dhScheme is for Diffie-Hellman in a finite field.
type dhScheme struct{}

func (dhScheme) accept(o *Operation) (bool, error) {
	r, k := &o.Request, o.Grant.Key.Public
	switch {
	case r.Padding != op.PadNone:
		return false, errPadding(r)
	case r.Verb != op.Derive:
		return false, errVerb(r)
	}
	if err := o.Grant.Needs(op.UseDecrypt); err != nil {
		return false, err
	}
	peer, p := new(big.Int).SetBytes(r.Input), new(big.Int).SetBytes(k.Public[0])
	if peer.BitLen() < 2 || peer.Cmp(p.Sub(p, big.NewInt(1))) >= 0 {
		return false, op.ErrInvalid.Errorf("the peer's DH value must be between 2 and p-2")
	}
	r.Input = peer.FillBytes(make([]byte, k.Size()))
	return false, nil
}

func (dhScheme) prepare(o *Operation) error {
	o.Task.Result.Output = o.Room
	return nil
}

func (dhScheme) collect(o *Operation) (bool, error) {
	if err := expect(&o.Task, len(o.Task.Input)); err != nil {
		return false, err
	}
	o.Result.Output = o.Task.Result.Output
	return true, nil
}
