//go:build system

package ossl_test

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/hsm/ossl"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

//go:embed testdata/init
var guestInit []byte

// initramfs packs the daemon, OpenSSL's command and afalg, with all that they load.
func initramfs(t *testing.T, build string) string {
	root := t.TempDir()
	add := func(from, to string) {
		ok(t, daemontest.Run(exec.Command("install", "-D", from, filepath.Join(root, to))).Err)
	}
	afalg := ossl.Module{Engine: "afalg"}.File(nil)
	for from, to := range map[string]string{must(daemontest.Binary()): "/bin/p11accel", must(exec.LookPath("openssl")): "/bin/openssl",
		must(exec.LookPath("busybox")): "/bin/busybox", afalg: afalg, must(daemontest.Libs()) + "/engines-3/p11accel.so": "/p11accel.so"} {
		add(from, to)
		for _, library := range regexp.MustCompile(`(/\S+) \(0x`).FindAllStringSubmatch(daemontest.Run(exec.Command("ldd", from)).Stdout, -1) {
			add(library[1], library[1])
		}
	}
	for _, module := range must(filepath.Glob(build + "/kernel/*.ko")) {
		add(module, filepath.Base(module))
	}
	ok(t, os.WriteFile(root+"/init", guestInit, 0o755))
	archive := filepath.Join(t.TempDir(), "initramfs")
	pack := exec.Command("sh", "-c", `find . | busybox cpio -o -H newc -R 0:0 >"$0"`, archive)
	pack.Dir = root
	ok(t, daemontest.Run(pack).Err)
	return archive
}

// A guestStep is what the guest printed for one step of testdata/init.
type guestStep struct {
	output string
	code   int
}

// The device is QEMU's emulation, but the kernel, the driver and the ENGINE are real, and so is their silent fallback.
func TestSystemEmulatedDeviceFallsBack(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the guest runs this host's programs, so it needs an x86-64 processor")
	}
	build := must(daemontest.Make("guest-kernel"))
	ctx, cancel := context.WithTimeout(t.Context(), 9*time.Minute)
	defer cancel()
	results := filepath.Join(t.TempDir(), "results")
	console := daemontest.Run(exec.CommandContext(ctx, "qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none", "-nic", "none",
		"-serial", "stdio", "-serial", "file:"+results, "-m", "512", "-cpu", "max",
		"-object", "cryptodev-backend-builtin,id=c", "-device", "virtio-crypto-pci,cryptodev=c",
		"-kernel", build+"/kernel/vmlinuz", "-initrd", initramfs(t, build), "-append", "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off"))
	printed := strings.ReplaceAll(string(must(os.ReadFile(results))), "\r", "")
	t.Log(console.Stdout, printed)
	ok(t, console.Err)
	steps := map[string]guestStep{}
	for _, m := range regexp.MustCompile(`(?s)== (\S+)\n(.*?)== exit (\d+)\n`).FindAllStringSubmatch(printed, -1) {
		steps[m[1]] = guestStep{m[2], must(strconv.Atoi(m[3]))}
	}
	expect := func(name string, succeeds bool, words ...string) string {
		t.Helper()
		step, ran := steps[name]
		if !ran || succeeds != (step.code == 0) {
			t.Errorf("step %s: ran %v, exit code %d", name, ran, step.code)
		}
		mentions(t, step.output, words...)
		return step.output
	}
	verdict := func(name string, succeeds bool) string {
		t.Helper()
		var rows []struct{ Verdict string }
		if err := json.Unmarshal([]byte(expect(name, succeeds)), &rows); err != nil || len(rows) != 1 {
			t.Fatalf("step %s: %d verdicts, %v", name, len(rows), err)
		}
		return rows[0].Verdict
	}
	sealed := make([]byte, 4096)
	cipher.NewCBCEncrypter(must(aes.NewCipher([]byte("0123456789abcdef"))), make([]byte, 16)).CryptBlocks(sealed, sealed)
	right := fmt.Sprintf("%x", sha256.Sum256(sealed))

	expect("engine", true, "afalg", "[AES-128-CBC, AES-192-CBC, AES-256-CBC]", "[ available ]")
	if got := verdict("verify-before", true); got != "hardware" {
		t.Errorf("the verdict on the device is %s", got)
	}
	expect("encrypt-before", true, right)
	// One is for the work. The driver raises four more to give the device the key, and to take it back.
	if count := expect("interrupts-before", true, right); !regexp.MustCompile(`\n[1-9] interrupts`).MatchString(count) {
		t.Errorf("the row did not follow the work: %s", count)
	}
	expect("aesni", true)
	expect("interrupts-after", true, right, "\n0 interrupts")
	expect("audit-closes", true, "require_hardware")
	expect("log", true, "verdict changed", "was=hardware")
	if got := verdict("verify-after", false); got == "hardware" {
		t.Error("the verdict is still hardware")
	}
}
