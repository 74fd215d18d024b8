package daemon

import (
	"context"
	"time"
)

// watchInterval is how often the daemon looks at what nobody tells it of.
const watchInterval = time.Second

// watch runs until ctx ends.
func (d *daemon) watch(ctx context.Context) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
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
