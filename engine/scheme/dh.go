package scheme

import (
	"math/big"

	"github.com/p11accel/p11accel/engine/op"
)

// dhScheme is for Diffie-Hellman in a finite field.
type dhScheme struct{}

// checkDerive is what any key agreement asks of a request, before its peer's value is read.
func (o *Operation) checkDerive() error {
	switch r := &o.Request; {
	case r.Padding != op.PadNone:
		return errPadding(r)
	case r.Verb != op.Derive:
		return errVerb(r)
	}
	return o.Grant.Needs(op.UseDecrypt)
}

func (dhScheme) accept(o *Operation) (bool, error) {
	r, k := &o.Request, o.Grant.Key.Public
	if err := o.checkDerive(); err != nil {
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
