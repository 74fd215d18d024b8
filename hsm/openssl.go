package hsm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/ossl"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/worker"
)

// An OpenSSL is an ENGINE or provider in a worker. It is a provider.Provider and a provider.Recoverer.
type OpenSSL struct {
	*worker.Provider
	driver *opensslDriver
}

// opensslOpened gives each provider workers of its own, since a process can start a module only once.
var opensslOpened atomic.Uint64

// OpenOpenSSL is [Fleet.Open] for an OpenSSL module, and ignores the settings that name a token.
// Only the keys in held are ever given the PIN.
func (f *Fleet) OpenOpenSSL(s Settings, module ossl.Module, held []string) *OpenSSL {
	s.HangTimeout = cmp.Or(s.HangTimeout, defaultHangTimeout)
	s.Module, s.Token, s.InitString = module.Name(), module.Name(), fmt.Sprint(opensslOpened.Add(1))
	d := &opensslDriver{driver: &driver{Fleet: f, Settings: s, log: f.log.With("provider", s.Name)}, module: module, held: held}
	d.trials = newTrialMemory(s.Name, d.log)
	return &OpenSSL{f.workers.Open(d.spec(), d, d.log), d}
}

// Retry allows one more try of the PIN, and of whatever has been left out for doing harm.
func (p *OpenSSL) Retry(ctx context.Context) error {
	d := p.driver
	d.asked.Store(true)
	defer d.asked.Store(false)
	d.mu.Lock()
	leftOut := len(d.leftOut) > 0
	d.mu.Unlock()
	if d.trials.forget() || leftOut {
		p.Restart(ctx, "the operator asked for another try")
		return p.State().Down
	}
	return p.Refresh(ctx)
}

// Vet has nothing to do: the provider came up in a worker of its own, with its own PIN.
func (p *OpenSSL) Vet(context.Context) error { return nil }

// An opensslDriver loads a module in a worker, has it examined, and unlocks its keys.
// It leaves the PIN file and the memory of rejections to a token's driver.
type opensslDriver struct {
	*driver
	module ossl.Module
	held   []string

	mu      sync.Mutex
	leftOut []string // warnings of the keys that the latest worker was kept from
}

func (d *opensslDriver) Attach(ctx context.Context, w control.Transport) (uint32, error) {
	device, err := attachOpenSSL.Call(context.WithoutCancel(ctx), w, opensslRequest{d.module, d.Sessions, d.Workers})
	if err != nil {
		if _, ending := worker.ReadNotes(w); ending == worker.Crashed {
			err = fmt.Errorf("OpenSSL %s crashed as it was loaded, as one for another version of OpenSSL may: %w", d.module, err)
		}
		return 0, err
	}
	d.mu.Lock()
	d.leftOut = nil
	d.mu.Unlock()
	d.trials.watch(w, opensslJournal)
	// A held key's trial depends on its algorithm's, so neither waits for Survey.
	return device, d.trials.survey(func(p token.Precautions) error {
		if _, err := examine.Call(ctx, w, request[token.Precautions]{device, p}); err != nil {
			return err
		}
		return d.unlockKeys(ctx, w, device)
	})
}

// Survey implements worker.Surveyor. If every trial ends a worker, the device is
// the likelier cause, and they are all run again.
func (d *opensslDriver) Survey(ctx context.Context, w control.Transport, device uint32) error {
	_, err := checkUseful.Call(ctx, w, request[none]{Token: device})
	if err != nil {
		d.trials.forget()
	}
	return err
}

func (d *opensslDriver) leaveOut(warning string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.leftOut = append(d.leftOut, fmt.Sprintf("%s; `p11accel provider retry %s` tries it again", warning, d.Name))
}

// Lost leaves a key that was given no PIN for the next worker to find out about.
func (d *opensslDriver) Lost(cause error) {
	if d.tokenName != "" && errors.Is(cause, op.ErrDenied) {
		d.driver.Lost(cause)
	}
}

func (d *opensslDriver) Warnings() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return append(d.driver.Warnings(), d.leftOut...)
}
