// Package doctor looks for what keeps a host from offloading and says how to
// mend it, and drafts a configuration from what a host has. It changes
// nothing and tries no PIN. Start at [Examine] and [Draft].
package doctor

import (
	"context"
	"fmt"
	"io"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// A Status is how serious a finding is.
type Status string

// The statuses.
const (
	OK      Status = "ok"
	Note    Status = "note"
	Warning Status = "warning"
	Failure Status = "failure" // offload is off, or will be
)

// A Finding is the outcome of one check.
type Finding struct {
	Check   string `json:"check"`
	Status  Status `json:"status"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// Options say what to examine.
type Options struct {
	Socket  string   // empty for the configuration's, or the default
	Config  string   // empty for the running daemon's, or the default if that exists
	Users   []string // who else must be able to open the socket
	Proxies []string // configuration files of proxies, or of OpenSSL

	Notices io.Writer // if set, is told when a daemon that is starting is waited for
}

// An exam is one run. What could not be learned stays nil.
type exam struct {
	ctx      context.Context
	findings []Finding
	check    string // what the next findings are about

	socket        string
	namedSocket   string // as the operator gave it
	link          *link.Link
	status        *control.DaemonStatus
	keys          []op.KeyInfo
	references    map[string]string // the key that remembers each file
	cfg           *config.Config
	openssl       openssl
	usualOpenSSL  openssl         // without the environment
	unitRoot      string          // put before systemd's paths
	inSoftware    map[string]bool // providers known to need no device
	misconfigured map[string]bool // keys whose entries have a failure
}

// Examine runs every check.
func Examine(ctx context.Context, o Options) []Finding {
	e := &exam{ctx: ctx, namedSocket: o.Socket, inSoftware: map[string]bool{}, misconfigured: map[string]bool{}}
	e.checkDaemon(o)
	if e.link != nil {
		defer e.link.Close()
	}
	e.checkProviders()
	e.checkPools()
	e.checkCounters()
	e.checkSandbox()
	e.checkCPU()
	e.checkOffload()
	e.checkOpenSSL()
	e.checkOwnModule()
	e.checkDaemonWarnings()
	for _, path := range o.Proxies {
		e.checkProxy(path)
	}
	return e.findings
}

func (e *exam) report(status Status, fix, format string, args ...any) {
	e.findings = append(e.findings, Finding{e.check, status, fmt.Sprintf(format, args...), fix})
}
