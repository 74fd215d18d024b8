package hsm

import (
	"context"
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
	Sessions           int
	Patience           time.Duration
}

type storeRequest struct {
	Key      token.NewKey
	Spec     provider.KeySpec
	Material op.Key
}

const (
	attach   control.Command[attachRequest, uint32]       = "attach"
	readDoor control.Command[request[none], token.Door]   = "door"
	login    control.Command[request[[]byte], none]       = "login"
	survey   control.Command[request[none], none]         = "survey"
	isFree   control.Command[request[string], none]       = "free"
	generate control.Command[request[storeRequest], none] = "generate"
	store    control.Command[request[storeRequest], none] = "import"
	destroy  control.Command[request[string], none]       = "delete"
	// excuse tells a worker that another starts (true) or has finished keeping its device busy.
	excuse          control.Command[bool, none]             = "excuse"
	generateOutside control.Command[token.Generation, none] = "crypto11"
)

// Serve is the whole of a worker process. It returns only if it cannot start.
func Serve() error { return worker.Serve(&backend{}) }

// A backend serves one module.
type backend struct {
	watch token.Watch

	opening sync.Mutex
	module  *token.Module

	mu      sync.Mutex
	excuses []func()
}

func (b *backend) Stalled() time.Duration { return b.watch.Stalled() }

func (b *backend) Close() {
	b.opening.Lock()
	defer b.opening.Unlock()
	if b.module != nil {
		b.module.Close()
	}
}

func (b *backend) Register(m control.Mux[*worker.Child]) {
	control.Handle(m, attach, b.attach)
	control.Handle(m, excuse, b.excuse)
	control.Handle(m, generateOutside, func(_ context.Context, _ *worker.Child, g token.Generation) (none, error) {
		return none{}, g.Run(&b.watch)
	})
	onToken(m, readDoor, func(_ context.Context, t *token.Token, _ none) (token.Door, error) { return t.Door() })
	onToken(m, login, func(ctx context.Context, t *token.Token, pin []byte) (none, error) {
		defer clear(pin)
		return none{}, t.Login(ctx, pin)
	})
	onToken(m, survey, func(ctx context.Context, t *token.Token, _ none) (none, error) { return none{}, t.Survey(ctx) })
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

func (b *backend) attach(ctx context.Context, child *worker.Child, r attachRequest) (uint32, error) {
	selector, err := uri.ParseToken(r.Token)
	if err != nil {
		return 0, err
	}
	b.opening.Lock()
	if b.module == nil {
		b.module, err = token.Open(r.Module, r.InitString, &b.watch)
	}
	module := b.module
	b.opening.Unlock()
	if err != nil {
		return 0, err
	}
	device, err := module.Attach(ctx, selector, r.Sessions, r.Patience)
	if err != nil {
		return 0, err
	}
	if device.State().Software {
		worker.ComputeInBatch()
	}
	return child.Add(device), nil
}

func (b *backend) excuse(_ context.Context, _ *worker.Child, starting bool) (none, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if starting {
		b.excuses = append(b.excuses, b.watch.Generating())
	} else if len(b.excuses) > 0 {
		b.excuses[0]()
		b.excuses = b.excuses[1:]
	}
	return none{}, nil
}
