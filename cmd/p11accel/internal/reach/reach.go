// Package reach connects a command to the daemon, and says why when the socket
// is there but nobody answers, as when systemd holds it for a daemon that will
// not start. Start at [Dial].
package reach

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/internal/startnote"
)

const (
	// grace lets systemd make a fresh attempt before the last one's failure is believed.
	grace = 2 * time.Second
	// drainWait covers a restart, in which the old daemon first finishes its work.
	drainWait = 10 * time.Second
	// startWait covers a start with very many keys.
	startWait = 30 * time.Second

	lookEvery = 100 * time.Millisecond
)

// Options say where to connect, and how patiently.
type Options struct {
	Socket string
	// Brief is for a command that is run to learn what is wrong. It waits only for a start that looks sound.
	Brief bool
	// Notices is told once why the wait goes on.
	Notices io.Writer
}

// A SilenceError says why the daemon does not answer.
type SilenceError struct {
	Cause, Fix string
	ConfigFile string // the daemon's, if known
}

func (e *SilenceError) Error() string { return e.Cause + "\n" + e.Fix }

// Dial calls dial, and ends its context with a [SilenceError] once waiting is of no use.
func Dial[C any](ctx context.Context, o Options, dial func(context.Context, string) (*C, error)) (*C, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(watch(ctx, o)) }()
	c, err := dial(ctx, o.Socket)
	if err == nil {
		return c, nil
	}
	if silence, ok := errors.AsType[*SilenceError](context.Cause(ctx)); ok {
		return nil, silence
	}
	// The socket may have gone down with the daemon.
	if note, missing := startnote.Read(o.Socket); missing == nil && !note.Starting && errors.Is(err, op.ErrUnavailable) {
		return nil, explainNote(o.Socket, note)
	}
	return nil, err
}

// watch returns when there is a reason to give up, or ctx ends.
func watch(ctx context.Context, o Options) error {
	w := wait{Options: o, began: time.Now()}
	w.lastSign = w.began
	told := o.Notices == nil
	for pause := grace; ; pause = lookEvery {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
		silence, final := w.look()
		if final {
			return silence
		}
		if silence != nil && !told {
			told = true
			fmt.Fprintln(o.Notices, "p11accel: waiting:", plain.Lines(silence.Cause))
		}
	}
}

// A wait is what has been learned since dialling began.
type wait struct {
	Options
	began    time.Time
	lastSign time.Time // of a daemon on its way
	attempt  time.Time // when the first attempt that was seen in progress began
	holder   *int      // see listeningDaemon; nil until asked
}

func (w *wait) look() (silence *SilenceError, final bool) {
	late := time.Since(w.began) >= startWait
	if note, err := startnote.Read(w.Socket); err == nil {
		w.lastSign = time.Now()
		if w.attempt.IsZero() {
			w.attempt = note.Began
		}
		failedMeanwhile := note.Failure != "" && !note.Began.Equal(w.attempt)
		doubtful := note.Failure != "" || time.Since(note.Began) >= startWait
		return explainNote(w.Socket, note), !note.Starting || failedMeanwhile || late || w.Brief && doubtful
	}
	if w.holder == nil {
		w.holder = new(listeningDaemon(w.Socket))
	}
	if *w.holder != 0 && w.attempt.IsZero() {
		return explainHolder(w.Socket, *w.holder), late
	}
	if quiet := time.Since(w.lastSign); late || quiet >= drainWait || w.Brief && quiet >= grace {
		return explainNothing(w.Socket), true
	}
	return nil, false
}
