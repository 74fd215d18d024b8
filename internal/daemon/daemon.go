// Package daemon wires the configuration, providers, engine and sockets
// together, and reloads them. Start at [Run].
//
// The lock order is keyCommand, changing, then the engine's locks or the
// sockets'. A request takes neither of the first two.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/keylog"
	"github.com/p11accel/p11accel/internal/daemon/metrics"
	"github.com/p11accel/p11accel/internal/daemon/state"
	"github.com/p11accel/p11accel/internal/spawn"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/remote"
	"github.com/p11accel/p11accel/ipc/server"
)

// spareProcs is how many more goroutines than CPU workers may run at once.
// Go does not preempt assembly, so without them timers and tokens would wait.
const spareProcs = 2

// Options say how to run.
type Options struct {
	Version string
	// ConfigFile is what Load reads, if anything, for callers to check when the start fails.
	ConfigFile string
	// Load returns the configuration, at start and on each reload.
	// Its Socket is empty only if nothing names one.
	Load func() (*config.Config, error)
}

type daemon struct {
	options  Options
	log      hclog.Logger
	started  time.Time
	workers  int
	engine   *engine.Engine
	auditor  *audit.Auditor
	server   *server.Server
	commands control.Mux[*engine.Session]
	refusals *refusals
	keyLog   *keylog.Log
	advised  atomic.Uint64 // replies that told a library to keep work
	names    userNames
	finds    chan chan struct{} // asks for a search for keys, and is closed after it
	tokens   *hsm.Fleet
	sockets  sockets
	state    *state.Folder
	// stateError is set when a daemon with no configuration file has nowhere to
	// keep state. It can still serve transparent keys.
	stateError error
	// settled is closed once the start has given tokens a while to find their keys. Requests are
	// served before that, but listings wait, so as not to show half of them.
	settled chan struct{}
	rival   atomic.Pointer[error] // another daemon that owned the state folder at the last look

	// keyCommand orders the commands that change the state folder and the tokens.
	keyCommand sync.Mutex
	sweeper    sweeper
	retirer    waker // of expireRetired

	// changing orders reloads and changes to the keyring, and guards the next two.
	changing sync.Mutex
	accounts config.Accounts
	metrics  *metrics.Server // nil if off

	service atomic.Pointer[remote.Server] // nil if off; changed under changing
	offers  waker                         // of followPools

	current atomic.Pointer[setup]
	// reloadError is why the last reload failed, or nil if it did not.
	reloadError atomic.Pointer[error]
}

// Run serves until SIGTERM or SIGINT, then drains. SIGHUP reloads.
func Run(options Options) error {
	if err := spawn.ProtectMemory(); err != nil {
		return err
	}
	hangups, stops := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(hangups, unix.SIGHUP)
	signal.Notify(stops, unix.SIGTERM, unix.SIGINT)
	signal.Ignore(unix.SIGPIPE) // a closed log must not end the daemon

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var made atomic.Pointer[daemon]
	started, ended := make(chan error, 1), noteStart(options.ConfigFile)
	go func() {
		d, err := newDaemon(options)
		if err == nil {
			made.Store(d)
			err = d.start(ctx)
		}
		started <- ended(err)
	}()
	select {
	case err := <-started:
		if err != nil {
			return err
		}
	case <-stops:
		if d := made.Load(); d != nil { // it may be serving already
			d.stop(stops)
		}
		return nil
	}
	d := made.Load()
	go d.feedWatchdog(ctx)
	go d.sweep(ctx)
	go d.expireRetired(ctx)
	go d.watch(ctx)
	go d.followPools(ctx)
	go func() {
		for range hangups {
			d.reload()
		}
	}()
	<-stops
	d.stop(stops)
	return nil
}

// load is Load, within a time that is ample for the largest configuration.
func (o Options) load() (*config.Config, error) {
	var cfg *config.Config
	loadErr, err := inTime(3*readTimeout, func() (err error) {
		cfg, err = o.Load()
		return err
	}, func(error) {})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.ConfigFile, err)
	}
	return cfg, loadErr
}

