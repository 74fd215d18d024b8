// Package speed measures the daemon's providers as `openssl speed` measures a
// library, sets them beside the host's OpenSSL, and advises what to offload.
// Start at [Run].
package speed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/kstat"
)

// A lone caller's latency settles in this share of a run's time.
const latencyShare = 4

type runner struct {
	Options
	daemon    control.Transport
	providers []target
	ordered   bool // work goes to the first provider that can do it
	report    Report
}

// Run measures what o, which has passed [Options.Check], asks for. If it is
// interrupted or the daemon goes, it returns what it has as well as the error.
func Run(ctx context.Context, daemon control.Transport, o Options) (*Report, error) {
	r := &runner{Options: o, daemon: daemon, report: Report{Rows: []Row{}}}
	if err := r.survey(ctx); err != nil {
		return nil, err
	}
	tests, err := r.chooseTests(ctx)
	if err != nil {
		return nil, err
	}
	for _, t := range tests {
		if err = r.runTest(ctx, t); err != nil {
			break
		}
	}
	r.report.Comparisons = compare(r.report.Rows, r.report.Host)
	r.report.Warning = busyWarning(r.report.Host)
	if err == nil && o.Advise {
		err = r.advise(ctx)
	}
	r.report.Incomplete = r.report.Incomplete || err != nil || len(r.report.Rows) == 0
	return &r.report, err
}

func (r *runner) chooseTests(ctx context.Context) ([]test, error) {
	tests, err := r.tests()
	switch {
	case err != nil:
		return nil, err
	case r.Key != "":
		return r.testsForKey(ctx, tests)
	case len(tests) > 0:
		return tests, nil
	case r.Advise:
		return r.defaults(adviseByDefault)
	case r.Compare:
		return r.defaults(compareByDefault)
	}
	return catalogue(), nil
}

// defaults are tests that no one asked for, so the daemon need not offer them.
func (r *runner) defaults(names []string) ([]test, error) {
	tests, err := testsNamed(names)
	for i := range tests {
		tests[i].named = false
	}
	return slices.DeleteFunc(tests, func(t test) bool {
		// A provider that is away may never have said what it offers.
		return !slices.ContainsFunc(r.providers, func(p target) bool { return p.offers(t) || p.away != nil && t.algorithm == op.RSA })
	}), err
}

func (r *runner) testsForKey(ctx context.Context, asked []test) ([]test, error) {
	key, err := r.namedKey(ctx)
	if err != nil {
		return nil, err
	}
	if len(asked) == 0 {
		asked = catalogue()
	}
	var tests []test
	for _, t := range asked {
		if t.fits(key) {
			tests = append(tests, t)
		} else if t.named {
			return nil, op.ErrInvalid.Errorf("key %q is %s, which cannot run %s", r.Key, key, t.name)
		}
	}
	if len(tests) == 0 {
		return nil, op.ErrInvalid.Errorf("key %q is %s, and no test is for that size", r.Key, key)
	}
	return tests, nil
}

// runTest measures t on each provider, and then on the host if any could.
func (r *runner) runTest(ctx context.Context, t test) error {
	var declined []Skip
	measured := false
	for _, p := range r.providers {
		row, err := r.measureProvider(ctx, t, p)
		if err == nil {
			r.report.Rows, measured = append(r.report.Rows, row), true
			if r.Advise && !r.Compare && r.ordered {
				break // the rest would get none of this work
			}
			continue
		}
		// Only a daemon that still answers can have meant just this provider.
		if _, gone := r.processorTime(ctx); gone != nil {
			return gone
		}
		skip := Skip{Algorithm: t.name, Provider: p.name, Reason: err.Error()}
		if slices.Contains(refusals, op.CodeOf(err)) || p.away != nil {
			declined = append(declined, skip)
		} else {
			r.report.Skipped, r.report.Incomplete = append(r.report.Skipped, skip), true
		}
	}
	r.report.Skipped = append(r.report.Skipped, declined...)
	r.report.Incomplete = r.report.Incomplete || t.named && !measured
	if !measured || !r.usesHost() {
		return nil
	}
	return r.measureHosts(ctx, t, r.sizes(t))
}

