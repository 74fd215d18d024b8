package client

import (
	"context"
	"crypto"
	"reflect"

	"github.com/p11accel/p11accel/engine/op"
)

// MessageOptions are the [crypto.SignerOpts] of an ML-DSA signature.
type MessageOptions struct {
	Context string // of at most 255 bytes; the verifier needs the same one
}

// HashFunc returns zero, since the message is signed whole.
func (MessageOptions) HashFunc() crypto.Hash { return 0 }

func (k *Key) signMessage(ctx context.Context, r op.Request, opts crypto.SignerOpts) ([]byte, error) {
	if opts != nil {
		r.Hash, r.Extra = opts.HashFunc(), contextOf(opts)
	}
	if len(r.Input) > op.MaxMessage && r.Hash == 0 && r.Algorithm.Info().TakesMu {
		h, err := k.info.Key.StartMu(r.Extra)
		if err != nil {
			return nil, err
		}
		mu := make([]byte, op.MuSize)
		_, _ = h.Write(r.Input) // a hash never fails
		_, _ = h.Read(mu)
		r.Hash, r.Extra, r.Input = op.Mu, nil, mu
	}
	result, err := k.client.Do(ctx, k, r)
	return result.Output, err
}

// contextOf finds the field Context by its name, so that this package need not import the library whose options these are.
func contextOf(opts crypto.SignerOpts) []byte {
	if v := reflect.Indirect(reflect.ValueOf(opts)); v.Kind() == reflect.Struct {
		if field := v.FieldByName("Context"); field.Kind() == reflect.String {
			return []byte(field.String())
		}
	}
	return nil
}
