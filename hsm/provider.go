// Package hsm makes a token in a worker process a provider that
// recovers by itself. The daemon's half reads the PIN and decides when it may
// be tried; only the worker's half calls the module. Start at [NewFleet] in the
// daemon, and at [Serve] in the worker. [Fleet.OpenOpenSSL] does the same for an
// OpenSSL ENGINE or provider.
//
// In the daemon, entry.mu comes before ledger.mu and driver.mu. It is held for
// the whole of a login, so that a token is offered one PIN at a time. Nothing
// is taken under trialMemory.mu. The worker's only lock is service.opening.
package hsm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/worker"
)

// defaultHangTimeout leaves time to start again and retry within 8 seconds.
const defaultHangTimeout = 5 * time.Second

// Settings describe one provider.
type Settings struct {
	Name        string
	Module      string
	InitString  string
	Token       string // a label or a pkcs11: URI
	PINFile     string
	User        string
	Env         []string
	Sessions    int // over all workers
	Workers     int
	HangTimeout time.Duration
}

// A Fleet is a daemon's workers, and its memory of rejected PINs.
type Fleet struct {
	log     hclog.Logger
	workers *worker.Pool
	ledger  *ledger
}

// NewFleet returns a fleet that keeps its memory under stateDir.
func NewFleet(log hclog.Logger, stateDir string) *Fleet {
	logins := &ledger{dir: filepath.Join(stateDir, "logins"), rounds: hashRounds}
	logins.sweep()
	return &Fleet{log: log, workers: worker.NewPool(log), ledger: logins}
}

// A Provider is a provider.Provider, a provider.KeyStore and a provider.Recoverer.
type Provider struct {
	*worker.Provider
	driver *driver
}

// Open never fails: a provider that cannot start is Down with the reason, and keeps trying.
func (f *Fleet) Open(s Settings) *Provider {
	s.HangTimeout = cmp.Or(s.HangTimeout, defaultHangTimeout)
	d := &driver{Fleet: f, Settings: s, log: f.log.With("provider", s.Name)}
	d.trials = newTrialMemory(s.Name, d.log)
	return &Provider{f.workers.Open(d.spec(), d, d.log), d}
}

// Retry allows one more try of the PIN, even the token's last, and of each trial that has ended a worker.
func (p *Provider) Retry(ctx context.Context) error {
	p.driver.asked.Store(true)
	defer p.driver.asked.Store(false)
	if p.driver.trials.forget() {
		p.Restart(ctx, "its trials are to be run again")
		return p.State().Down
	}
	return p.Refresh(ctx)
}

// Vet tries the PIN in a worker of its own, unless the token is known to accept it.
func (p *Provider) Vet(ctx context.Context) error {
	d := p.driver
	w, device, err := p.Device()
	if err != nil {
		return err
	}
	pin, err := readPIN(d.PINFile)
	if err != nil {
		return err
	}
	defer clear(pin)
	state, entry, err := d.lockEntry(ctx, w, device)
	if err != nil {
		return err
	}
	known := entry.hasAccepted(pin) || pin == nil && (state.Open() || state.Keypad)
	if entry.close(); known {
		return nil
	}
	trial := &driver{Fleet: d.Fleet, Settings: d.Settings, log: d.log}
	return d.workers.Once(d.spec(), func(w control.Transport) error {
		uncancelled := context.WithoutCancel(ctx) // or the login's outcome would be unknown
		device, err := attach.Call(uncancelled, w, d.attachment())
		if err == nil {
			_, err = trial.logIn(uncancelled, w, device, pin)
		}
		return err
	})
}

// A driver logs a worker in to the token.
type driver struct {
	*Fleet
	Settings
	log    hclog.Logger
	trials *trialMemory
	asked  atomic.Bool // the operator wants one more try

	mu     sync.Mutex
	tokens []string // the names that workers have given its token

	// Only the methods of worker.Driver use these, and they do not overlap.
	tokenName string // its entry in the ledger
	used      []byte // the PIN last offered
	rejected  error  // why used will not be offered again, or nil
	failure   error  // of the last login, if the token neither took nor rejected the PIN
	newer     error  // names the token's record, if a newer release wrote it
}

func (d *driver) spec() worker.Spec {
	return worker.Spec{Name: d.Module, Variant: d.InitString, User: d.User, Env: d.Env, HangTimeout: d.HangTimeout, Workers: d.Workers}
}

func (d *driver) attachment() attachRequest {
	return attachRequest{d.Module, d.InitString, d.Token, d.Sessions, d.Workers, d.HangTimeout}
}

func (d *driver) Ready() error {
	pin, err := readPIN(d.PINFile)
	defer clear(pin)
	if err == nil && bytes.Equal(pin, d.used) && !d.asked.Load() {
		return d.rejected
	}
	return err
}

func (d *driver) Attach(ctx context.Context, w control.Transport) (uint32, error) {
	// Cut short, these calls would leave a token attached, or a login's outcome unknown.
	uncancelled := context.WithoutCancel(ctx)
	device, err := attach.Call(uncancelled, w, d.attachment())
	if err != nil {
		return 0, err
	}
	pin, err := readPIN(d.PINFile)
	if err != nil {
		return device, err
	}
	clear(d.used)
	d.used = pin
	d.tokenName, err = d.logIn(uncancelled, w, device, pin)
	if d.rejected = nil; errors.Is(err, op.ErrDenied) {
		d.rejected = err
	}
	if err == nil {
		d.trials.watch(w, d.tokenName)
	}
	return device, err
}

// Survey implements worker.Surveyor.
func (d *driver) Survey(ctx context.Context, w control.Transport, device uint32) error {
	return d.trials.survey(func(p token.Precautions) error {
		_, err := survey.Call(ctx, w, request[token.Precautions]{device, p})
		return err
	})
}

// Lost hears of a PIN that was rejected in the middle of work, by a key that wants it each time.
func (d *driver) Lost(cause error) {
	if errors.Is(cause, op.ErrDenied) {
		entry := d.ledger.open(d.tokenName)
		defer entry.close()
		entry.reject(d.used)
		d.rejected = d.explainRejection(cause)
	}
}

func (d *driver) Warnings() []string {
	warnings := d.trials.warnings()
	if d.newer != nil {
		warnings = append(warnings, fmt.Sprintf("%v: what token %q makes of its PIN is remembered only until the daemon stops", d.newer, d.Token))
	}
	if d.PINFile == "" {
		return warnings
	}
	if keyfile.Exposed(d.PINFile) {
		warnings = append(warnings, fmt.Sprintf("other users can read pin_file %q: run chmod o-rwx on it", d.PINFile))
	}
	if err := d.ledger.saveError(); err != nil {
		warnings = append(warnings, fmt.Sprintf("a rejected PIN would be tried again after a restart: %v", err))
	}
	return warnings
}