// refusals are the errors of a provider that works, but not on this.
var refusals = []op.Code{op.ErrUnsupported, op.ErrNotHardware, op.ErrUnknownKey}

// connections returns how many callers to use: beside the host, by default,
// enough to keep every core and a card's queue busy.
func (r *runner) connections(t test) int {
	cores := runtime.GOMAXPROCS(0)
	switch {
	case r.Multi > 0 || !r.usesHost():
		return max(r.Multi, 1)
	case t.isBulk():
		return max(cores, min(4*cores, 24)) // each takes shared memory
	}
	return max(cores, min(12*cores, 256))
}

func (r *runner) measureProvider(ctx context.Context, t test, p target) (Row, error) {
	row := Row{Algorithm: t.name, Provider: p.name, Simulated: p.simulated, test: t}
	if p.away != nil {
		return row, p.away
	}
	w, err := r.openWorkload(ctx, t, p, r.connections(t))
	if err != nil {
		return row, err
	}
	defer w.close()
	for _, verb := range t.verbs(r.Decrypt) {
		for _, size := range r.sizes(t) {
			calls, err := w.calls(ctx, verb, size, max(r.AsyncJobs, 1))
			if verb == op.Verify && errors.Is(err, op.ErrUnsupported) { // many a device only signs with a key that it holds
				r.report.Skipped = append(r.report.Skipped, Skip{t.name, verb.String(), p.name, err.Error()})
				continue
			}
			if err != nil {
				return row, err
			}
			r.announce(row, verb, size)
			point, err := r.measurePoint(ctx, calls, verb, size)
			r.conclude(err, point)
			if err != nil {
				return row, err
			}
			row.Points = append(row.Points, point)
		}
	}
	r.say("Verifying %s on %s: ", t.name, row.who())
	r.judge(ctx, &row)
	r.say("%s\n", row.verdictText())
	return row, nil
}

func (r *runner) measurePoint(ctx context.Context, calls []meter.Call, verb op.Verb, size int) (Point, error) {
	before, errBefore := r.processorTime(ctx)
	timing, err := meter.Run(ctx, r.duration(), calls...)
	after, errAfter := r.processorTime(ctx)
	if err := cmp.Or(err, errBefore, errAfter); err != nil {
		return Point{}, err
	}
	if timing.CPU = after - before; timing.CPU < 0 {
		return Point{}, errors.New("a worker restarted during the run")
	}
	point := newPoint(verb, size, len(calls), timing)
	if len(calls) > 1 && r.Compare {
		timing, err = meter.Run(ctx, r.duration()/latencyShare, calls[0])
	}
	if len(calls) == 1 || r.Compare {
		point.Latency = 1 / timing.Rate()
	}
	return point, err
}

// processorTime is that of this process, the daemon and its workers together.
func (r *runner) processorTime(ctx context.Context) (time.Duration, error) {
	own, err := meter.CPU(os.Getpid())
	if err != nil {
		return 0, err
	}
	theirs, err := ask(ctx, r, control.CPUTime, control.None{})
	return own + theirs, err
}

// judge has the daemon verify a row. Devices keep small buffers in software, so
// `hardware` is extended only to sizes above one that earned it.
func (r *runner) judge(ctx context.Context, row *Row) {
	main := 0
	if row.test.isBulk() {
		main = len(row.Points) - 1
	}
	row.Verdict, row.Reason = r.verdict(ctx, *row, row.Points[main])
	settled := row.test.isBulk() && row.Verdict != kstat.Hardware
	for i := range row.Points {
		p := &row.Points[i]
		if p.Verdict = row.Verdict; i != main && !settled {
			p.Verdict, _ = r.verdict(ctx, *row, *p)
			settled = p.Verdict == kstat.Hardware
		}
	}
}

func (r *runner) say(format string, args ...any) {
	if r.Progress != nil {
		fmt.Fprintf(r.Progress, format, args...)
	}
}

func (r *runner) announce(row Row, verb op.Verb, size int) {
	r.say("Doing %s %s%s on %s: ", row.Algorithm, verb, atSize(size), row.who())
}

func (r *runner) conclude(err error, p Point) {
	if err != nil {
		r.say("stopped\n")
		return
	}
	r.say("%d in %.2fs\n", p.Operations, p.Seconds)
}
