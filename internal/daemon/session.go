package daemon

import (
	"context"
	"os"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/server"
)

// A session turns one connection's frames into calls on the engine.
type session struct {
	daemon *daemon
	engine *engine.Session
}

// Connect implements [server.Handler].
func (d *daemon) Connect(peer server.Peer) (server.Session, ipc.Welcome, error) {
	welcome, cfg := ipc.Welcome{Daemon: d.options.Version, Algorithms: d.engine.Algorithms()}, d.current.Load().cfg
	if cfg.RequireHardware {
		welcome.Flags |= ipc.RequireHardware
	}
	if cfg.Legacy {
		welcome.Flags |= ipc.Legacy
	}
	if d.engine.LacksRawRSA() {
		welcome.Flags |= ipc.NoRawRSA
	}
	return &session{d, d.engine.NewSession(engine.Caller{
		UID: peer.UID, Groups: peer.Groups, PID: peer.PID, Client: peer.Client,
		Admin:   peer.UID == 0 || int(peer.UID) == os.Geteuid(),
		Refused: func(err error) { d.refusals.note(peer, err) },
	})}, welcome, nil
}

func (s *session) Start(w *server.Work) {
	s.engine.Start(engine.Call{
		Key: w.Key, Update: w.Update, Stream: w.Stream, Final: w.Final, Timeout: w.Timeout,
		Request: w.Request, Room: w.Room, Shared: w.Shared, Reply: w,
	})
}

func (s *session) Answer(ctx context.Context, request ipc.Request) (ipc.Message, error) {
	reply, err := s.answer(ctx, request)
	s.engine.NoteFailure(err)
	return reply, err
}

func (s *session) answer(ctx context.Context, request ipc.Request) (ipc.Message, error) {
	switch r := request.(type) {
	case *ipc.OpenKey:
		id, info, err := s.engine.OpenKey(ctx, r.Name, r.ID)
		return &ipc.OpenedKey{Handle: id, Info: info}, err
	case *ipc.LoadKey:
		return handle(s.engine.LoadKey(ctx, r.Key))
	case *ipc.Release:
		return &ipc.Empty{}, s.engine.Release(r.Value)
	case *ipc.ListKeys:
		return s.listKeys(ctx), nil
	case *ipc.OpenStream:
		return handle(s.engine.OpenStream(r.Key, r.Request))
	case *ipc.CopyStream:
		return handle(s.engine.CopyStream(ctx, r.Value))
	case *ipc.Fallbacks:
		return &ipc.Empty{}, s.engine.ReportFallbacks(r.Algorithm, r.Verb, r.Count)
	case *ipc.Control:
		result, err := s.daemon.commands.Answer(ctx, s.engine, r.Command, r.JSON)
		return &ipc.Document{JSON: result}, err
	}
	return nil, op.ErrUnsupported.Errorf("the daemon does not serve frames of type %d", request.Type())
}

func handle(id uint32, err error) (ipc.Message, error) { return &ipc.Handle{Value: id}, err }

func (s *session) listKeys(ctx context.Context) *ipc.KeyList {
	s.daemon.findMissingKeys(ctx)
	list := new(ipc.KeyList)
	for _, k := range s.daemon.engine.Keys(s.engine.Caller()) {
		if k.Info.ID != nil {
			list.Keys = append(list.Keys, k.Info)
		}
	}
	return list
}

func (s *session) Close() { s.engine.Close() }
