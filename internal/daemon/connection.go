package daemon

import (
	"context"
	"os"
	"sync"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/server"
)

// A connection turns one caller's frames into calls on the engine.
type connection struct {
	daemon  *daemon
	session *engine.Session
	takes   ipc.Takes
}

// Connect implements [server.Handler].
func (d *daemon) Connect(peer server.Peer) (server.Session, ipc.Welcome, error) {
	welcome := ipc.Welcome{Flags: d.flags(d.config()), Daemon: d.options.Version, Algorithms: d.engine.Algorithms()}
	if welcome.Flags&ipc.RequireHardware != 0 {
		welcome.Hardware = d.admitted()
	}
	who := keyring.User(peer.UID, peer.Groups...)
	if peer.UID == 0 || int(peer.UID) == os.Geteuid() {
		who = keyring.Administrator(peer.UID)
	}
	session, err := d.engine.NewSession(engine.Caller{
		Principal: who.Described(d.names.describe), PID: peer.PID, Client: peer.Client, Refused: func(err error) { d.refusals.note(peer, err) },
		Process: sync.OnceValue(func() string { return processName(peer.PID) }),
	})
	if err != nil {
		return nil, welcome, err
	}
	return &connection{d, session, peer.Takes}, welcome, nil
}

func (c *connection) Start(w *server.Work) {
	c.session.Start(engine.Call{
		Key: w.Key, Update: w.Update, Stream: w.Stream, Final: w.Final, Timeout: w.Timeout,
		Request: w.Request, Room: w.Room, Shared: w.Shared, Reply: w,
	})
}

func (c *connection) Answer(ctx context.Context, request ipc.Request) (ipc.Message, error) {
	reply, err := c.answer(ctx, request)
	if err != nil && ctx.Err() == nil { // a caller that has gone was not refused
		c.session.NoteFailure(err)
	}
	return reply, err
}

func (c *connection) answer(ctx context.Context, request ipc.Request) (ipc.Message, error) {
	switch r := request.(type) {
	case *ipc.OpenKey:
		return c.openKey(ctx, r)
	case *ipc.MakePair:
		return c.daemon.makePair(r)
	case *ipc.LoadKey:
		return handle(c.session.LoadKey(ctx, r.Key))
	case *ipc.Release:
		return &ipc.Empty{}, c.session.Release(r.Value)
	case *ipc.ListKeys:
		return c.listKeys(), nil
	case *ipc.OpenStream:
		return handle(c.session.OpenStream(r.Key, r.Request))
	case *ipc.CopyStream:
		return handle(c.session.CopyStream(ctx, r.Value))
	case *ipc.Fallbacks:
		return &ipc.Empty{}, c.session.ReportFallbacks(r.Algorithm, r.Verb, r.Count)
	case *ipc.Advise:
		return c.daemon.advise(), nil
	case *ipc.Control:
		result, err := c.daemon.commands.Answer(ctx, c.session, r.Command, r.JSON)
		return &ipc.Document{JSON: result}, err
	}
	return nil, op.ErrUnsupported.Errorf("the daemon does not serve frames of type %d", request.Type())
}

func handle(id uint32, err error) (ipc.Message, error) { return &ipc.Handle{Value: id}, err }

func (c *connection) openKey(ctx context.Context, r *ipc.OpenKey) (ipc.Message, error) {
	id, info, err := c.session.OpenKey(ctx, r.Name, r.ID)
	if err == nil && !c.takes.Key(info.Key) {
		_ = c.session.Release(id) // it has just been opened
		return nil, op.ErrUnsupported.Errorf("key %q is %s, which this program's p11accel library is too old for: upgrade the library, and restart the program", r.Name, info.Key)
	}
	return &ipc.OpenedKey{Handle: id, Info: info}, err
}

func (c *connection) listKeys() *ipc.KeyList {
	<-c.daemon.settled
	list := new(ipc.KeyList)
	for _, k := range c.daemon.engine.Keys.List(c.session.Caller()) {
		if k.Info.ID != nil && c.takes.Key(k.Info.Key) {
			list.Keys = append(list.Keys, k.Info)
		}
	}
	return list
}

func (c *connection) Close() { c.session.Close() }
