//go:build system

package daemon_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// The daemon gets a passwd file of its own, in a private mount namespace, so no real account changes.
func TestSystemADeletedUserLeavesItsKeysServing(t *testing.T) {
	needRoot(t)
	if err := exec.Command("unshare", "--mount", "true").Run(); err != nil {
		t.Skip("a private mount namespace needs CAP_SYS_ADMIN:", err)
	}
	const root, uid = "root:x:0:0::/:/bin/sh\n", 61001
	account := func(name string) string { return fmt.Sprintf("%s%s:x:%d:%[3]d::/:/bin/sh\n", root, name, uid) }
	binary, err := daemontest.Binary()
	ok(t, err)
	dir := t.TempDir()
	passwd, wrapper := filepath.Join(dir, "passwd"), filepath.Join(dir, "p11accel")
	writeFile(t, passwd, account("p11accel-shop"))
	ok(t, os.WriteFile(wrapper, fmt.Appendf(nil, "#!/bin/sh\nexec unshare --mount --propagation private "+
		`sh -c 'mount --bind "$0" /etc/passwd && exec "$@"' %q %q "$@"`+"\n", passwd, binary), 0o700))

	file, _ := newP256(t)
	r := newKeyRig(t, daemontest.Options{Binary: wrapper, Files: map[string][]byte{"www.key": file},
		Config: "keys: [{name: configured, file: www.key, allow: {users: p11accel-shop}}]\n"})
	k := p256(t, "stored", "", nil)
	k.Users = []string{"p11accel-shop"}
	ok(t, r.add(k))
	shop := dialAs(t, r.Daemon, uid)
	var keys []heldKey
	for _, name := range []string{"configured", "stored"} {
		key, err := hold(shop, name, nil)
		ok(t, err)
		keys = append(keys, key)
	}
	for _, step := range []struct {
		passwd, problem string
		outcome         error
	}{
		{root, "there is no user", nil},
		{account("p11accel-shop"), "", nil},
		{account("p11accel-other"), "there is no user", op.ErrDenied}, // its number has gone to another
		{account("p11accel-shop"), "", nil},
	} {
		writeFile(t, passwd, step.passwd)
		r.reload()
		r.wantProblem(step.problem)
		for _, key := range keys {
			r.wantServing(r.open(key.Info.Name))
			if err := key.sign(); !errors.Is(err, step.outcome) {
				t.Errorf("with %q: got %v; want %v", step.passwd, err, step.outcome)
			}
		}
	}
}
