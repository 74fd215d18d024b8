package keyring

import (
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// Forbidden returns the uses that the key's token refuses, wherever it is loaded.
func (e Entry) Forbidden() op.Uses {
	k := e.key
	if k == nil || k.source.Locator == "" {
		return 0
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	limits, loaded := provider.DecryptOnly|provider.SignOnly, false
	for _, p := range k.places {
		if p.private && p.Key != nil {
			limits, loaded = limits&p.Forms, true
		}
	}
	switch {
	case loaded && limits&provider.DecryptOnly != 0:
		return op.UseSign
	case loaded && limits&provider.SignOnly != 0:
		return op.UseDecrypt
	}
	return 0
}
