package worker

import (
	"context"
	"errors"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc"
)

// Run implements provider.Provider.
func (p *Provider) Run(batch []*provider.Task) {
	for _, task := range batch {
		if task.Err = p.run(task); errors.Is(task.Err, context.DeadlineExceeded) {
			task.Err = op.ErrDeadline.Errorf("the device did not answer in time")
		}
	}
}

func (p *Provider) run(task *provider.Task) error {
	ctx, timeout := context.Background(), time.Duration(0)
	if !task.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, task.Deadline)
		defer cancel()
		timeout = max(time.Until(task.Deadline), 1)
	}
	if st, ok := task.Stream.(*stream); ok {
		update := &ipc.Update{Stream: st.handle, Timeout: timeout, Final: task.Final, Input: task.Input}
		return st.in.call(ctx, update, &update.Span, task, st.class)
	}
	a, err := p.attached()
	if err != nil {
		return err
	}
	return a.withKey(ctx, task.Key, func(handle uint32) error {
		operate := &ipc.Operate{Key: handle, Timeout: timeout, Request: task.Request}
		return a.call(ctx, operate, &operate.Span, task, task.Algorithm.Info().Class)
	})
}

// call sends a request whose input is task's, and stores the result in task.
func (a *attachment) call(ctx context.Context, request ipc.Request, span *ipc.Span, task *provider.Task, class op.Class) error {
	if len(task.Input)+len(task.Extra)+len(task.Secret) > ipc.MaxInput {
		result, err := a.bulk.call(a.link, request, span, task, class)
		if err == nil {
			task.Result = result
		}
		return a.check(err)
	}
	var reply ipc.Output
	if err := a.link.Call(ctx, request, &reply); err != nil {
		return a.check(err)
	}
	task.Result.Output, task.Result.Tag = append(task.Result.Output, reply.Result.Output...), reply.Result.Tag
	clear(reply.Result.Output)
	return nil
}

// A stream lives and dies with one attachment: half a stream is never replayed.
type stream struct {
	in     *attachment
	handle uint32
	class  op.Class
}

// OpenStream implements provider.Provider.
func (p *Provider) OpenStream(ctx context.Context, k provider.Key, request op.Request) (provider.Stream, error) {
	a, err := p.attached()
	if err != nil {
		return nil, err
	}
	var opened ipc.Handle
	err = a.withKey(ctx, k, func(handle uint32) error {
		return a.check(a.link.Call(ctx, &ipc.OpenStream{Key: handle, Request: request}, &opened))
	})
	if err != nil {
		return nil, err
	}
	return &stream{a, opened.Value, request.Algorithm.Info().Class}, nil
}

func (s *stream) Copy(ctx context.Context) (provider.Stream, error) {
	var twin ipc.Handle
	if err := s.in.link.Call(ctx, &ipc.CopyStream{Handle: ipc.Handle{Value: s.handle}}, &twin); err != nil {
		return nil, s.in.check(err)
	}
	return &stream{s.in, twin.Value, s.class}, nil
}

func (s *stream) Close() { s.in.release(s.handle) }
