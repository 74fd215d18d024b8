package daemon

import (
	"cmp"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/server"
)

// Refusals are logged this many to a window, and the rest counted.
const (
	refusalBurst  = 10
	refusalWindow = 10 * time.Second
)

// refusals counts and logs every request or connection that fails. The log is
// limited for each user and reason separately, so that none can drown out another.
type refusals struct {
	log   hclog.Logger
	names *userNames

	mu      sync.Mutex
	totals  map[string]uint64
	windows map[refusalKind]int // how many in each window that is open
}

type refusalKind struct {
	uid    uint32
	client string // in place of uid, for another host
	reason string
}

func newRefusals(log hclog.Logger, names *userNames) *refusals {
	r := &refusals{log: log, names: names, totals: map[string]uint64{}, windows: map[refusalKind]int{}}
	for _, reason := range control.Reasons() {
		r.totals[reason] = 0
	}
	return r
}

// note does not block: it is called while requests are being read.
func (r *refusals) note(peer server.Peer, cause error) {
	kind := refusalKind{uid: peer.UID, reason: control.ReasonOf(op.CodeOf(cause))}
	if r.count(kind) {
		go func() {
			r.log.Warn("refused", "user", r.names.lookUp(peer.UID), "uid", peer.UID, "process", processName(peer.PID), "pid", peer.PID,
				"code", kind.reason, "reason", plain.Text(cause.Error()))
		}()
	}
}

// noteClient is note for another host. All that have not proved a name share one limit.
func (r *refusals) noteClient(client string, from netip.Addr, cause error) {
	kind := refusalKind{client: cmp.Or(client, "unknown"), reason: control.ReasonOf(op.CodeOf(cause))}
	if r.count(kind) {
		go r.log.Warn("refused", "client", kind.client, "address", from.String(), "code", kind.reason, "reason", plain.Text(cause.Error()))
	}
}

// count reports whether to log this one.
func (r *refusals) count(kind refusalKind) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.totals[kind.reason]++
	if r.windows[kind]++; r.windows[kind] == 1 {
		time.AfterFunc(refusalWindow, func() { r.closeWindow(kind) })
	}
	return r.windows[kind] <= refusalBurst
}

func (r *refusals) closeWindow(kind refusalKind) {
	r.mu.Lock()
	unlogged := r.windows[kind] - refusalBurst
	delete(r.windows, kind)
	r.mu.Unlock()
	if unlogged > 0 && kind.client != "" {
		r.log.Warn("more refusals were not logged", "client", kind.client, "code", kind.reason, "count", unlogged)
	} else if unlogged > 0 {
		r.log.Warn("more refusals were not logged", "user", r.names.lookUp(kind.uid), "uid", kind.uid, "code", kind.reason, "count", unlogged)
	}
}

func (r *refusals) counts() map[string]uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.totals)
}
