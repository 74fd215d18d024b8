package hsmtest

import (
	"path/filepath"
	"testing"
)

// TPM returns a token of tpm2-pkcs11 on swtpm, which lasts as long as the test.
// A TPM holds only three objects at once, so a resource manager stands in front,
// as the kernel's does for a real one. It has a D-Bus of its own.
func TPM(t testing.TB) *Device {
	t.Helper()
	d, dir := inNewFolder(t, "pkcs11/libtpm2_pkcs11.so", "libtpm2-pkcs11-1", PIN)
	tpm, bus := filepath.Join(dir, "tpm"), filepath.Join(dir, "bus")
	const tcti = "tabrmd:bus_type=session"
	d.Env = []string{"DBUS_SESSION_BUS_ADDRESS=unix:path=" + bus, "TPM2TOOLS_TCTI=" + tcti, "TPM2_PKCS11_TCTI=" + tcti,
		"TPM2_PKCS11_STORE=" + dir, "TPM2_PKCS11_BACKEND=esysdb", "TSS2_FAPICONF=" + filepath.Join(dir, "no-fapi"), "TSS2_LOG=fapi+none"}

	d.serve(func() bool { return exists(tpm)() && exists(tpm+".ctrl")() }, "swtpm", "socket", "--tpm2", "--tpmstate", "dir="+dir,
		"--server", "type=unixio,path="+tpm, "--ctrl", "type=unixio,path="+tpm+".ctrl", "--flags", "not-need-init,startup-clear")
	d.serve(exists(bus), "dbus-daemon", "--session", "--nofork", "--address=unix:path="+bus)
	d.serve(func() bool { return d.command("tpm2_getrandom", "8").Run() == nil },
		"/usr/sbin/tpm2-abrmd", "--session", "--allow-root", "--tcti=swtpm:path="+tpm)

	d.run("tpm2_ptool", "init")
	d.run("tpm2_ptool", "addtoken", "--pid=1", "--label="+d.Label, "--sopin="+PIN, "--userpin="+PIN)
	d.addKey = func(label string) {
		d.run("tpm2_ptool", "addkey", "--algorithm=rsa2048", "--label="+d.Label, "--key-label="+label, "--userpin="+PIN)
	}
	return d
}
