package daemon_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/control"
)

func freeAddress(t *testing.T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	ok(t, err)
	defer l.Close()
	return l.Addr().String()
}

func TestAFailedReloadChangesNothing(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	spare, address := hsmtest.Simulated(t, "spare"), freeAddress(t)
	file, _ := newP256(t)
	ok(t, r.WriteFile("www.key", file))
	ok(t, r.reloadWith(cardAndCPU(r.card)+wwwKey+"listeners: [{path: $DIR/old.sock}]\n"))
	key := r.open("www")
	group := os.Getegid()
	if os.Geteuid() == 0 { // others may have no second group
		group = 61000
	}
	observe := func() string {
		var socket unix.Stat_t
		ok(t, unix.Stat(r.Socket, &socket))
		sockets, err := filepath.Glob(r.Dir + "/*.sock*")
		ok(t, err)
		s := r.status()
		return fmt.Sprint(socket.Mode, socket.Gid, socket.Ino, sockets, s.Sockets, s.Policy, s.NamedKeys, len(s.Providers), s.Providers[0].Restarts)
	}
	before := observe()

	const listeners = "listeners:\n  - {path: $DIR/new.sock}\n"
	changes := fmt.Sprintf("socket_mode: '0600'\nsocket_group: '%d'\npolicy: balanced\nlog: {level: error}\nmetrics: {listen: '%s'}\n", group, address) +
		cardAndCPU(r.card) + cardProvider("spare", spare)
	for i, bad := range []struct{ config, reason string }{
		{changes + listeners + "keys: [{name: api, file: absent.key}]\n", "absent.key"},
		{changes + listeners + "state_dir: $DIR/elsewhere\n", "needs a restart"},
		{changes + listeners + "  - {path: $DIR/www.key}\n", "not a socket"},
		{strings.Replace(changes, r.card.PINFile, r.card.PINFile+"x", 1) + listeners, "card0 works"},
		{changes + listeners + "  - {path: $DIR/old.sock, group: no-such-group}\n", "no-such-group"},
	} {
		wantError(t, r.reloadWith(bad.config), bad.reason)
		r.wantProblem(bad.reason)
		if after := observe(); after != before {
			t.Errorf("%s: the daemon was\n%s\nand is\n%s", bad.reason, before, after)
		}
		r.wantServing(key)
		port, err := net.Listen("tcp", address)
		ok(t, err)
		port.Close()
		ok(t, r.Await(t.Context(), func() bool { return spare.Get(hsmtest.Sessions) == 0 }))
		_, err = control.EnableProvider.Call(t.Context(), r.admin, "cpu") // which is logged at level info
		ok(t, err)
		if strings.Count(r.Log(), string(control.EnableProvider)+":") != i+1 {
			t.Errorf("%s: the log level changed", bad.reason)
		}
	}
	if spare.Get(hsmtest.Logins) == 0 {
		t.Error("no reload got as far as starting a worker")
	}
}

func TestAReloadThatWouldEndAWorkingProviderIsRefused(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	key, good := r.generate("www", "card0"), cardAndCPU(r.card)
	for _, name := range []string{"card0", "renamed"} {
		for _, path := range []string{r.card.Module, r.card.PINFile} {
			wantError(t, r.reloadWith(strings.NewReplacer("card0", name, path, path+"x").Replace(good)), filepath.Base(path)+"x")
			r.wantServing(key)
		}
	}
	for _, empty := range []string{"", "\n \n", "# nothing\n", "---\n"} {
		ok(t, r.WriteFile(filepath.Base(r.ConfigFile), []byte(empty)))
		wantError(t, r.Reload(t.Context()), "is empty")
		r.wantServing(key)
	}
	ok(t, r.reloadWith(strings.Replace(good, "card0", "renamed", 1)))
	r.wantServing(key)
	r.wantProblem("")
}
