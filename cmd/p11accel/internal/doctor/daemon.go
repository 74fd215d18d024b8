package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyrun"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/reach"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// patience bounds each wait for the daemon, a module or openssl.
const patience = 20 * time.Second

// checkDaemon finds the configuration and the socket, each of which can name the other.
func (e *exam) checkDaemon(o Options) {
	file := o.Config
	if _, err := os.Stat(config.DefaultFile); err == nil {
		file = cmp.Or(file, config.DefaultFile)
	}
	var configured string
	if cfg, err := config.Load(file); err == nil {
		configured = cfg.Socket
	}
	e.socket = ipc.SocketPath(o.Socket, configured)
	if known := e.checkSocket(o.Notices); o.Config == "" && known != "" {
		file = known
	}
	for _, name := range o.Users {
		if who, err := proxyrun.UserAccount(name); err != nil {
			e.report(Failure, "give --user a name that `getent passwd` lists", "%v", err)
		} else {
			e.checkReach(e.socket, who, nil)
		}
	}
	if e.status != nil && o.Config == "" {
		file = e.status.ConfigFile
	}
	e.checkConfig(file)
}

// checkSocket returns the configuration of a daemon that does not answer, if it left word of it.
func (e *exam) checkSocket(notices io.Writer) (configFile string) {
	e.check = "socket"
	l, err := reach.Dial(e.ctx, reach.Options{Socket: e.socket, Brief: true, Notices: notices},
		func(ctx context.Context, socket string) (*link.Link, error) { return link.Dial(ctx, socket, "doctor") })
	if silence, ok := errors.AsType[*reach.SilenceError](err); ok {
		e.report(Failure, silence.Fix, "%s", strings.ReplaceAll(silence.Cause, "\n", "; "))
		return silence.ConfigFile
	}
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	defer cancel()
	var status control.DaemonStatus
	var keys ipc.KeyList
	if err == nil {
		if status, err = control.Status.Call(ctx, l, control.None{}); err == nil {
			err = l.Call(ctx, &ipc.ListKeys{}, &keys)
		}
		e.link = l
	}
	switch {
	case errors.Is(err, op.ErrDenied):
		e.report(Failure, "run doctor as root, or run `usermod -aG p11accel USER` and log in again", "you may not open %s", e.socket)
	case errors.Is(err, op.ErrUnavailable) && !errors.Is(err, link.ErrBroken):
		e.report(Failure, "run `systemctl start p11accel` or `p11accel serve`; if it listens elsewhere, set P11ACCEL_SOCKET", "no daemon answers at %s", e.socket)
	case err != nil:
		e.report(Failure, logFix+" for the cause, then `systemctl restart p11accel`", "asking the daemon at %s failed: %v", e.socket, err)
	default:
		e.status, e.keys = &status, keys.Keys
		e.report(OK, "", "p11accel %s answers at %s", status.Version, e.socket)
		if err := l.CheckPeer(nil); err != nil {
			e.report(Warning, "start it with `systemctl start p11accel`, which runs it as the user p11accel; or add its user to P11ACCEL_TRUST", "libraries will refuse it: %v", err)
		}
	}
	return ""
}

// checkDaemonWarnings passes on each warning of `status` that no earlier check has given.
func (e *exam) checkDaemonWarnings() {
	e.check = "daemon"
	if e.status == nil {
		return
	}
	for _, warning := range e.status.Warnings {
		e.relay(Warning, warning)
	}
}

func (e *exam) checkConfig(file string) {
	e.check = "configuration"
	if file == "" {
		e.report(OK, "", "there is no file, so the one provider is cpu")
		return
	}
	e.cfg, _ = config.Load(file) // its problems are listed below
	problems := config.Check(file)
	for _, p := range problems {
		status := Failure
		if p.Warning {
			status = Warning
		}
		var i int
		if _, err := fmt.Sscanf(p.Message, "keys[%d]", &i); err == nil && !p.Warning && e.cfg != nil && i < len(e.cfg.Keys) {
			e.misconfigured[e.cfg.Keys[i].Name] = true
		}
		message, fix := splitAdvice(p)
		e.report(status, fix, "%s", message)
	}
	if len(problems) == 0 {
		e.report(OK, "", "%s has no problems", file)
	}
}

var advice = regexp.MustCompile("^(.*?): ((run|copy it with) `.*)$")

// splitAdvice takes the command out of a problem that brings its own, since the line itself may be right.
func splitAdvice(p config.Problem) (message, fix string) {
	match := advice.FindStringSubmatch(p.Message)
	if match == nil {
		return p.Message, "change it at " + p.Location() + ", then " + reloadFix
	}
	return match[1] + " (" + p.Location() + ")", match[2] + "; then " + reloadFix
}
