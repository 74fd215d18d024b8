package worker

import (
	"context"
	"errors"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc"
)

// Run implements provider.Provider. A batch reaches the device's Run whole.
func (p *Provider) Run(batch []*provider.Task) {
	if len(batch) > 1 && fitsOneFrame(batch) {
		p.runBatch(batch)
	} else {
		for _, task := range batch {
			task.Err = p.run(task)
		}
	}
	for _, task := range batch {
		if errors.Is(task.Err, context.DeadlineExceeded) {
			task.Err = op.ErrDeadline.Errorf("the device did not answer in time")
		}
	}
}

// until returns a context that ends at deadline, unless that is zero.
func until(deadline time.Time) (context.Context, context.CancelFunc) {
	if deadline.IsZero() {
		return context.Background(), func() {}
	}
	return context.WithDeadline(context.Background(), deadline)
}

// timeLeft turns a deadline into a frame's timeout, and deadlineAfter turns it back. Zero is none.
func timeLeft(deadline time.Time) time.Duration {
	if deadline.IsZero() {
		return 0
	}
	return max(time.Until(deadline), 1)
}

func deadlineAfter(timeout time.Duration) time.Time {
	if timeout == 0 {
		return time.Time{}
	}
	return time.Now().Add(timeout)
}

func (p *Provider) run(task *provider.Task) error {
	ctx, cancel := until(task.Deadline)
	defer cancel()
	timeout := timeLeft(task.Deadline)
	if st, ok := task.Stream.(*stream); ok {
		update := &ipc.Update{Stream: st.handle, Timeout: timeout, Final: task.Final, Input: task.Input}
		st.in.running.Add(1)
		defer st.in.running.Add(-1)
		return st.in.send(ctx, update, &update.Span, task, st.class)
	}
	return p.withKey(ctx, task.Key, running, task.Probe, func(a *attachment, handle uint32) error {
		operate := &ipc.Operate{Key: handle, Timeout: timeout, Request: task.Request}
		return a.send(ctx, operate, &operate.Span, task, task.Algorithm.Info().Class)
	})
}

// send sends a request whose input is task's, and stores the result in task.
func (a *attachment) send(ctx context.Context, request ipc.Request, span *ipc.Span, task *provider.Task, class op.Class) error {
	// A message to sign fits in a frame with its context, and may travel in no other way.
	if class != op.ClassPublicKey && len(task.Input)+len(task.Extra)+len(task.Secret) > ipc.MaxInput {
		return a.check(a.bulk.send(a.process, request, span, task, class))
	}
	var reply ipc.Output
	if err := a.call(ctx, request, &reply); err != nil {
		return a.check(err)
	}
	return storeResult(task, reply.Result)
}

// A stream lives and dies with one attachment: half a stream is never replayed.
type stream struct {
	in     *attachment
	handle uint32
	class  op.Class
}

func (a *attachment) newStream(handle uint32, class op.Class) *stream {
	a.streams.Add(1)
	return &stream{a, handle, class}
}

// OpenStream implements provider.Provider.
func (p *Provider) OpenStream(ctx context.Context, k provider.Key, request op.Request) (opened provider.Stream, err error) {
	err = p.withKey(ctx, k, streams, false, func(a *attachment, handle uint32) error {
		var reply ipc.Handle
		if err := a.call(ctx, &ipc.OpenStream{Key: handle, Request: request}, &reply); err != nil {
			return a.check(err)
		}
		opened = a.newStream(reply.Value, request.Algorithm.Info().Class)
		return nil
	})
	return opened, err
}

func (s *stream) Copy(ctx context.Context) (provider.Stream, error) {
	var twin ipc.Handle
	if err := s.in.call(ctx, &ipc.CopyStream{Handle: ipc.Handle{Value: s.handle}}, &twin); err != nil {
		return nil, s.in.check(err)
	}
	return s.in.newStream(twin.Value, s.class), nil
}

func (s *stream) Close() {
	s.in.release(s.handle)
	s.in.streams.Add(-1)
}
