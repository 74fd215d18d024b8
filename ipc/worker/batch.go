package worker

import (
	"context"
	"errors"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc"
)

// A member is a task of a batch, and the key that it was last sent with.
type member struct {
	*provider.Task
	held *heldKey
}

// fitsOneFrame reports whether tasks can travel as an ipc.Batch. Only very long
// OAEP labels keep a batch of the engine's from doing so.
func fitsOneFrame(tasks []*provider.Task) bool {
	size := 0
	for _, task := range tasks {
		if task.Stream != nil {
			return false
		}
		size += ipc.BodySize(&ipc.Operate{Request: task.Request})
	}
	return len(tasks) <= ipc.MaxBatch && size <= ipc.MaxInput
}

// runBatch sends tasks together. Those whose keys the device has lost go
// together once more, with their keys loaded again, and those that need
// another worker go alone.
func (p *Provider) runBatch(tasks []*provider.Task) {
	members := make([]member, len(tasks))
	for i, task := range tasks {
		members[i].Task = task
	}
	first, _ := tasks[0].Key.(*key)
	a, err := p.choose(first, running, tasks[0].Probe)
	if err != nil {
		failAll(members, err)
	} else {
		ctx, cancel := until(lastDeadline(tasks))
		defer cancel()
		for _, m := range a.sendBatch(ctx, a.sendBatch(ctx, members)) {
			m.Err = op.ErrFailed.Errorf("%w", m.Err)
		}
		a.running.Add(-1)
	}
	for _, task := range tasks {
		if errors.Is(task.Err, errElsewhere) {
			task.Err = p.run(task)
		}
	}
}

// lastDeadline is zero if any task has none.
func lastDeadline(tasks []*provider.Task) (last time.Time) {
	for _, task := range tasks {
		if task.Deadline.IsZero() {
			return time.Time{}
		}
		if task.Deadline.After(last) {
			last = task.Deadline
		}
	}
	return last
}

// sendBatch makes one round trip, and returns the members whose keys the device has lost.
func (a *attachment) sendBatch(ctx context.Context, members []member) (lost []member) {
	request, sent := ipc.Batch{Operations: make([]ipc.Operate, 0, len(members))}, members[:0]
	for _, m := range members {
		handle := a.device
		if k, ok := m.Key.(*key); ok {
			if m.held, m.Err = k.in(ctx, a, m.held); m.Err != nil {
				continue
			}
			handle = m.held.Handle
		}
		request.Operations = append(request.Operations, ipc.Operate{Key: handle, Timeout: timeLeft(m.Deadline), Request: m.Request})
		sent = append(sent, m)
	}
	if len(sent) == 0 {
		return nil
	}
	var reply ipc.Outcomes
	err := a.call(ctx, &request, &reply)
	if err == nil && len(reply.Each) != len(sent) {
		for _, o := range reply.Each {
			clear(o.Result.Output)
		}
		err = op.ErrFailed.Errorf("the worker answered %d tasks with %d outcomes", len(sent), len(reply.Each))
	}
	if err != nil {
		failAll(sent, a.check(err))
		return nil
	}
	for i, m := range sent {
		if o := reply.Each[i]; o.Status == 0 {
			m.Err = storeResult(m.Task, o.Result)
		} else {
			m.Err = a.check(workerError(o.Status, o.Message))
		}
		if m.held != nil && errors.Is(m.Err, op.ErrUnknownKey) {
			lost = append(lost, m)
		}
	}
	return lost
}

func failAll(members []member, err error) {
	for _, m := range members {
		m.Err = err
	}
}

// answerBatch is the child's half: one call to the device's Run.
func (c *Child) answerBatch(operations []ipc.Operate) *ipc.Outcomes {
	tasks, batch := make([]provider.Task, len(operations)), make([]*provider.Task, 0, len(operations))
	var first entry
	for i, o := range operations {
		e, err := c.find(o.Key)
		if err == nil && first.device == nil {
			first = e
		} else if err == nil && e.owner != first.owner {
			err = op.ErrInvalid.Errorf("the tasks of a batch must be for one device")
		}
		if tasks[i] = (provider.Task{Request: o.Request, Key: e.key, Deadline: deadlineAfter(o.Timeout), Err: err}); err == nil {
			batch = append(batch, &tasks[i])
		}
	}
	if len(batch) > 0 {
		first.device.Run(batch)
	}
	reply := &ipc.Outcomes{Each: make([]ipc.Outcome, len(tasks))}
	for i := range tasks {
		reply.Each[i] = outcomeOf(&tasks[i])
	}
	return reply
}

// outcomeOf moves a result over its input, which the server wipes once it has
// replied. A plaintext or a shared secret is never longer than its input.
func outcomeOf(task *provider.Task) ipc.Outcome {
	out := task.Result.Output
	if task.Err != nil {
		clear(out)
		return ipc.Outcome{Status: op.CodeOf(task.Err), Message: task.Err.Error()}
	}
	if len(out) <= len(task.Input) {
		task.Result.Output = task.Input[:copy(task.Input, out)]
		clear(out)
	}
	return ipc.Outcome{Result: task.Result}
}
