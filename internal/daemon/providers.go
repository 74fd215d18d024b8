package daemon

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm"
	"github.com/p11accel/p11accel/internal/config"
)

const (
	// successorTimeout is how long a reload waits for a slow provider that is to replace a working one.
	successorTimeout = 30 * time.Second
	// refreshTimeout is how long it waits for one that it keeps to look at its device and PIN file again.
	refreshTimeout = 2 * time.Second
)

// open never fails: a provider that cannot start is Down with the reason, and keeps trying.
func (d *daemon) open(p config.Provider) *provider.Instance {
	if p.Type == config.TypeCPU {
		return provider.NewInstance(p.Name, cpu.New(p.Kernel), true)
	}
	if p.Type == config.TypeRemote {
		return d.openPool(p)
	}
	settings := hsm.Settings{
		Name: p.Name, Module: p.Module, InitString: p.InitString, Token: p.Token, PINFile: p.PINFile,
		User: p.User, Env: p.Env, Sessions: p.Sessions, Workers: p.Workers, HangTimeout: p.HangTimeout,
	}
	if p.Type == config.TypeOpenSSL {
		return provider.NewInstance(p.Name, d.tokens.OpenOpenSSL(settings, p.OpenSSL(), p.Held), false)
	}
	return provider.NewInstance(p.Name, d.tokens.Open(settings), false)
}

// openProviders keeps each provider whose settings are unchanged, and opens
// the rest side by side, since a token may be slow to start.
func (d *daemon) openProviders(next *config.Config) []*provider.Instance {
	providers := make([]*provider.Instance, len(next.Providers))
	var opening sync.WaitGroup
	for i, p := range next.Providers {
		running, err := d.engine.Provider(p.Name)
		if err == nil && slices.ContainsFunc(d.config().Providers, func(was config.Provider) bool { return sameDevice(was, p) }) {
			providers[i] = running
		} else {
			opening.Go(func() { providers[i] = d.open(p) })
		}
	}
	opening.Wait()
	return providers
}

// sameDevice ignores counters, which the provider knows nothing of.
func sameDevice(a, b config.Provider) bool {
	a.Profiles, a.Counters, b.Profiles, b.Counters = nil, nil, nil, nil
	return reflect.DeepEqual(a, b)
}

func except(all, some []*provider.Instance) []*provider.Instance {
	return slices.DeleteFunc(slices.Clone(all), func(p *provider.Instance) bool { return slices.Contains(some, p) })
}

// checkSuccessors refuses to end a provider that works for one that does not.
// Its successor has its name or, if none has, is any provider that is new.
func checkSuccessors(running, next []*provider.Instance) (err error) {
	for _, old := range except(running, next) {
		if old.State().Down != nil || old.Disabled() {
			continue
		}
		successors := except(next, running)
		if i := slices.IndexFunc(successors, func(p *provider.Instance) bool { return p.Name == old.Name }); i >= 0 {
			successors = successors[i : i+1]
		}
		for _, p := range successors {
			if down := vet(p); down != nil {
				err = errors.Join(err, fmt.Errorf("provider %s works, and %s as now configured does not: %w; correct that, or restart the daemon to go ahead anyway", old.Name, p.Name, down))
			}
		}
	}
	return err
}

// vet says why a new provider does not work, or would not after its next restart.
func vet(p *provider.Instance) error {
	if p.State().Down != nil {
		refresh(p, successorTimeout)
	}
	if down := p.State().Down; down != nil || p.Recoverer() == nil {
		return down
	}
	ctx, cancel := context.WithTimeout(context.Background(), successorTimeout)
	defer cancel()
	return p.Recoverer().Vet(ctx)
}

func refresh(p *provider.Instance, timeout time.Duration) {
	if r := p.Recoverer(); r != nil && !p.Disabled() {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		_ = r.Refresh(ctx) // State has the outcome
	}
}
