package worker

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// errElsewhere says that a key cannot be used in the worker that was chosen, though it may in another.
var errElsewhere = op.ErrUnavailable.Errorf("no worker that sees the key is up yet")

// primary returns the worker that finds and changes stored keys, or nil. Some
// modules read their objects only when they start, so it is the worker that
// made the last change, or while that is down the one that started last.
func (p *Provider) primary() (primary *attachment) {
	if a := p.keeper.Load().current.Load(); a != nil && a.dismissal.Load() == nil {
		return a
	}
	for _, s := range p.workers {
		if a := s.current.Load(); a != nil && a.dismissal.Load() == nil && (primary == nil || a.born.After(primary.born)) {
			primary = a
		}
	}
	return primary
}

// A burden is a count of a worker's that [Provider.choose] keeps level.
type burden func(*attachment) *atomic.Int32

func running(a *attachment) *atomic.Int32 { return &a.running }
func streams(a *attachment) *atomic.Int32 { return &a.streams }

// choose picks a worker for work with k, which may be nil, and adds one to its
// burden. The caller takes that off again.
func (p *Provider) choose(k *key, of burden, probe bool) (*attachment, error) {
	if len(p.workers) > 1 { // or callers that come together would all see the same one idle
		p.choosing.Lock()
		defer p.choosing.Unlock()
	}
	var best *attachment
	var bestCost [3]int32
	for i, s := range p.workers {
		a := s.current.Load()
		if a == nil || a.dismissal.Load() != nil || k != nil && !k.mayGoTo(a) {
			continue
		}
		// Among equals the first wins, so light work loads its keys in few workers.
		cost := [3]int32{one(a.suspect.Load() || !a.alive()), of(a).Load(), one(k != nil && !k.isIn(a))}
		if probe { // any worker's module may have fallen back to software, so probes go round them all
			cost[2] = one(int32(i) <= p.probedLast.Load())
		}
		if best == nil || slices.Compare(cost[:], bestCost[:]) < 0 {
			best, bestCost = a, cost
		}
	}
	switch {
	case best != nil:
		if of(best).Add(1); probe {
			p.probedLast.Store(int32(best.number))
		}
		return best, nil
	case k != nil && p.primary() != nil:
		return nil, errElsewhere
	}
	return nil, p.whyDown()
}

func one(condition bool) int32 {
	if condition {
		return 1
	}
	return 0
}

// withKey calls f with a worker and its handle for k, or for the device if k is nil.
func (p *Provider) withKey(ctx context.Context, k provider.Key, of burden, probe bool, f func(a *attachment, handle uint32) error) error {
	own, _ := k.(*key)
	for range p.workers {
		a, err := p.choose(own, of, probe)
		if err != nil {
			return err
		}
		err = a.withKey(ctx, own, f)
		if of(a).Add(-1); !errors.Is(err, errElsewhere) {
			return err
		}
	}
	return errElsewhere
}
