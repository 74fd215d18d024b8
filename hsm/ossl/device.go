package ossl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

const defaultSessions = 64

// A Witness lets the daemon tell a hang, and what a crash was due to.
type Witness interface {
	// Time counts a call into the module until done is called.
	Time() (done func())
	// Try runs a trial of something, with some kind of key, unless that has ended an earlier worker.
	Try(what, with string, trial func() error) error
}

// A Device is an open module. It is a provider.Provider until it is lost.
type Device struct {
	identity
	description         string
	isEngine            bool
	software, simulated bool
	witness             Witness
	lanes               chan lane
	streams             atomic.Int64 // that are open
	lost                atomic.Pointer[error]

	opening sync.Mutex // held while a key is opened by name, which few modules can do on two threads
	held    heldKeys
	asking  sync.Mutex // held while a key that asks for the PIN at each use is at work

	mu      sync.Mutex
	offers  map[op.Algorithm]offer
	omitted map[op.Algorithm]string
	tried   map[string]abilities // by the size and form of a key
	noRaw   bool                 // some key has had to leave RSA padding to the module
	unpads  bool                 // and v1.5 unpadding too
}

// An offer is how an algorithm passed its trial.
type offer struct {
	noImport error // why it takes only keys that it holds
	passesOn bool  // the ENGINE leaves all such work to OpenSSL's own code, and is called software
	streams  bool  // it takes input in pieces
	copies   bool  // and can copy its state
}

// Open loads a module into this process, which can be done once. The device
// offers nothing until it has been examined. Each of so many workers gets its share of the sessions.
func Open(m Module, sessions, workers int, witness Witness) (*Device, error) {
	defer witness.Time()()
	found, err := m.open()
	if err != nil {
		return nil, err
	}
	token, _ := m.Token(os.Environ())
	d := &Device{identity: found, isEngine: m.Engine != "", witness: witness, software: found.computesOnHost(token, os.Environ()),
		simulated: strings.Contains(strings.ToLower(found.name+filepath.Base(token)), "simulat"),
		offers:    map[op.Algorithm]offer{}, omitted: map[op.Algorithm]string{}, tried: map[string]abilities{},
		held: heldKeys{open: map[string]*key{}, refused: map[string]error{}}}
	if d.description = fmt.Sprintf("OpenSSL provider %s: %s", found.id, found.name); m.Engine != "" {
		d.description = fmt.Sprintf("OpenSSL ENGINE %s: %s", found.id, found.name)
	}
	if sessions = cmp.Or(sessions/max(workers, 1), defaultSessions); found.isTPM() {
		sessions = 1
	}
	d.lanes = make(chan lane, sessions)
	for jobs := found.pauses(); len(d.lanes) < sessions; {
		var l lane
		if jobs {
			l = newLane()
		}
		d.lanes <- l
	}
	return d, nil
}

// do makes a call when a lane is free, unless the deadline, if any, comes first.
func (d *Device) do(c *call, deadline time.Time) error {
	var l lane
	select {
	case l = <-d.lanes:
	default:
		var expired <-chan time.Time
		if !deadline.IsZero() {
			expired = time.After(time.Until(deadline))
		}
		select {
		case l = <-d.lanes:
		case <-expired:
			return op.ErrDeadline.Errorf("all %d sessions stayed busy", cap(d.lanes))
		}
	}
	defer func() { d.lanes <- l }()
	if lost := d.lost.Load(); lost != nil && c.step != stepFree {
		return op.ErrUnavailable.Errorf("%w", *lost)
	}
	defer d.witness.Time()()
	return c.run(l)
}

// free does not wait, since a module may be slow to let go: afalg takes tens of milliseconds.
func (d *Device) free(key pkey, s state) {
	if key != nil || s != (state{}) {
		go d.do(&call{step: stepFree, key: key, state: s}, time.Time{}) //nolint:errcheck // it cannot fail
	}
}

// lose takes the device down for good. Few modules find theirs again without a new process.
func (d *Device) lose(cause error) error {
	d.lost.CompareAndSwap(nil, &cause)
	return op.ErrUnavailable.Errorf("%w", cause)
}

// Probe implements worker.Device. OpenSSL has no question that does no work, so only failures show a loss.
func (d *Device) Probe(context.Context) error {
	if lost := d.lost.Load(); lost != nil {
		return *lost
	}
	return nil
}

