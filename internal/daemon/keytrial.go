package daemon

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/config"
)

// trialTimeout leaves time for the largest key on a slow token.
const trialTimeout = time.Minute

// tryKey has a new key do one operation by the way that callers' will take. A
// token may report success for a key that it did not keep, or cannot use.
func (d *daemon) tryKey(ctx context.Context, k *newKey) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	source := provider.KeySource{Locator: k.record.URI}
	if source.Locator == "" {
		source.Material = k.material
	}
	probe, err := d.engine.NewProbe(k.record.Provider, false)
	if err != nil {
		return err
	}
	defer probe.Close()
	handle, public, err := probe.Key(ctx, source)
	switch {
	case source.Locator != "" && errors.Is(err, op.ErrUnknownKey):
		return op.ErrFailed.Errorf("the token did not keep the key, and may be full: %w", err)
	case err != nil:
		return err
	case k.material != nil && !public.Type.Secret() && !public.SamePublic(*k.material):
		return op.ErrFailed.Errorf("the token kept another key than it was given")
	}
	if err := config.Certifies(k.record.Certificate, public); err != nil {
		return err
	}
	refusal := op.ErrUnsupported.Errorf("no algorithm takes it")
	for _, request := range trialsOf(public) {
		_, err := probe.Do(ctx, engine.Call{Key: handle, Request: request})
		if refusal = err; !errors.Is(err, op.ErrUnsupported) {
			break
		}
	}
	if refusal != nil {
		return fmt.Errorf("the key does not work: %w", refusal)
	}
	return nil
}

// trialsOf returns requests that need a key's private part. A provider need offer only one of them.
func trialsOf(k op.Key) (trials []op.Request) {
	sign := op.Request{Algorithm: k.Type.Algorithm(), Verb: op.Sign, Hash: crypto.SHA256, Input: randomBytes(crypto.SHA256.Size())}
	switch sign.Algorithm {
	case op.RSA:
		pkcs1, pss := sign, sign
		pkcs1.Padding, pss.Padding, pss.Size = op.PadPKCS1, op.PadPSS, len(sign.Input)
		return []op.Request{pkcs1, pss}
	case op.ECDSA, op.DSA:
		return []op.Request{sign}
	case op.DH:
		return []op.Request{{Algorithm: op.DH, Verb: op.Derive, Input: k.Public[1]}}
	}
	for _, a := range op.Algorithms() {
		if info := a.Info(); info.Secret == k.Type && (info.KeySize == 0 || info.KeySize == k.Size()) {
			r := op.Request{Algorithm: a, Verb: op.Encrypt, IV: make([]byte, info.IVSize), Input: make([]byte, 16)}
			if info.Class == op.ClassMAC {
				r.Verb = op.Digest
			}
			trials = append(trials, r)
		}
	}
	return trials
}

// usefulFor returns the uses that let a type of key do something.
func usefulFor(t op.KeyType) (uses op.Uses) {
	if t == op.KeyRSA {
		return op.AllUses
	}
	info := t.Info()
	for _, r := range trialsOf(op.Key{Type: t, Bits: info.DefaultBits, Public: make([][]byte, info.PublicParts)}) {
		if r.Verb == op.Sign || r.Verb == op.Digest {
			uses |= op.UseSign
		} else {
			uses |= op.UseDecrypt
		}
	}
	return uses
}
