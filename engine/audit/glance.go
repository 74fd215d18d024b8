package audit

import (
	"context"

	"github.com/p11accel/p11accel/kstat"
)

// glanceOps is enough to move a counter that counts every operation.
const glanceOps = 2

// glance spares a stored key that runs in software a whole probe, which would be that much
// more work in software. It returns the standing verdict if a little work leaves the counter still.
func (w *watch) glance(ctx context.Context, e errand) (standing kstat.Finding, unchanged bool) {
	w.mu.Lock()
	if r := w.records[e.work]; r != nil {
		standing = r.finding
	}
	w.mu.Unlock()
	g := w.gauges[e.work.stat()]
	if e.why != inBackground || !e.work.stored() || standing.Verdict != kstat.Software || g.Step > 1 {
		return standing, false
	}
	p, err := openProbe(ctx, w.provider, e, ProbeWith{Named: e.key})
	if err != nil {
		return standing, false
	}
	defer p.prober.Close()
	p.lanes = 1
	before, err := g.Read(ctx)
	if err != nil || p.work(ctx, glanceOps) != nil || sleep(ctx, w.devices.Patience()) != nil {
		return standing, false
	}
	after, err := g.Read(ctx)
	if err != nil {
		return standing, false
	}
	rise, err := after.RiseSince(before)
	return standing, err == nil && rise == 0
}
