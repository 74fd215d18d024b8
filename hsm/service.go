package hsm

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/worker"
)

type none = control.None

// A request is a command's argument, and the token that it is about.
type request[T any] struct {
	Token    uint32
	Argument T
}

type attachRequest struct {
	Module, InitString string
	Token              string // the setting as written
	Sessions, Workers  int
	Timeout            time.Duration
}

type storeRequest struct {
	Key      token.NewKey
	Spec     provider.KeySpec
	Material op.Key
}

const (
	attach    control.Command[attachRequest, uint32]            = "attach"
	readLogin control.Command[request[none], token.LoginState]  = "login-state"
	login     control.Command[request[[]byte], none]            = "login"
	survey    control.Command[request[token.Precautions], none] = "survey"
	isFree    control.Command[request[string], none]            = "free"
	generate  control.Command[request[storeRequest], none]      = "generate"
	store     control.Command[request[storeRequest], none]      = "import"
	destroy   control.Command[request[string], none]            = "delete"
)

// Serve is the whole of a worker process. It returns only if it cannot start.
func Serve() error { return worker.Serve(&service{notes: worker.OpenNotes()}) }

// A service is the worker's half: it runs one module.
type service struct {
	watch token.Watch
	notes *os.File

	opening sync.Mutex
	module  *token.Module
}

func (s *service) Stalled() time.Duration { return s.watch.Stalled() }

func (s *service) Close() {
	s.opening.Lock()
	defer s.opening.Unlock()
	if s.module != nil {
		s.module.Close()
	}
}

func (s *service) Register(m control.Mux[*worker.Child]) {
	(&opensslService{witness: token.NewWitness(opensslJournal, &s.watch, s.notes, worker.NotesSize)}).register(m)
	control.Handle(m, attach, s.attach)
	onToken(m, readLogin, func(_ context.Context, t *token.Token, _ none) (token.LoginState, error) { return t.LoginState() })
	onToken(m, login, func(ctx context.Context, t *token.Token, pin []byte) (none, error) {
		defer clear(pin)
		return none{}, t.Login(ctx, pin)
	})
	onToken(m, survey, func(ctx context.Context, t *token.Token, p token.Precautions) (none, error) {
		t.Take(p)
		return none{}, t.Survey(ctx)
	})
	onToken(m, isFree, func(ctx context.Context, t *token.Token, label string) (none, error) {
		return none{}, t.CheckFree(ctx, label)
	})
	onToken(m, generate, func(ctx context.Context, t *token.Token, r storeRequest) (none, error) {
		return none{}, t.Generate(ctx, r.Key, r.Spec)
	})
	onToken(m, store, func(ctx context.Context, t *token.Token, r storeRequest) (none, error) {
		defer r.Material.Wipe()
		return none{}, t.Import(ctx, r.Key, r.Material)
	})
	onToken(m, destroy, func(ctx context.Context, t *token.Token, locator string) (none, error) {
		return none{}, t.Delete(ctx, locator)
	})
}

func onToken[In, Out any](m control.Mux[*worker.Child], c control.Command[request[In], Out], f func(context.Context, *token.Token, In) (Out, error)) {
	control.Handle(m, c, func(ctx context.Context, child *worker.Child, r request[In]) (out Out, err error) {
		device, err := child.Device(r.Token)
		if err != nil {
			return out, err
		}
		return f(ctx, device.(*token.Token), r.Argument)
	})
}

func (s *service) attach(ctx context.Context, child *worker.Child, r attachRequest) (uint32, error) {
	selector, err := uri.ParseToken(r.Token)
	if err != nil {
		return 0, err
	}
	s.opening.Lock()
	if s.module == nil {
		if s.module, err = token.Open(r.Module, r.InitString, &s.watch); err == nil {
			s.module.KeepJournal(s.notes, worker.NotesSize)
		}
	}
	module := s.module
	s.opening.Unlock()
	if err != nil {
		return 0, err
	}
	device, err := module.Attach(ctx, selector, r.Sessions, r.Timeout)
	if err != nil {
		return 0, err
	}
	device.DivideSessions(r.Workers)
	if device.State().Software {
		worker.ComputeInBatch()
	}
	return child.Add(device), nil
}
