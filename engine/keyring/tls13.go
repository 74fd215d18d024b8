package keyring

import (
	"slices"

	"github.com/p11accel/p11accel/engine/op"
)

// WithoutTLS13 returns, by provider, the RSA keys of a principal's that are
// meant to sign but can make no PSS signature, there or anywhere else. It asks no provider.
func (r *Ring) WithoutTLS13(who Principal) map[string][]string {
	signers := map[string]*Key{}
	r.mu.Lock()
	for label, n := range r.names {
		if n.def != nil && n.current != nil && n.def.permits(who) && n.def.Uses&op.UseSign != 0 && n.current.key.Public.Type == op.KeyRSA {
			signers[label] = n.current.key
		}
	}
	r.mu.Unlock()
	byProvider := map[string][]string{}
	for label, k := range signers {
		for _, name := range k.lacksPSSOn(r.settings.Load()) {
			byProvider[name] = append(byProvider[name], label)
		}
	}
	for _, labels := range byProvider {
		slices.Sort(labels)
	}
	return byProvider
}

// lacksPSSOn returns the providers that have k, unless one of them does PSS with it, or another still might.
func (k *Key) lacksPSSOn(s *Settings) (providers []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, p := range s.Providers {
		switch i := k.placeOn(p, true); {
		case !k.MayHold(p.Name):
		case i < 0 && k.source.Material != nil, i >= 0 && k.places[i].Forms.ServesTLS13():
			return nil
		case i >= 0 && k.places[i].Key != nil:
			providers = append(providers, p.Name)
		}
	}
	return providers
}
