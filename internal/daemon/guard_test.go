package daemon_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

// as runs a command as a user who has no account, with these supplementary groups.
func as(t *testing.T, d *daemontest.Daemon, groups []uint32, args ...string) daemontest.Result {
	t.Helper()
	cmd := d.Command(args...)
	cmd.Path = filepath.Join(d.Dir, "p11accel") // the checkout may be closed to others
	if _, err := os.Stat(cmd.Path); err != nil {
		binary, err := os.ReadFile(d.Binary)
		ok(t, err)
		ok(t, os.WriteFile(cmd.Path, binary, 0o755))
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 61000, Gid: 61000, Groups: groups}}
	return daemontest.Run(cmd)
}

func TestAccessByPeerCredentials(t *testing.T) {
	needRoot(t)
	_, pem := newIdentity(t)
	d := daemontest.New(t, daemontest.Options{Files: map[string][]byte{"k": pem}, Config: `keys:
  - {name: open, file: k}
  - {name: mine, file: k, allow: {users: [61000]}}
  - {name: ours, file: k, allow: {groups: [61040]}}
  - {name: roots, file: k, allow: {users: []}}
`})
	var many []uint32
	for gid := range uint32(41) {
		many = append(many, 61000+gid)
	}
	ok(t, as(t, d, many, "key", "csr", "ours").Err)
	ok(t, as(t, d, nil, "key", "csr", "mine").Err)
	d.MustRun(t, "key", "csr", "roots")
	if list := as(t, d, nil, "key", "list").Stdout; strings.Count(list, "RSA-2048") != 2 || strings.Contains(list, "ours") || strings.Contains(list, d.Dir) {
		t.Errorf("listed:\n%s", list)
	}
	for _, args := range []string{"key csr ours", "key ref roots", "key generate new", "key delete open", "provider disable cpu"} {
		if r := as(t, d, nil, strings.Fields(args)...); r.Code != 1 || !strings.Contains(r.Stderr, "user 61000 may not") {
			t.Errorf("%s: %+v", args, r)
		}
	}
	ok(t, d.Await(t.Context(), func() bool { return strings.Count(d.Log(), "refused: user=61000 uid=61000 process=") == 5 }))
}

func TestRefusalsAreLoggedSparingly(t *testing.T) {
	t.Parallel()
	_, pem := newIdentity(t)
	d := daemontest.New(t, daemontest.Options{Files: map[string][]byte{"k": pem}, Config: "keys: [{name: www, file: k, uses: [decrypt]}]"})
	key := openKey(t, d.Socket, "www")
	for range 500 {
		if signs(key) == nil {
			t.Fatal("a key for decryption signed")
		}
	}
	ok(t, d.Await(t.Context(), func() bool { return strings.Contains(d.Log(), fmt.Sprintf("pid=%d", os.Getpid())) }))
	if n := strings.Count(d.Log(), "refused:"); n > 100 {
		t.Errorf("%d lines were logged", n)
	}
}

func TestTheDaemonCannotBeDumped(t *testing.T) {
	t.Parallel()
	d := daemontest.New(t, daemontest.Options{})
	// The kernel gives a non-dumpable process's files to root.
	memory, err := os.Stat(fmt.Sprintf("/proc/%d/mem", d.PID()))
	ok(t, err)
	limits, err := os.ReadFile(fmt.Sprintf("/proc/%d/limits", d.PID()))
	ok(t, err)
	if memory.Sys().(*syscall.Stat_t).Uid != 0 || !strings.Contains(strings.Join(strings.Fields(string(limits)), " "), "core file size 0 0") {
		t.Errorf("its memory is %+v, with limits\n%s", memory.Sys(), limits)
	}
}

func TestAKeyFileThatOthersCanReadDrawsAWarning(t *testing.T) {
	t.Parallel()
	_, pem := newIdentity(t)
	d := daemontest.New(t, daemontest.Options{Config: wwwKey, Files: map[string][]byte{"www.key": pem}})
	ok(t, os.Chmod(filepath.Join(d.Dir, "www.key"), 0o644))
	ok(t, d.Reload(t.Context()))
	if status := d.MustRun(t, "status"); !strings.Contains(status, "every user of this host can read") || !strings.Contains(d.Log(), "every user of this host can read") {
		t.Errorf("status:\n%s", status)
	}
}

func TestOnlyASoftwareTokensWorkerRunsInBatch(t *testing.T) {
	t.Parallel()
	for token, want := range map[*hsmtest.Token]uint32{hsmtest.SoftHSM(t, "web"): unix.SCHED_BATCH, hsmtest.Simulated(t, "web").Token: unix.SCHED_NORMAL} {
		d := daemontest.New(t, daemontest.Options{Env: []string{token.Env()},
			Config: fmt.Sprintf("providers: [{name: a, type: pkcs11, module: %q, token: web, pin_file: %q}]", token.Module, token.PINFile)})
		ok(t, d.Await(t.Context(), func() bool { return strings.Contains(d.Log(), "worker=") }))
		pid, _ := strconv.Atoi(regexp.MustCompile(`worker=(\d+)`).FindStringSubmatch(d.Log())[1])
		if got, err := unix.SchedGetAttr(pid, 0); err != nil || got.Policy != want {
			t.Errorf("%s: %+v, %v", token.Module, got, err)
		}
	}
}
