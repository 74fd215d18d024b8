package hsm

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/ossl"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/worker"
)

type opensslRequest struct {
	Module            ossl.Module
	Sessions, Workers int
}

// opensslJournal names the one module in a worker's journal.
const opensslJournal = "openssl"

type unlocking struct {
	Locator string
	PIN     []byte
	HasPIN  bool // pin_file is set, though PIN may be withheld
}

type refusal struct{ Locator, Why string }

const (
	attachOpenSSL control.Command[opensslRequest, uint32]           = "openssl-attach"
	examine       control.Command[request[token.Precautions], none] = "openssl-examine"
	unlock        control.Command[request[unlocking], ossl.Opening] = "openssl-unlock"
	refuse        control.Command[request[refusal], none]           = "openssl-refuse"
	checkUseful   control.Command[request[none], none]              = "openssl-useful"
)

// An opensslService is the worker's half of an [OpenSSL].
type opensslService struct {
	witness *token.Witness

	mu     sync.Mutex
	used   bool
	device *ossl.Device
}

func (s *opensslService) register(m control.Mux[*worker.Child]) {
	control.Handle(m, attachOpenSSL, s.attach)
	onOpenSSL(m, examine, func(d *ossl.Device, p token.Precautions) (none, error) {
		s.witness.Take(p)
		d.Examine()
		return none{}, nil
	})
	onOpenSSL(m, unlock, func(d *ossl.Device, u unlocking) (ossl.Opening, error) {
		defer clear(u.PIN)
		return d.Unlock(u.Locator, u.PIN, u.HasPIN), nil
	})
	onOpenSSL(m, refuse, func(d *ossl.Device, r refusal) (none, error) {
		d.Refuse(r.Locator, op.ErrDenied.Errorf("%s", r.Why))
		return none{}, nil
	})
	onOpenSSL(m, checkUseful, func(d *ossl.Device, _ none) (none, error) {
		if d.State().Software {
			worker.ComputeInBatch()
		}
		return none{}, d.Barren()
	})
}

func onOpenSSL[In, Out any](m control.Mux[*worker.Child], c control.Command[request[In], Out], f func(*ossl.Device, In) (Out, error)) {
	control.Handle(m, c, func(_ context.Context, child *worker.Child, r request[In]) (out Out, err error) {
		device, err := child.Device(r.Token)
		if err != nil {
			return out, err
		}
		return f(device.(*ossl.Device), r.Argument)
	})
}

// attach fails after the first time, so that the daemon starts another worker.
func (s *opensslService) attach(ctx context.Context, child *worker.Child, r opensslRequest) (_ uint32, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used {
		if s.device != nil {
			err = s.device.Probe(ctx)
		}
		return 0, cmp.Or(err, errors.New("the module needs a new worker"))
	}
	s.used = true
	if s.device, err = ossl.Open(r.Module, r.Sessions, r.Workers, s.witness); err != nil {
		return 0, err
	}
	return child.Add(s.device), nil
}
