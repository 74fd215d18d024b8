package worker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/spawn"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/server"
)

// exitGrace is how long a worker that has lost its daemon may spend closing its devices.
const exitGrace = time.Second

// A Service is what a worker runs.
type Service interface {
	// Register adds the commands with which its [Driver] attaches devices.
	Register(commands control.Mux[*Child])
	// Stalled returns how long the oldest call has been stuck. It must not block.
	Stalled() time.Duration
	// Close runs after the devices have closed.
	Close()
}

// A Device is a provider inside a worker. Once it is down it stays down, and
// the daemon attaches another. Its tasks fail with op.ErrUnavailable only then,
// and with op.ErrUnknownKey when their key has to be loaded again.
type Device interface {
	provider.Provider
	// Probe finds out whether it is down.
	Probe(ctx context.Context) error
}

// A Child is the worker's end of the socketpair.
type Child struct {
	commands control.Mux[*Child]
	running  sync.RWMutex // read-held by each command, and taken before mu

	mu      sync.RWMutex
	last    uint32
	entries map[uint32]entry
	loads   map[uint64]context.CancelFunc // under way
}

// An entry is a device, or one of its keys or streams.
type entry struct {
	device Device
	owner  uint32 // the device's handle
	key    provider.Key
	stream provider.Stream
}

// Serve answers the daemon until it closes the socketpair, and then ends the
// process, even if calls are stuck. It returns only if it cannot start.
func Serve(service Service) error {
	// Before anything is read: the first thing that the daemon sends is a PIN.
	if err := spawn.ProtectMemory(); err != nil {
		return err
	}
	// Else ps says "exe". Unless it is root's, a non-dumpable process may write only its tasks' comm.
	_ = os.WriteFile(fmt.Sprintf("/proc/self/task/%d/comm", os.Getpid()), []byte("p11accel-worker"), 0)
	if domain, err := unix.GetsockoptInt(socketFD, unix.SOL_SOCKET, unix.SO_DOMAIN); err != nil || domain != unix.AF_UNIX {
		return errors.New("only the daemon starts workers: run `p11accel serve`")
	}
	unix.CloseOnExec(socketFD)
	socket := os.NewFile(socketFD, "daemon")
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return err
	}
	c := &Child{commands: control.Mux[*Child]{}, entries: map[uint32]entry{}, loads: map[uint64]context.CancelFunc{}}
	control.Handle(c.commands, pulse, func(context.Context, *Child, control.None) (time.Duration, error) { return service.Stalled(), nil })
	control.Handle(c.commands, probe, answerProbe)
	control.Handle(c.commands, load, answerLoad)
	control.Handle(c.commands, abandon, answerAbandon)
	service.Register(c.commands)
	s, err := server.New(handler{c}, server.Options{Log: hclog.New(&hclog.LoggerOptions{DisableTime: true}), Worker: true})
	if err != nil {
		return err
	}
	if err := s.ServeConn(conn.(*net.UnixConn)); err != nil {
		return err
	}
	go s.Run()
	for hangUp := []unix.PollFd{{Fd: socketFD, Events: unix.POLLRDHUP}}; hangUp[0].Revents == 0; {
		_, _ = unix.Poll(hangUp, -1) // only a signal makes it fail
	}
	// unix.Exit runs no exit handler, which could wait for a stuck call.
	time.AfterFunc(exitGrace, func() { unix.Exit(1) })
	c.running.Lock() // a key that is cut off half written could not be found to be removed
	c.mu.Lock()
	for handle, e := range c.entries {
		if handle == e.owner {
			e.device.Close()
		}
	}
	service.Close()
	unix.Exit(0)
	return nil
}

// Add makes a device reachable, until the daemon releases the handle.
func (c *Child) Add(d Device) uint32 { return c.add(entry{device: d}) }

func (c *Child) add(e entry) uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.last++; c.last == 0 || c.entries[c.last].device != nil; {
		c.last++
	}
	if e.owner == 0 {
		e.owner = c.last
	} else if c.entries[e.owner].device == nil {
		e.close() // its device was released meanwhile
		return c.last
	}
	c.entries[c.last] = e
	return c.last
}

// Device returns what Add was given.
func (c *Child) Device(handle uint32) (Device, error) {
	e, err := c.find(handle)
	return e.device, err
}

