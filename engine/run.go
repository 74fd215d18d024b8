package engine

import (
	"time"

	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/engine/scheme"
)

// A runner takes batches through their provider.
type runner struct {
	polling bool             // it is a host worker, which looks at the queue after each batch
	tasks   []*provider.Task // reused
}

func (r *runner) run(batch []*job) {
	t := batch[0].target
	t.queued.Add(int64(-len(batch)))
	now := time.Now()
	ready := r.prepare(t, batch, now)
	if len(ready) == 0 {
		return
	}
	n := len(ready)
	if room := ready[0].ticket.Batch; room > 1 {
		t.tallies.lanes.Add(uint64(room))
		t.tallies.lanesFilled.Add(uint64(n))
	}
	t.running.Add(int64(n))
	t.Run(r.tasks)
	t.running.Add(int64(-n))
	took, counter := time.Since(now), t.tallies.of(ready[0].Work)

	for _, j := range ready {
		j.busy += took / time.Duration(n)
		done, err := j.Collect()
		if !done && err != nil && j.Task.Err == nil && j.Task.Disown != nil {
			j.Task.Disown()
		}
		if done {
			j.count(counter, now.Add(took))
			if t.failure.Load() != nil && !j.Work.Public {
				t.failure.Store(nil)
			}
		}
		r.conclude(j, done, err)
	}
}

// prepare returns the jobs that now have a task in r.tasks, and sends the rest on.
func (r *runner) prepare(t *target, batch []*job, now time.Time) (ready []*job) {
	away := t.State().Down != nil || t.Refusal() != nil
	ready, r.tasks = batch[:0], r.tasks[:0]
	for _, j := range batch {
		if err := j.expired(now); err != nil {
			t.tallies.expired.Add(1)
			j.leave()
			j.finish(err)
		} else if !j.Bound() && (away || j.Grant.Stale()) {
			j.leave()
			j.route(r.polling)
		} else if err := j.Prepare(scheme.Site{Provider: t.Instance, Key: j.placed}, j.deadline); err != nil {
			r.conclude(j, false, err)
		} else {
			j.Task.Probe = j.session.probe
			ready, r.tasks = append(ready, j), append(r.tasks, &j.Task)
		}
	}
	return ready
}

// conclude sends a job on from its provider. If done is set, err is the
// answer; otherwise it is a failure that another try may mend.
func (r *runner) conclude(j *job, done bool, err error) {
	if !done && err == nil {
		j.target.enqueue(j, r.polling)
		return
	}
	retry := !done && j.failed(err)
	if j.leave(); retry {
		j.route(r.polling)
	} else {
		j.finish(err)
	}
}
