package remote

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/p11accel/p11accel/engine/op"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

// An answer waits for company only while crowd more are due, and then for a quarter
// of the time that it took, up to longestHold. A lone request never waits.
const (
	crowd       = 4
	longestHold = 2 * time.Millisecond
)

// A signStream is the server's end of SignMany. Its requests take no goroutine each.
type signStream struct {
	service
	ctx   context.Context
	conn  *connection
	room  turns         // one for each request, until its answer is sent
	flush chan struct{} // there are answers to send
	hold  *time.Timer

	mu      sync.Mutex
	due     int
	answers []*pb.SignAnswer
}

func (s service) SignMany(stream pb.KeyService_SignManyServer) error {
	ctx := stream.Context()
	conn := connectionOf(ctx)
	if conn.streaming.Swap(true) {
		return s.refuse(conn, op.ErrOverloaded.Errorf("a connection may have one SignMany at a time"))
	}
	defer conn.streaming.Store(false)
	st := &signStream{service: s, ctx: ctx, conn: conn, room: make(turns, maxStreams), flush: make(chan struct{}, 1), hold: time.NewTimer(time.Hour)}
	defer st.hold.Stop()
	ended := make(chan error, 1)
	go func() { ended <- st.receive(stream) }()
	for open := true; open || len(st.room) > 0; {
		select {
		case <-st.flush:
		case <-st.hold.C:
		case err := <-ended:
			if open = false; !errors.Is(err, io.EOF) {
				return err
			}
		case <-ctx.Done():
			return toStatus(ctx.Err())
		}
		st.mu.Lock()
		answers := st.answers
		st.answers = nil
		st.hold.Stop()
		st.mu.Unlock()
		if answers == nil {
			continue
		}
		if err := stream.Send(&pb.SignManyResponse{Answers: answers}); err != nil {
			return err
		}
		for range answers {
			st.room.give()
		}
	}
	return nil
}

func (st *signStream) receive(stream pb.KeyService_SignManyServer) error {
	for {
		batch, err := stream.Recv()
		if err != nil {
			return err
		}
		for _, call := range batch.Calls {
			if err := st.room.take(st.ctx); err != nil {
				return err
			}
			st.start(call)
		}
	}
}

// A signReply is an [engine.Reply].
type signReply struct {
	*signStream
	id    uint64
	began time.Time
}

func (st *signStream) start(call *pb.SignCall) {
	st.mu.Lock()
	st.due++
	st.mu.Unlock()
	r := &signReply{st, call.Id, time.Now()}
	if err := st.admit(st.conn); err != nil {
		r.answer(nil, err)
		return
	}
	st.working.Add(1)
	if st.catalogue.has(call.GetRequest().GetKey()) {
		r.submit(call)
	} else {
		go r.submit(call) // it may have to search a token
	}
}

func (r *signReply) submit(call *pb.SignCall) {
	session := r.conn.client.session
	job, err := r.prepare(r.ctx, r.conn, signWork(call.Request))
	if err != nil {
		r.end(nil, err)
		return
	}
	job.Timeout, job.Reply = time.Duration(call.TimeoutMs)*time.Millisecond, r
	session.Go(job)
	_ = session.Release(job.Key) // it fails only once the session is closed
}

func (r *signReply) Abandoned() bool { return r.ctx.Err() != nil }

func (r *signReply) Finish(result op.Result, err error) {
	r.end(result.Output, r.conclude(r.ctx, r.conn, err))
}

func (r *signReply) end(signature []byte, err error) {
	r.conn.client.calls.Add(-1)
	r.answer(signature, err)
	r.working.Add(-1)
}

func (r *signReply) answer(signature []byte, err error) {
	answer := &pb.SignAnswer{Id: r.id, Signature: signature}
	if err != nil {
		failure := status.Convert(err)
		answer.Code, answer.Message = uint32(failure.Code()), text(failure.Message())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answers = append(r.answers, answer)
	switch r.due--; {
	case r.due < max(crowd, 2*len(r.answers)): // the client needs time to send more
		nudge(r.flush)
	case len(r.answers) == 1:
		r.hold.Reset(min(time.Since(r.began)/4, longestHold))
	}
}
