package ossl_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/control"
)

// A tpm is swtpm on a socket in its own folder. Persistent keys need no resource manager.
type tpm struct {
	*testing.T
	dir, tcti string
}

func newTPM(t *testing.T) tpm {
	dir := must(os.MkdirTemp("/tmp", "tpm")) // short, for the socket's sake
	cmd := exec.Command("swtpm", "socket", "--tpm2", "--tpmstate", "dir="+dir, "--flags", "not-need-init,startup-clear",
		"--server", "type=unixio,path="+dir+"/tpm", "--ctrl", "type=unixio,path="+dir+"/tpm.ctrl")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	ok(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // it was killed
		ok(t, os.RemoveAll(dir))
	})
	m := tpm{t, dir, "swtpm:path=" + dir + "/tpm"}
	for deadline := time.Now().Add(time.Minute); m.try("tpm2_dictionarylockout", "--setup-parameters", "--max-tries=10").Err != nil; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("swtpm does not answer tpm2-tools")
		}
	}
	return m
}

func (m tpm) try(args ...string) daemontest.Result {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = m.dir, append(os.Environ(), "TPM2TOOLS_TCTI="+m.tcti)
	return daemontest.Run(cmd)
}

func (m tpm) addKey(handle, algorithm, uses, password string) {
	ok(m, m.try("tpm2_createprimary", "-c", "key", "-G", algorithm+":null:null", "-p", password,
		"-a", "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|"+uses).Err)
	ok(m, errors.Join(m.try("tpm2_evictcontrol", "-c", "key", handle).Err, m.try("tpm2_flushcontext", "-t").Err))
}

func TestTPM2ProviderOnSwtpm(t *testing.T) {
	t.Parallel()
	m := newTPM(t)
	m.addKey("0x81000001", "rsa2048", "sign", "")
	m.addKey("0x81000002", "rsa2048", "sign|decrypt", "")
	m.addKey("0x81000003", "ecc384", "sign", hsmtest.PIN)
	m.addKey("0x81000004", "ecc256", "sign", hsmtest.PIN)
	pin := m.dir + "/pin"
	ok(t, os.WriteFile(pin, []byte("wrong"), 0o600))
	r := start(t, fmt.Sprintf(`providers:
  - {name: tpm, type: openssl, provider: tpm2, env: {TPM2OPENSSL_TCTI: %q}, pin_file: %q, sessions: 8, hang_timeout: 1m}
  - {name: cpu, type: cpu}
keys:
  - {name: signs, load: "handle:0x81000001"}
  - {name: both, load: "handle:0x81000002"}
  - {name: guarded, load: "handle:0x81000003?pass"}
  - {name: unasked, load: "handle:0x81000004"}
  - {name: absent, load: "handle:0x81000005"}
`, m.tcti, pin))
	mentions(t, r.status("tpm").Reason, "rejected the PIN", "authorization HMAC check failed")
	ok(t, errors.Join(os.WriteFile(pin+".new", []byte(hsmtest.PIN), 0o600), os.Rename(pin+".new", pin)))
	r.await(func() bool { return r.status("tpm").State == control.Up })
	ok(t, r.d.Restart(t.Context()))
	r.settle()

	keys := []string{"signs", "both", "guarded"}
	r.counts("tpm", "rsaprivate", 5, func() {
		var callers sync.WaitGroup
		for _, name := range keys {
			k := r.open(name)
			callers.Go(func() {
				if err := sign(k); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			})
		}
		callers.Wait()
		both, message := r.open("both"), random(20)
		sealed := must(rsa.EncryptPKCS1v15(rand.Reader, both.Public().(*rsa.PublicKey), message)) //nolint:staticcheck // all that this provider decrypts
		if got, err := both.Decrypter().Decrypt(nil, sealed, nil); !bytes.Equal(got, message) {
			t.Errorf("decrypted to %x, %v", got, err)
		}
	})
	for name, why := range map[string]string{"unasked": "add ?pass", "absent": "the handle is not correct"} {
		if _, err := r.c.OpenKey(t.Context(), name); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	r.counts("tpm", "sha256", 1, func() {
		input := random(3000)
		if want := sha256.Sum256(input); !bytes.Equal(r.do(nil, op.Request{Algorithm: op.SHA256, Verb: op.Digest, Input: input}).Output, want[:]) {
			t.Error("the digest is wrong")
		}
	})
	r.counts("cpu", "rsaprivate", 2, func() { ok(t, sign(r.load(rsaKey()))) }) // a TPM's provider drops the private half
	if s := r.status("tpm"); !s.Software || s.Restarts > 0 {
		t.Errorf("%+v", s)
	}
	ok(t, r.d.Stop())
	// One for the wrong PIN, and one for the key that was named without ?pass.
	mentions(t, m.try("tpm2_getcap", "properties-variable").Stdout, "TPM2_PT_LOCKOUT_COUNTER: 0x2\n")
}
