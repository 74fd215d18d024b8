package hsmtest

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
)

// opencryptoki's paths are compiled in, so each gets an empty file system. The
// slot manager leaves its parent, and ends with the process id namespace.
const startSlotManager = `set -e
for place in /etc/opencryptoki /var/lib/opencryptoki /run /dev/shm; do mount -t tmpfs none $place; done
printf 'version opencryptoki-3.1\nslot 0\n{\nstdll = libpkcs11_sw.so\n}\n' >/etc/opencryptoki/opencryptoki.conf
install -d -g pkcs11 -m 770 /var/lib/opencryptoki/swtok /var/lib/opencryptoki/swtok/TOK_OBJ /run/lock/opencryptoki /run/lock/opencryptoki/swtok
/usr/sbin/pkcsslotd
until [ -S /run/pkcsslotd.socket ]; do sleep 0.01; done
: >"$0"
exec sleep infinity`

// Opencryptoki returns opencryptoki's software token, in namespaces that last as
// long as the test. Without the privilege to make those, it skips the test.
func Opencryptoki(t testing.TB) *Device {
	t.Helper()
	d, dir := inNewFolder(t, "pkcs11/libopencryptoki.so", "opencryptoki", PIN[:8]) // it takes no more
	unshare := []string{"unshare", "--mount", "--propagation=private", "--ipc", "--pid", "--kill-child"}
	if _, err := output(d.command(append(unshare, "true")...)); err != nil {
		if _, missing := exec.LookPath("unshare"); missing != nil {
			t.Fatal(missing)
		}
		t.Skip("opencryptoki runs in namespaces of its own, which need CAP_SYS_ADMIN:", err)
	}
	ready := filepath.Join(dir, "ready")
	pid := d.serve(exists(ready), append(unshare, "sh", "-c", startSlotManager, ready)...)
	d.Enter = []string{"nsenter", "--target=" + strconv.Itoa(pid), "--mount", "--ipc", "--wd=."}

	const officerPIN = "87654321" // the one that every new token has
	d.run("pkcs11-tool", "--module", d.Module, "--slot", "0", "--init-token", "--label", d.Label, "--so-pin", officerPIN)
	d.tool("--init-pin", "--login", "--login-type", "so", "--so-pin", officerPIN, "--new-pin", d.pin)
	return d
}
