package keyring

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"sync"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// transparentKeys are those that callers bring themselves. Each is shared
// within one user, and ends with its last holder.
type transparentKeys struct {
	hashKey [32]byte

	mu    sync.Mutex
	total int
	users map[Account]*account
}

// An account lasts while its user has keys, or is loading one.
type account struct {
	keys     map[[32]byte]*Version // by a keyed hash of all their parts
	loading  int
	checking chan struct{} // full while one of its keys is being validated
}

// Load takes a copy of a transparent key, and places it on the first provider
// that takes it, or on the pinned one. op.ErrUnsupported declines it.
func (r *Ring) Load(ctx context.Context, who Principal, material op.Key, pinned string) (*Version, error) {
	if err := who.Check(); err != nil {
		return nil, err
	}
	settings := r.settings.Load()
	v, err := r.transparent.load(ctx, who, material, settings)
	if err != nil {
		return nil, err
	}
	if err := settings.place(ctx, v.key, pinned); err != nil {
		v.Release()
		return nil, err
	}
	return v, nil
}

// Borrow returns a key that one provider generates or finds, under no name and
// no rules. It is for the daemon's own tests. It also returns the public half.
func Borrow(ctx context.Context, p *provider.Instance, source provider.KeySource) (*Version, op.Key, error) {
	k, _, err := loadFrom(ctx, p, source)
	if err != nil {
		return nil, op.Key{}, err
	}
	return unnamed(k), k.Public, nil
}

// Transparent returns how many transparent keys there are.
func (r *Ring) Transparent() int {
	r.transparent.mu.Lock()
	defer r.transparent.mu.Unlock()
	return r.transparent.total
}

func (t *transparentKeys) load(ctx context.Context, who Principal, material op.Key, settings *Settings) (*Version, error) {
	hash := t.hashOf(material)
	t.mu.Lock()
	defer t.mu.Unlock()
	a := t.account(who)
	if twin := a.keys[hash]; twin != nil && twin.holds.join() {
		return twin, nil
	}
	a.loading++
	t.mu.Unlock()
	checked, err := a.check(ctx, material, settings.Legacy)
	t.mu.Lock()
	a.loading--
	defer t.tidy(who, a)
	if err != nil {
		return nil, err
	}
	if twin := a.keys[hash]; twin != nil && twin.holds.join() {
		checked.Wipe()
		return twin, nil
	}
	if err := settings.Transparent.Check(who, int64(len(a.keys)+1), int64(t.total+1), "keys loaded", "keys"); err != nil {
		checked.Wipe()
		return nil, err
	}
	v := unnamed(newKey(provider.KeySource{Material: &checked}, checked))
	a.keys[hash], t.total = v, t.total+1
	closeKey := v.unheld
	v.unheld = func() {
		closeKey()
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.total--; a.keys[hash] == v {
			delete(a.keys, hash)
			t.tidy(who, a)
		}
	}
	return v, nil
}

func (t *transparentKeys) account(who Principal) *account {
	if t.users[who.account] == nil {
		t.users[who.account] = &account{keys: map[[32]byte]*Version{}, checking: make(chan struct{}, 1)}
	}
	return t.users[who.account]
}

func (t *transparentKeys) tidy(who Principal, a *account) {
	if len(a.keys)+a.loading == 0 {
		delete(t.users, who.account)
	}
}

func (t *transparentKeys) all() (keys []*Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, a := range t.users {
		for _, v := range a.keys {
			keys = append(keys, v.key)
		}
	}
	return keys
}

// check runs one [provider.CheckKey] at a time for a user. It computes outside
// the fair queue, so a flood of large keys would otherwise take every core.
func (a *account) check(ctx context.Context, material op.Key, legacy bool) (op.Key, error) {
	select {
	case a.checking <- struct{}{}:
		defer func() { <-a.checking }()
		return provider.CheckKey(material, legacy)
	case <-ctx.Done():
		return op.Key{}, ctx.Err()
	}
}

// hashOf covers every part: a match on the modulus alone would let a caller
// with a public key and made-up primes borrow someone's private key.
func (t *transparentKeys) hashOf(k op.Key) [32]byte {
	mac := hmac.New(sha256.New, t.hashKey[:])
	mac.Write([]byte{byte(k.Type), byte(len(k.Public))})
	for _, parts := range [][][]byte{k.Public, k.Private} {
		for _, part := range parts {
			mac.Write(binary.BigEndian.AppendUint32(nil, uint32(len(part))))
			mac.Write(part)
		}
	}
	return [32]byte(mac.Sum(nil))
}

// place loads k into the first provider that takes it, so that a key which
// none will take is declined now. One that is away gets the benefit of the doubt.
func (s *Settings) place(ctx context.Context, k *Key, pinned string) error {
	var reasons provider.Refusals
	work := provider.PrivateWork(k.Public)
	for _, p := range s.Providers {
		if pinned != "" && pinned != p.Name {
			continue
		}
		state := p.State()
		if away := state.Down != nil || p.Disabled(); away || k.Public.Type.Secret() {
			return nil
		}
		err := state.Offers(work)
		if err == nil {
			err = k.loadOn(ctx, p, state)
		}
		if err == nil || errors.Is(err, op.ErrUnavailable) {
			return nil
		}
		reasons.Add(p, work.Algorithm, err)
	}
	return reasons.Err("cannot load this " + k.Public.String() + " key")
}

func (k *Key) loadOn(ctx context.Context, p *provider.Instance, state *provider.State) error {
	placed, err := k.On(p, state)
	if !errors.Is(err, ErrLoading) {
		return err
	}
	select {
	case <-placed.done:
		return placed.err
	case <-ctx.Done():
		return ctx.Err()
	}
}
