package daemon

import (
	"context"
	"strconv"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/ipc/control/evidence"
	"github.com/p11accel/p11accel/kstat"
)

// fallbackName stands in for a provider in the tallies of what libraries
// computed themselves.
const fallbackName = "fallback"

func (d *daemon) kstat(ctx context.Context, _ *engine.Session, request evidence.KstatRequest) (report evidence.KstatReport, err error) {
	if request.Devices {
		report.Rows, report.Problems = d.auditor.Counters(ctx)
	}
	for _, p := range d.engine.Status() {
		extra := map[string]uint64{"errors": p.Errors, "auditprobes": 0}
		for _, tally := range p.Tallies {
			extra["auditprobes"] += tally.Audited
		}
		rows := d.ownRows(p.Name, p.Tallies, extra)
		if p.Simulated {
			rows = kstat.MarkSimulated(rows)
		}
		report.Rows = append(report.Rows, rows...)
	}
	// Fallbacks are no provider's work, so they stay out of sums until there are some.
	if fallbacks := d.engine.Fallbacks(); len(fallbacks) > 0 {
		report.Rows = append(report.Rows, d.ownRows(fallbackName, fallbacks, nil)...)
	}
	return report, ctx.Err()
}

// ownRows makes one kstat, with every statistic of the algorithm table.
func (d *daemon) ownRows(name string, tallies []engine.Tally, extra map[string]uint64) []kstat.Row {
	var rows []kstat.Row
	add := func(statistic, value string) {
		rows = append(rows, kstat.Row{Module: kstat.OwnModule, Name: name, Class: kstat.OwnClass, Statistic: statistic, Value: value})
	}
	seconds := func(t time.Time) string { return strconv.FormatFloat(float64(t.UnixMicro())/1e6, 'f', 6, 64) }
	add("class", kstat.OwnClass)
	add("crtime", seconds(d.started))
	add("snaptime", seconds(d.started.Add(time.Since(d.started))))
	counts := byStat(tallies)
	for _, statistic := range kstat.Statistics() {
		add(statistic, strconv.FormatUint(counts[statistic], 10))
	}
	for statistic, n := range extra {
		add(statistic, strconv.FormatUint(n, 10))
	}
	return rows
}
