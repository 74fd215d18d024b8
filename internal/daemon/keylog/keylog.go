// Package keylog writes who used which key, without ever making a request wait. Start at [New].
//
// Log.writing is taken before Log.mu, and requests take only the second.
package keylog

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/control"
)

const (
	// period is how long uses are summed for.
	period = time.Minute
	// maxLines bounds what waits for a log that is not being read. Writing starts early at half of it.
	maxLines = 1 << 15
)

// A Log is an [engine.Witness].
type Log struct {
	out      hclog.Logger
	userName func(uid uint32) string
	oneByOne atomic.Bool
	wake     chan struct{}
	writing  sync.Mutex

	mu            sync.Mutex
	lines         []line
	index         map[subject]int // the line to which a use is added
	lost, allLost uint64
}

// A subject is what the uses on one line have in common.
type subject struct {
	engine.Use
	account keyring.Account
	pid     int
}

type line struct {
	engine.Use
	by          engine.Caller
	first, last time.Time
	count       uint64
}

// New returns a log that sums uses, and writes while [Log.Run] runs.
func New(out hclog.Logger, userName func(uid uint32) string) *Log {
	return &Log{out: out, userName: userName, wake: make(chan struct{}, 1), index: map[subject]int{}}
}

// SetOneByOne chooses between a line for each use and sums. It has what is waiting written.
func (l *Log) SetOneByOne(on bool) {
	l.oneByOne.Store(on)
	l.hurry()
}

// Note implements [engine.Witness]. If the writer falls behind, it sums even in
// one-by-one mode, and counts what it has no room for.
func (l *Log) Note(by *engine.Caller, use engine.Use, at time.Time) {
	s, each := subject{use, by.Account(), by.PID}, l.oneByOne.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	crowded := len(l.lines) >= maxLines/2
	switch i, known := l.index[s]; {
	case known && (!each || crowded):
		l.lines[i].add(at)
	case len(l.lines) < maxLines:
		l.index[s] = len(l.lines)
		l.lines = append(l.lines, line{Use: use, by: *by, first: at, last: at, count: 1})
	default:
		l.lost++
		l.allLost++
	}
	if each || crowded {
		l.hurry()
	}
}

func (n *line) add(at time.Time) {
	if n.count++; at.After(n.last) {
		n.last = at
	} else if at.Before(n.first) {
		n.first = at
	}
}

func (l *Log) hurry() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Lost returns how many uses have found no room.
func (l *Log) Lost() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.allLost
}

// Run writes until ctx ends.
func (l *Log) Run(ctx context.Context) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-l.wake:
		}
		l.Flush()
	}
}

// Flush writes what is waiting, and blocks while the log does.
func (l *Log) Flush() {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	lines, lost := l.lines, l.lost
	l.lines, l.lost, l.index = nil, 0, map[subject]int{}
	l.mu.Unlock()
	for i := range lines {
		l.write(&lines[i])
	}
	if lost > 0 {
		l.out.Warn("key uses were not recorded, because the log is not being read", "count", lost)
	}
}

func (l *Log) write(n *line) {
	operation, result := "open", "ok"
	if n.Verb != 0 {
		operation = n.Algorithm.String() + " " + n.Verb.String()
	}
	if n.Result != 0 {
		result = control.ReasonOf(n.Result)
	}
	out := l.out.With("key", plain.Text(n.Key), "operation", operation, "result", result, "count", n.count, "first", stamp(n.first), "last", stamp(n.last))
	if names := n.by.ClientNames(); names != nil {
		out.Info("key use", "client", plain.Text(strings.Join(names, ",")))
		return
	}
	process := "?"
	if n.by.Process != nil {
		process = n.by.Process()
	}
	out.Info("key use", "user", l.userName(n.by.UID()), "uid", n.by.UID(), "process", process, "pid", n.by.PID)
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }
