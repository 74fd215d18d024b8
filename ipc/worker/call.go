package worker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/link"
)

// Bounds on what a worker sends, in bytes.
const (
	maxText     = 4 << 10
	maxDocument = 1 << 20 // JSON takes many times its size once decoded
	maxOutput   = ipc.MaxRequest
	maxTag      = 64
)

// baseAnswerLimit leaves room for the slowest key generation, behind another.
const baseAnswerLimit = 10 * time.Minute

// call is the one way to ask the worker something. A worker could answer every
// pulse and nothing else, so a call with no deadline has a limit, at which the
// worker is ended. One request may make many calls into the device.
func (p *process) call(ctx context.Context, request ipc.Request, reply ipc.Message) error {
	if _, bounded := ctx.Deadline(); !bounded {
		limit := p.answerLimit + 10*min(time.Duration(p.hangTimeout.Load()), 24*time.Hour)
		defer time.AfterFunc(limit, func() {
			p.kill(fmt.Errorf("the worker left a request unanswered for %v, and was ended", limit))
			p.link.Close()
		}).Stop()
	}
	return cleanError(p.link.Call(ctx, request, reply))
}

// Control makes a process a transport for a Service's commands.
func (p *process) Control(ctx context.Context, command string, argument []byte) ([]byte, error) {
	var result ipc.Document
	err := p.call(ctx, &ipc.Worker{Control: ipc.Control{Command: command, JSON: argument}}, &result)
	if len(result.JSON) > maxDocument {
		return nil, op.ErrFailed.Errorf("the worker's answer to %s has %d bytes, over the limit of %d", command, len(result.JSON), maxDocument)
	}
	return result.JSON, p.explain(err)
}

func (p *process) release(handle uint32) {
	p.link.Send(&ipc.Release{Handle: ipc.Handle{Value: handle}})
}

// explain replaces a broken link's error with the reason for it.
func (p *process) explain(err error) error {
	if !errors.Is(err, link.ErrBroken) {
		return err
	}
	select {
	case <-p.exited:
	case <-time.After(200 * time.Millisecond):
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.exitReason == nil {
		return err
	}
	return op.ErrUnavailable.Errorf("%w", p.exitReason)
}

// cleanError passes an error that the worker sent through workerError.
func cleanError(err error) error {
	if sent, ok := errors.AsType[*op.Error](err); ok {
		return workerError(sent.Code, sent.Message)
	}
	return err
}

// workerError makes an error that is fit for a log and for a client.
func workerError(code op.Code, message string) error {
	switch code {
	case op.ErrInvalid, op.ErrUnknownKey, op.ErrDenied, op.ErrUnsupported, op.ErrUnavailable, op.ErrOverloaded,
		op.ErrDeadline, op.ErrBadSignature, op.ErrDecrypt, op.ErrExists, op.ErrKeyChanged:
	default:
		code = op.ErrFailed
	}
	return &op.Error{Code: code, Message: cleanText(message)}
}

// cleanText returns a bounded copy of s, on one printable line.
func cleanText(s string) string {
	if len(s) > maxText {
		s = s[:maxText] + "..."
	}
	return plain.Text(strings.ReplaceAll(s, "\n", "; ")) // errors.Join parts its errors with line feeds
}

// storeResult appends a result from the worker to the task's, and wipes the original.
func storeResult(task *provider.Task, result op.Result) error {
	defer clear(result.Output)
	if len(result.Output) > maxOutput || len(result.Tag) > maxTag {
		return op.ErrFailed.Errorf("the worker's result has %d bytes, and its tag %d: too many", len(result.Output), len(result.Tag))
	}
	task.Result.Output, task.Result.Tag = append(task.Result.Output, result.Output...), result.Tag
	return nil
}
