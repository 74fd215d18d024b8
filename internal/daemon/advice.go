package daemon

import (
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/control"
)

// flags is the policy that libraries are told, when they connect and when they ask for advice.
// Read it before the algorithms, so that a list which lacks a provider's is never called settled.
func (d *daemon) flags(cfg *config.Config) ipc.Flags {
	flags := ipc.Prehash | ipc.Advises | ipc.MakesPairs
	if cfg.RequireHardware {
		flags |= ipc.RequireHardware
	}
	if cfg.Legacy {
		flags |= ipc.Legacy
	}
	if d.engine.LacksRawRSA() {
		flags |= ipc.NoRawRSA
	}
	if cfg.KeepsWork() {
		flags |= ipc.WhenFaster
	}
	if d.engine.Unsettled() {
		flags |= ipc.Unsettled
	}
	return flags
}

// kept is the work that libraries are told to do themselves.
func (d *daemon) kept(cfg *config.Config) []provider.Gainless {
	if !cfg.KeepsWork() {
		return nil
	}
	return d.engine.Gainless()
}

func (d *daemon) advise() *ipc.Advice {
	cfg := d.config()
	advice := &ipc.Advice{Flags: d.flags(cfg)}
	for _, g := range d.kept(cfg) {
		row := ipc.Keep{Algorithm: g.Algorithm, MinBits: uint32(g.MinBits), MaxBits: uint32(g.MaxBits)}
		if g.IfTuned {
			row.Condition = ipc.IfTuned
		}
		advice.Keep = append(advice.Keep, row)
	}
	if advice.Keep != nil {
		d.advised.Add(1)
	}
	return advice
}

func (d *daemon) offloadStatus(cfg *config.Config) control.Offload {
	s := control.Offload{Offload: cfg.Offload, Kept: []control.Kept{}, Advised: d.advised.Load()}
	for _, g := range d.kept(cfg) {
		s.Kept = append(s.Kept, control.Kept{
			Keys: g.String(), Algorithm: g.Algorithm.String(), MinBits: g.MinBits, MaxBits: g.MaxBits, IfTuned: g.IfTuned,
		})
	}
	return s
}
