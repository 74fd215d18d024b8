package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/control"
)

// run starts the rig, plays the plan under load, and judges the outcome. It stops
// at the first trouble, so that the logs end there. The report is nil if nothing started.
func run(ctx context.Context, s settings) (_ *report, err error) {
	r := &rig{hangTimeout: s.hangTimeout, sessions: sessionLimits[0]}
	defer func() { err = errors.Join(err, r.close()) }()
	if err := r.start(ctx); err != nil {
		return nil, err
	}
	out := &report{rig: r, faults: map[string]int{}}
	stopLoad := r.load(ctx)
	err = r.play(ctx, s, out)
	stopLoad()
	if ctx.Err() != nil {
		return out, errors.New("interrupted")
	}
	if err == nil {
		err = r.trouble()
	}
	if err != nil {
		return out, fmt.Errorf("%w\n%s", err, r.logs())
	}
	return out, r.judge(ctx, out)
}

// load starts the scrapes and every site's callers. stop lets the handshakes under way finish.
func (r *rig) load(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var callers sync.WaitGroup
	callers.Go(func() { r.scrape(ctx) })
	for _, s := range r.sites {
		clients := s.clients()
		for range callersPerSite {
			callers.Go(func() { s.call(ctx, r, clients) })
		}
	}
	return func() { cancel(); callers.Wait() }
}

func (r *rig) play(ctx context.Context, s settings, out *report) error {
	began, played := time.Now(), 0
	defer func() { out.elapsed = time.Since(began) }()
	if err := r.settle(ctx); err != nil {
		return err
	}
	for _, act := range plan(s.seed, s.faults) {
		watched := r.watch(act.spares)
		out.series = append(out.series, watched...)
		for _, step := range act.steps {
			played++
			fmt.Fprintf(s.progress, "%s  %3d/%d  %s\n", time.Now().Format("15:04:05.000"), played, s.faults, step.name)
			out.faults[step.name]++
			err := step.cause(r, ctx, step)
			if err == nil && step.hasty && played < s.faults {
				continue
			}
			if err == nil {
				err = r.settle(ctx)
			}
			if err = errors.Join(err, r.trouble(), ctx.Err()); err != nil {
				return fmt.Errorf("after fault %d (%s): %w", played, step.name, err)
			}
			pause(ctx, time.Until(began.Add(s.duration*time.Duration(played)/time.Duration(s.faults))))
			for _, series := range watched {
				series.sample()
			}
		}
	}
	return nil
}

// settle waits until the card is up and every site is using it.
func (r *rig) settle(ctx context.Context) error {
	if err := r.awaitCard(ctx); err != nil {
		return err
	}
	return r.awaitProgress(ctx)
}

func (r *rig) trouble() (err error) {
	for _, s := range r.sites {
		err = errors.Join(err, s.trouble())
	}
	return errors.Join(err, r.monitor.trouble())
}

// judge closes the books, and looks for whatever has grown or been left behind.
func (r *rig) judge(ctx context.Context, out *report) error {
	if err := r.stopProxies(); err != nil {
		return err
	}
	var last control.DaemonStatus
	if err := r.awaitStatus(ctx, "the daemon to let go of the proxies' connections and keys", func(s control.DaemonStatus) bool {
		last = s
		return s.Connections == 1 && s.TransparentKeys == 0 && s.Streams == 0 && s.Providers[0].Queued == 0
	}); err != nil {
		return err
	}
	r.books.add(last)
	operations, err := r.card.Get(hsmtest.Operations)
	if err != nil {
		return err
	}
	out.cardOperations = int64(operations)
	err = errors.Join(r.books.check(r.handshakes(), out.cardOperations), r.checkOrphans(ctx))
	for _, series := range out.series {
		err = errors.Join(err, series.check())
	}
	return err
}