// Close implements provider.Provider. The module stays until the process ends.
func (d *Device) Close() error { return nil }

// State implements provider.Provider. Down is op.ErrDenied if the device was lost by rejecting its PIN.
func (d *Device) State() *provider.State {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := &provider.State{Description: d.description, Down: d.Probe(context.Background()), Software: d.software, Simulated: d.simulated,
		Algorithms: map[op.Algorithm]provider.Capability{}, Omitted: maps.Clone(d.omitted), NoRawRSA: d.noRaw, Concurrency: cap(d.lanes)}
	var passedOn []string
	for _, a := range slices.Sorted(maps.Keys(d.offers)) {
		if s.Algorithms[a] = (provider.Capability{}); d.offers[a].passesOn {
			passedOn = append(passedOn, a.String())
		}
	}
	if passedOn != nil {
		s.Software = true
		s.Warnings = append(s.Warnings, "the ENGINE has OpenSSL's own code compute "+strings.Join(passedOn, ", ")+", on this host's processor")
	}
	if d.unpads {
		s.Warnings = append(s.Warnings,
			"the module does not allow raw RSA, so it removes PKCS#1 v1.5 padding itself and may leak whether that was valid; avoid RSA key exchange with it")
	}
	if len(d.offers) == 0 {
		s.Warnings = append(s.Warnings, "it offers nothing yet: name a key that it holds with `load`, or see why with `p11accel engine -v`")
	}
	return s
}

// Barren returns why the device, once examined, can never do any work, or nil.
func (d *Device) Barren() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.offers) > 0 {
		return nil
	}
	for _, a := range op.Algorithms() {
		if why := d.omitted[a]; strings.HasPrefix(why, needsHeldKey) {
			return nil
		}
	}
	for _, a := range op.Algorithms() {
		if why := d.omitted[a]; why != errAbsent.Error() {
			return fmt.Errorf("%s can do nothing; as for %s, %s", d.description, a, why)
		}
	}
	return fmt.Errorf("%s implements none of p11accel's algorithms, or has not found its device", d.description)
}

func (d *Device) offer(a op.Algorithm) (offer, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	o, offered := d.offers[a]
	if !offered {
		return o, op.ErrUnsupported.Errorf("%s: %s", a, d.omitted[a])
	}
	return o, nil
}

// Run implements provider.Provider.
func (d *Device) Run(batch []*provider.Task) {
	for _, task := range batch {
		task.Err = d.runTask(task)
	}
}

func (d *Device) runTask(t *provider.Task) error {
	if s, ok := t.Stream.(*stream); ok {
		return s.feed(t)
	}
	if _, err := d.offer(t.Algorithm); err != nil {
		return err
	}
	if t.Algorithm.Info().Class != op.ClassPublicKey {
		return d.diagnose(d.runBulk(t), func() error {
			if d.streams.Load() > 0 { // they may only have taken all of the device's contexts
				return nil
			}
			return d.tryBulk(t.Algorithm)
		})
	}
	k, ok := t.Key.(*key)
	if !ok || !t.Algorithm.Uses(k.facts.Public.Type) {
		return op.ErrInvalid.Errorf("%s needs a key of its own kind", t.Algorithm)
	}
	if k.facts.AsksPIN { // so that one which has been changed costs a single try
		d.asking.Lock()
		defer d.asking.Unlock()
	}
	return d.diagnose(k.run(t), k.tryAgain)
}

// diagnose follows a failure with work that is known to have succeeded before.
// OpenSSL's errors cannot tell a bad request from a dead device.
func (d *Device) diagnose(err error, trial func() error) error {
	switch op.CodeOf(err) {
	case op.ErrDenied:
		return d.lose(err)
	case op.ErrFailed, op.ErrDecrypt, op.ErrBadSignature:
		return cmp.Or(d.recheck(trial), err)
	}
	return err
}

// recheck loses the device if it fails a trial that it has passed.
func (d *Device) recheck(trial func() error) error {
	switch err := trial(); {
	case err == nil, errors.Is(err, op.ErrUnsupported):
		return nil
	case errors.Is(err, op.ErrDenied):
		return d.lose(err)
	default:
		return d.lose(fmt.Errorf("the module no longer passes its trial: %s", err.Error()))
	}
}

// deliver appends a result to its task's, and wipes the original.
func deliver(t *provider.Task, out []byte) {
	t.Result.Output = append(t.Result.Output, out...)
	clear(out)
}
