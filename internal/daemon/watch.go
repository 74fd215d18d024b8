package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine/provider"
)

// How often the daemon looks at what nobody tells it of. An outage needs a
// finer clock, but each waking is most of what a daemon costs when it is idle.
const watchInterval, watchIntervalWithTokens = 4 * time.Second, time.Second

// watch runs until ctx ends.
func (d *daemon) watch(ctx context.Context) {
	for {
		interval := watchInterval
		if slices.ContainsFunc(d.engine.Providers(), func(p *provider.Instance) bool { return !p.OnHost }) {
			interval = watchIntervalWithTokens
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		d.engine.NoteOutages()
		d.sockets.repair(d.log)
		if *d.rival.Load() != nil {
			d.noteRival()
		}
	}
}

// noteRival looks at the state folder's lock, so that status need touch no file.
func (d *daemon) noteRival() { d.rival.Store(new(d.state.Rival())) }
