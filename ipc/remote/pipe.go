package remote

import (
	"context"
	"math"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/p11accel/p11accel/engine/op"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

// A message of pipeBatch requests, whose inputs have up to maxPiped bytes, stays under maxRequest.
const pipeBatch, maxPiped = 24, 2048

// A pipe is a link's end of SignMany. It opens with the first signature, and its link ends with it.
type pipe struct {
	opened sync.Once
	queue  chan *pb.SignCall
	broken chan struct{}

	mu      sync.Mutex
	last    uint64
	waiting map[uint64]chan *pb.SignAnswer
}

var errBroken = op.ErrUnavailable.Errorf("the connection was lost")

// sign is KeyService.Sign, at less cost.
func (l *link) sign(ctx context.Context, request *pb.SignRequest) ([]byte, error) {
	if len(request.Input) > maxInput {
		return l.signLong(ctx, request)
	}
	if len(request.Input) > maxPiped {
		answer, err := l.keys.Sign(ctx, request)
		if err != nil {
			return nil, fromStatus(err)
		}
		return answer.Signature, nil
	}
	p := &l.pipe
	p.opened.Do(l.openPipe)
	deadline, _ := ctx.Deadline()
	call := &pb.SignCall{Request: request, TimeoutMs: uint32(min(max(time.Until(deadline).Milliseconds(), 1), math.MaxUint32))}
	// It may still be queued after this returns, when the engine has reused the task's memory.
	request.Input, request.Context = append([]byte(nil), request.Input...), append([]byte(nil), request.Context...)
	answered := make(chan *pb.SignAnswer, 1)
	p.mu.Lock()
	p.last++
	call.Id, p.waiting[p.last] = p.last, answered
	p.mu.Unlock()
	for queue := p.queue; ; queue = nil {
		select {
		case queue <- call:
		case answer := <-answered:
			if answer.Code != 0 {
				return nil, fromStatus(status.Error(codes.Code(answer.Code), answer.Message))
			}
			return answer.Signature, nil
		case <-p.broken:
			if len(answered) == 0 {
				return nil, errBroken
			}
		case <-ctx.Done():
			p.take(call.Id)
			return nil, op.ErrDeadline.Errorf("it did not answer in time")
		}
	}
}

func (p *pipe) take(id uint64) chan *pb.SignAnswer {
	p.mu.Lock()
	defer p.mu.Unlock()
	answered := p.waiting[id]
	delete(p.waiting, id)
	return answered
}

func (l *link) openPipe() {
	p := &l.pipe
	p.queue, p.broken, p.waiting = make(chan *pb.SignCall, callsPerServer), make(chan struct{}), map[uint64]chan *pb.SignAnswer{}
	go func() {
		defer close(p.broken)
		defer l.end(errLost)
		stream, err := l.keys.SignMany(context.Background()) // closing the link ends it
		if err != nil {
			return
		}
		go p.send(stream)
		for batch, err := stream.Recv(); err == nil; batch, err = stream.Recv() {
			for _, answer := range batch.Answers {
				if answered := p.take(answer.Id); answered != nil {
					answered <- answer
				}
			}
		}
	}()
}

// send takes whatever is queued: there is no timer.
func (p *pipe) send(stream pb.KeyService_SignManyClient) {
	for {
		var batch pb.SignManyRequest
		select {
		case call := <-p.queue:
			batch.Calls = append(batch.Calls, call)
		case <-p.broken:
			return
		}
		for len(p.queue) > 0 && len(batch.Calls) < pipeBatch {
			batch.Calls = append(batch.Calls, <-p.queue)
		}
		if stream.Send(&batch) != nil { // the receiver learns of it too
			return
		}
	}
}
