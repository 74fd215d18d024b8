package client

import (
	"context"
	"crypto/ecdh"
	"crypto/ecdsa"

	"github.com/p11accel/p11accel/engine/op"
)

// KeyExchanger returns a P-256, P-384 or P-521 key as an [ecdh.KeyExchanger], which crypto/hpke takes.
// A named key needs the use `decrypt` for that.
func (k *Key) KeyExchanger() (ecdh.KeyExchanger, error) {
	point, ok := k.public.(*ecdsa.PublicKey)
	if !ok {
		return nil, op.ErrInvalid.Errorf("%s keys do not do ECDH: only P-256, P-384 and P-521 keys do", k.info.Key.Type)
	}
	public, err := point.ECDH()
	if err != nil {
		return nil, err
	}
	return exchanger{k, public}, nil
}

type exchanger struct {
	key    *Key
	public *ecdh.PublicKey
}

func (e exchanger) PublicKey() *ecdh.PublicKey { return e.public }
func (e exchanger) Curve() ecdh.Curve          { return e.public.Curve() }

func (e exchanger) ECDH(peer *ecdh.PublicKey) ([]byte, error) {
	return e.key.ECDHContext(context.Background(), peer)
}

// ECDHContext returns the secret that an EC key shares with peer, as [ecdh.PrivateKey.ECDH] does.
func (k *Key) ECDHContext(ctx context.Context, peer *ecdh.PublicKey) ([]byte, error) {
	result, err := k.client.Do(ctx, k, op.Request{Algorithm: op.ECDH, Verb: op.Derive, Input: peer.Bytes()})
	return result.Output, err
}