func (c *Child) find(handle uint32) (entry, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	e, ok := c.entries[handle]
	if !ok {
		return e, errReleased
	}
	return e, nil
}

var errReleased = op.ErrUnavailable.Errorf("the device, key or stream is no longer in the worker")

func (c *Child) release(handle uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.entries[handle]
	if !ok {
		return
	}
	delete(c.entries, handle)
	if handle == e.owner {
		for other, part := range c.entries {
			if part.owner == handle {
				delete(c.entries, other)
				part.close()
			}
		}
	}
	e.close()
}

// close does not block.
func (e entry) close() {
	switch {
	case e.stream != nil:
		e.stream.Close()
	case e.key != nil:
		e.key.Close()
	default:
		go e.device.Close()
	}
}

func answerProbe(ctx context.Context, c *Child, handle uint32) (report, error) {
	device, err := c.Device(handle)
	if err != nil {
		return report{}, err
	}
	_ = device.Probe(ctx) // its State has the reason
	r := report{State: *device.State()}
	if down := r.State.Down; down != nil {
		r.State.Down, r.Down = nil, &op.Error{Code: op.CodeOf(down), Message: down.Error()}
	}
	return r, nil
}

func answerLoad(ctx context.Context, c *Child, r loadRequest) (loaded, error) {
	if r.Source.Material != nil {
		defer r.Source.Material.Wipe() // the daemon keeps it, for loading again
	}
	e, err := c.find(r.Device)
	if err != nil {
		return loaded{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.mu.Lock()
	c.loads[r.ID] = cancel
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.loads, r.ID)
	}()
	if e.key, err = e.device.Load(ctx, r.Source); err != nil {
		return loaded{}, err
	}
	return loaded{Facts: e.key.Facts(), Handle: c.add(e)}, nil
}

func answerAbandon(_ context.Context, c *Child, id uint64) (control.None, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if cancel := c.loads[id]; cancel != nil {
		cancel()
	}
	return control.None{}, nil
}

// handler is the server's Handler, and its one Session.
type handler struct{ *Child }

func (h handler) Connect(server.Peer) (server.Session, ipc.Welcome, error) {
	return h, ipc.Welcome{}, nil
}

// Close leaves the ending to Serve, which does not wait for stuck work.
func (handler) Close() {}

func (h handler) Start(work *server.Work) { go h.run(work) }

func (h handler) run(work *server.Work) {
	handle := work.Key
	if work.Update {
		handle = work.Stream
	}
	e, err := h.find(handle)
	if err != nil {
		work.Finish(op.Result{}, err)
		return
	}
	task := provider.Task{Request: work.Request, Key: e.key, Stream: e.stream, Final: work.Final,
		Deadline: deadlineAfter(work.Timeout), Result: op.Result{Output: work.Room}}
	e.device.Run([]*provider.Task{&task})
	work.Finish(task.Result, task.Err)
}

func (h handler) Answer(ctx context.Context, request ipc.Request) (ipc.Message, error) {
	switch r := request.(type) {
	case *ipc.Worker:
		h.running.RLock()
		defer h.running.RUnlock()
		result, err := h.commands.Answer(ctx, h.Child, r.Command, r.JSON)
		return &ipc.Document{JSON: result}, err
	case *ipc.Batch:
		return h.answerBatch(r.Operations), nil
	case *ipc.Release:
		h.release(r.Value)
		return &ipc.Empty{}, nil
	case *ipc.OpenStream:
		return h.addStream(r.Key, func(e entry) (provider.Stream, error) { return e.device.OpenStream(ctx, e.key, r.Request) })
	case *ipc.CopyStream:
		return h.addStream(r.Value, func(e entry) (provider.Stream, error) {
			if e.stream == nil {
				return nil, op.ErrInvalid.Errorf("handle %d is not a stream", r.Value)
			}
			return e.stream.Copy(ctx)
		})
	}
	return nil, op.ErrUnsupported.Errorf("a worker does not answer frames of type %d", request.Type())
}

func (h handler) addStream(from uint32, open func(entry) (provider.Stream, error)) (ipc.Message, error) {
	e, err := h.find(from)
	if err != nil {
		return nil, err
	}
	if e.stream, err = open(e); err != nil {
		return nil, err
	}
	return &ipc.Handle{Value: h.add(e)}, nil
}
