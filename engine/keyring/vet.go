package keyring

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// Vet returns an error for each key that serves now, and that these settings
// and definitions would go on naming but could not find. It changes nothing.
// What it has no time for, it lets pass.
func (r *Ring) Vet(ctx context.Context, next Settings, defs []Definition) (losses []error) {
	began := time.Now()
	for i := range defs {
		def := &defs[i]
		if def.Locator == "" || !r.wouldMove(def, next.Providers) {
			continue
		}
		switch found := next.locate(ctx, def, began, nil); {
		case found.key != nil:
			releaseAll(found.key.close())
		case ctx.Err() != nil:
			return losses
		case found.disabled: // it may not be asked
		case def.Holders == nil:
			losses = append(losses, op.ErrInvalid.Errorf("key %q serves, and no provider would have its token: keep one that does, or delete the key first", def.Name))
		default:
			losses = append(losses, found.refusals.Err(fmt.Sprintf("key %q serves, and could not be found as now configured", def.Name)))
		}
	}
	return losses
}

// wouldMove reports whether a key that serves would have to be found somewhere new.
func (r *Ring) wouldMove(def *Definition, providers []*provider.Instance) bool {
	r.mu.Lock()
	var key *Key
	if n := r.names[def.Name]; n != nil && n.current != nil && n.problem == nil {
		key = n.current.key
	}
	r.mu.Unlock()
	if key == nil || r.unserved(def.Name, key) != nil {
		return false
	}
	running := r.settings.Load().Providers
	return key.source.Locator != def.Locator || !slices.ContainsFunc(providers, func(p *provider.Instance) bool {
		return slices.Contains(running, p) && key.MayHold(p.Name) && def.MayUse(p.Name) && slices.Contains(def.Holders, p.Name)
	})
}
