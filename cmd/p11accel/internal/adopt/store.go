package adopt

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"math/big"
	"slices"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/pad"
	"github.com/p11accel/p11accel/engine/seeded"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// store has the daemon hold each key, and proves that it signs there. A dry run only works out its users.
func (a *adoption) store() error {
	firsts, items := map[string]*item{}, a.pending()
	// Of the files that share a key, one that has a past decides its rules.
	slices.SortStableFunc(items, func(x, y *item) int { return y.precedence() - x.precedence() })
	for _, it := range items {
		if first := firsts[it.Key]; first != nil {
			it.Users, it.anyUser, it.Status, it.Problem = first.Users, first.anyUser, first.Status, first.Problem
			continue
		}
		firsts[it.Key] = it
		err := a.put(it)
		if err == nil && !a.DryRun {
			err = a.prove(it)
		}
		if errors.Is(err, link.ErrBroken) {
			return fmt.Errorf("%w; no file was replaced: run this again once the daemon is back", err)
		} else if err != nil {
			it.fail("%v", err)
		}
	}
	return nil
}

func (it *item) precedence() int {
	switch {
	case it.version:
		return 2
	case it.heirTo != "":
		return 1
	}
	return 0
}

func (a *adoption) put(it *item) (err error) {
	if it.version && !a.DryRun {
		change := control.KeyChange{Name: it.Key, Certificates: it.certificates}
		// Its warnings are of this very file, which is no reference yet.
		if _, err := a.keys.Replace(a.ctx, control.Replacement{KeyChange: change, Key: it.key, Provider: a.Provider, Source: it.source}); err != nil {
			return err
		}
	}
	if a.heldKey(it.Key) != nil {
		return a.widen(it)
	}
	key := control.NewKey{Name: it.Key, Key: it.key, Provider: a.Provider, Uses: op.DefaultUses, Users: it.Users, Groups: a.Groups, Source: it.source}
	var providers []string
	if it.heirTo != "" {
		providers, err = a.inherit(it, &key)
	}
	if err != nil || a.DryRun {
		return err
	}
	_, err = a.keys.Add(a.ctx, key, it.certificates)
	if it.imported = err == nil; it.imported && providers != nil {
		_, err = control.SetKey.Call(a.ctx, a.keys.Link, control.KeyChange{Name: it.Key, Providers: providers})
	}
	return err
}

func union(x, y []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(x, y))))
}

// widen adds this run's users to a key that the daemon had already, and takes none away.
func (a *adoption) widen(it *item) error {
	detail, err := control.ShowKey.Call(a.ctx, a.keys.Link, it.Key)
	if err != nil || detail.Allow == nil || detail.Allow.AnyUser {
		it.Users, it.anyUser = nil, true
		return err
	}
	it.anyUser = false
	change := control.KeyChange{Name: it.Key, Users: union(detail.Allow.Users, it.Users), Groups: union(detail.Allow.Groups, a.Groups)}
	wider := len(change.Users) > len(detail.Allow.Users) || len(change.Groups) > len(detail.Allow.Groups)
	if it.Users = change.Users; wider && !a.DryRun {
		_, err = control.SetKey.Call(a.ctx, a.keys.Link, change)
	}
	return err
}

// dropUnused deletes the keys that this run imported for files that then stayed as they were.
func (a *adoption) dropUnused() {
	for _, it := range a.items {
		needed := func(other *item) bool { return other.Key == it.Key && (other.Status != Failed || other.replaced) }
		if it.imported && !slices.ContainsFunc(a.items, needed) {
			_, _ = control.DeleteKey.Call(a.ctx, a.keys.Link, control.Removal{Name: it.Key}) // another run uses one that is left
		}
	}
}

// prove has the daemon sign as TLS 1.3 does, and verifies that here, with the public key from the file.
func (a *adoption) prove(it *item) error {
	key, err := a.signer.OpenKey(a.ctx, it.Key)
	if err != nil {
		return err
	}
	defer key.Close()
	r := op.Request{Algorithm: it.key.Type.Algorithm(), Verb: op.Sign, Input: []byte("p11accel is adopting this key. " + rand.Text())}
	hash := crypto.SHA256
	if rule, _ := it.key.PSS(); r.Algorithm == op.RSA {
		if rule.Hash != 0 {
			hash = rule.Hash
		}
		r.Padding, r.Hash, r.MGFHash, r.Size = op.PadPSS, hash, rule.MGFHash, max(hash.Size(), int(rule.MinSalt))
	}
	if !it.key.Type.Seeded() {
		sum := hash.New()
		sum.Write(r.Input)
		r.Input = sum.Sum(nil)
	}
	result, err := a.signer.Do(a.ctx, key, r)
	if err != nil {
		return fmt.Errorf("the daemon does not sign with it: %w", err)
	}
	if !verifies(it.key, &r, result.Output) {
		return errors.New("the daemon's signature with it does not verify")
	}
	return nil
}

func verifies(key op.Key, r *op.Request, signature []byte) bool {
	if key.Type.Seeded() {
		return seeded.Verifies(key, r, signature)
	}
	public, _ := key.PublicKey() // what has none verifies nothing
	switch public := public.(type) {
	case *rsa.PublicKey:
		// Package rsa cannot verify for a key whose mask is bound to a hash of its own.
		encoded := new(big.Int).Exp(new(big.Int).SetBytes(signature), big.NewInt(int64(public.E)), public.N).FillBytes(make([]byte, public.Size()))
		return pad.PSS{Hash: r.Hash, MGFHash: r.MGFHash, Salt: r.Size}.Verify(encoded, public.N.BitLen(), r.Input)
	case *ecdsa.PublicKey:
		half := len(signature) / 2
		return ecdsa.Verify(public, r.Input, new(big.Int).SetBytes(signature[:half]), new(big.Int).SetBytes(signature[half:]))
	}
	return false
}
