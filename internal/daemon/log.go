package daemon

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/server"
)

func newLogger(settings config.Log) hclog.Logger {
	var output io.Writer = os.Stderr
	if settings.Format == "json" {
		output = plain.JSON(output)
	}
	return hclog.New(&hclog.LoggerOptions{
		Name:       "p11accel",
		Level:      hclog.LevelFromString(settings.Level),
		JSONFormat: settings.Format == "json",
		Output:     output,
	})
}

// Each user's refusals are logged this many to a window, and the rest counted.
const (
	refusalBurst  = 10
	refusalWindow = 10 * time.Second
)

// A refusalLog limits each user separately, so that one cannot drown out another.
type refusalLog struct {
	log hclog.Logger

	mu     sync.Mutex
	counts map[uint32]int // in each user's open window
}

// note does not block: it is called while requests are being read.
func (r *refusalLog) note(peer server.Peer, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts == nil {
		r.counts = map[uint32]int{}
	}
	if r.counts[peer.UID]++; r.counts[peer.UID] == 1 {
		time.AfterFunc(refusalWindow, func() { r.closeWindow(peer.UID) })
	}
	if r.counts[peer.UID] <= refusalBurst {
		go func() {
			r.log.Warn("refused", "user", config.UserName(peer.UID), "uid", peer.UID, "process", processName(peer.PID), "pid", peer.PID, "reason", cause)
		}()
	}
}

func (r *refusalLog) closeWindow(uid uint32) {
	r.mu.Lock()
	unlogged := r.counts[uid] - refusalBurst
	delete(r.counts, uid)
	r.mu.Unlock()
	if unlogged > 0 {
		r.log.Warn("more refusals were not logged", "user", config.UserName(uid), "uid", uid, "count", unlogged)
	}
}

// processName is whatever the process calls itself, made printable, or "?".
func processName(pid int) string {
	name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	if err != nil {
		return "?"
	}
	return plain.Text(strings.TrimSuffix(string(name), "\n"))
}