func newDaemon(options Options) (d *daemon, err error) {
	cfg, err := options.load()
	if err != nil {
		return nil, err
	}
	d = &daemon{options: options, log: newLogger(cfg.Log), started: time.Now(), commands: control.Mux[*engine.Session]{},
		finds: make(chan chan struct{}), settled: make(chan struct{}), offers: make(waker, 1)}
	d.refusals = newRefusals(d.log, &d.names)
	d.keyLog = d.newKeyLog(cfg.Log)
	d.current.Store(&setup{config: cfg})

	d.workers = usableCores()
	runtime.GOMAXPROCS(d.workers + spareProcs)

	d.state, err = state.Open(cfg.StateDir)
	if _, inaccessible := errors.AsType[*fs.PathError](err); inaccessible && cfg.File == "" {
		d.stateError = err
	} else if err != nil {
		return nil, err
	}
	if d.server, err = server.New(d, server.Options{Log: d.log, Refused: d.refusals.note}); err != nil {
		return nil, err
	}
	if err = d.sockets.inherit(); err != nil {
		return nil, err
	}
	hasher := provider.NewInstance("the daemon", cpu.New(cpu.KernelScalar), true)
	d.engine = engine.New(engine.Options{Log: d.log, Workers: d.workers, Intake: d.server, Hasher: hasher})
	d.auditor = audit.New(d.log)
	d.tokens = hsm.NewFleet(d.log, cfg.StateDir)
	d.handleCommands()
	d.sweeper.waker, d.retirer = make(waker, 1), make(waker, 1)
	d.sockets.serve = d.server.Serve
	return d, nil
}

// start applies the first configuration, and settles what the last daemon left unfinished.
func (d *daemon) start(ctx context.Context) error {
	d.keyCommand.Lock()
	defer d.keyCommand.Unlock()
	claimed, _ := d.claim() // without the folder it still serves, and a key command says why
	go d.findKeys(ctx)
	go d.keyLog.Run(ctx)
	if err := d.apply(&change{config: d.config(), starting: true}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	if !claimed || !d.settle(ctx) {
		d.sweeper.wake()
	}
	close(d.settled)
	d.log.Info("ready", "version", d.options.Version, "socket", d.sockets.main(d.config()), "workers", d.workers)
	notifyReady()
	return nil
}

// closeTimeout is how long a stop waits for anything but requests: a reload that is stuck, or a log that is full.
const closeTimeout = 2 * time.Second

// stop lets requests that have begun finish, unless a second signal comes. It does nothing itself that could block.
func (d *daemon) stop(again <-chan os.Signal) {
	ctx, cancel := context.WithTimeout(context.Background(), d.config().Timeout+time.Second)
	defer cancel()
	done := make(chan struct{})
	go d.log.Info("draining")
	go func() {
		defer close(done)
		notifyStopping()
		serviceDrained := d.drainService(ctx)
		briefly(d.sockets.close)
		if d.server.Drain(ctx) != nil {
			return
		}
		<-serviceDrained
		briefly(func() {
			d.keyCommand.Lock() // both for good: no change may follow
			d.changing.Lock()
			d.auditor.Close()
			d.engine.Close()
			d.server.Close()
		})
	}()
	drained := awaitDrain(ctx, done, again)
	briefly(func() {
		if d.keyLog.Flush(); drained {
			d.log.Info("stopped")
		} else {
			d.log.Warn("stopped with work unfinished")
		}
	})
}

func briefly(f func()) {
	_, _ = inTime(closeTimeout, func() bool { f(); return true }, func(bool) {}) // the process is about to end
}

// signalEcho is how soon a second signal is taken for a copy of the first:
// timeout(1) and some supervisors signal the process and then its whole group.
const signalEcho = 250 * time.Millisecond

// awaitDrain reports whether done closed before ctx ended or a signal insisted.
func awaitDrain(ctx context.Context, done <-chan struct{}, again <-chan os.Signal) bool {
	for began := time.Now(); ; {
		select {
		case <-done:
			return ctx.Err() == nil
		case <-ctx.Done():
			return false
		case <-again:
			if time.Since(began) >= signalEcho {
				return false
			}
		}
	}
}
