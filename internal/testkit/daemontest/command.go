package daemontest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// LeakOptions is for the environment of a sanitized program. GCC 12's leak checker otherwise
// guesses at the bounds of a library's thread-local storage, and now and then crashes on them.
const LeakOptions = "LSAN_OPTIONS=intercept_tls_get_addr=0"

// Environ returns an environment in which a program finds this daemon. It is
// the caller's, less any settings for p11accel, OpenSSL or a service manager.
func (d *Daemon) Environ() []string {
	env := slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return slices.ContainsFunc([]string{"P11ACCEL_", "OPENSSL_", "NOTIFY_SOCKET=", "LISTEN_", "WATCHDOG_", "CREDENTIALS_DIRECTORY="},
			func(prefix string) bool { return strings.HasPrefix(setting, prefix) })
	})
	// The race detector would otherwise add a second to every command.
	env = append(env, "P11ACCEL_SOCKET="+d.Socket, "STATE_DIRECTORY="+d.StateDir, "GORACE=atexit_sleep_ms=0", LeakOptions)
	return append(env, d.env...)
}

// A Result is what a command did.
type Result struct {
	Stdout, Stderr string
	Code           int   // the exit code; -1 if it did not start or was killed
	Err            error // nil if Code is 0; otherwise it holds the output
}

// Run runs a p11accel command against the daemon.
func (d *Daemon) Run(args ...string) Result { return Run(d.Command(args...)) }

// AsUser makes cmd run as the named user, with that user's groups.
func AsUser(cmd *exec.Cmd, name string) error {
	account, err := user.Lookup(name)
	if err != nil {
		return err
	}
	groups, err := account.GroupIds()
	if err != nil {
		return err
	}
	var ids []uint32
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return err
		}
		ids = append(ids, uint32(id))
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[2:]}}
	return nil
}

// Run runs any command and collects its output.
func Run(cmd *exec.Cmd) Result {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	r := Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
	if err != nil {
		r.Err = fmt.Errorf("%s: %w\n%s%s", cmd, err, r.Stdout, r.Stderr)
	}
	return r
}

// Tally returns one of the daemon's own counts, such as rsaprivate, as
// `p11accel kstat` shows it. The provider "" sums over all of them, and leaves
// out what the libraries computed themselves.
func (d *Daemon) Tally(provider, statistic string) (uint64, error) {
	r := d.Run("kstat", "-p", "p11accel:0:"+provider+":"+statistic)
	if r.Err != nil {
		return 0, r.Err
	}
	var sum uint64
	for line := range strings.Lines(r.Stdout) {
		if provider == "" && strings.HasPrefix(line, "p11accel:0:fallback:") {
			continue
		}
		_, value, _ := strings.Cut(line, "\t")
		n, err := strconv.ParseUint(strings.TrimSpace(value), 10, 64)
		if err != nil {
			return 0, errors.New("kstat printed no count: " + line)
		}
		sum += n
	}
	return sum, nil
}
