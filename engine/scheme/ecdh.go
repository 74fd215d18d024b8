package scheme

import (
	"crypto/elliptic"
	"slices"

	"github.com/p11accel/p11accel/engine/op"
)

// ecdhScheme is for Diffie-Hellman on a curve.
type ecdhScheme struct{}

func (ecdhScheme) accept(o *Operation) (bool, error) {
	r, k := &o.Request, o.Grant.Key.Public
	if err := o.checkDerive(); err != nil {
		return false, err
	}
	// A device that multiplies a point of some other curve gives its key away, a few bits at a time.
	peer := op.Key{Type: k.Type, Public: [][]byte{uncompressed(k, r.Input)}}
	if _, err := peer.PublicKey(); err != nil {
		return false, op.ErrInvalid.Errorf("the peer's value is not a point on %s", k.Type)
	}
	r.Input = peer.Public[0]
	return false, nil
}

// uncompressed returns a copy of point, with its y if it is a compressed one on k's curve.
func uncompressed(k op.Key, point []byte) []byte {
	if _, y := elliptic.UnmarshalCompressed(k.Type.Curve(), point); y != nil {
		return slices.Concat([]byte{4}, point[1:], y.FillBytes(make([]byte, k.Size())))
	}
	return slices.Clone(point)
}

func (ecdhScheme) prepare(o *Operation) error {
	o.Task.Result.Output = o.Room
	return nil
}

// collect can check only the length: without a private key, nothing tells a right secret from a wrong one.
// A device's trials compare whole secrets.
func (ecdhScheme) collect(o *Operation) (bool, error) {
	if err := expect(&o.Task, o.Grant.Key.Public.Size()); err != nil {
		return false, err
	}
	o.Result.Output = o.Task.Result.Output
	return true, nil
}
