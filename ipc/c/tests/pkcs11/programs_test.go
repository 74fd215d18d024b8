package pkcs11

import (
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func keyID(key crypto.Signer) string {
	return fmt.Sprintf("%x", sha256.Sum256(must(x509.MarshalPKIXPublicKey(key.Public()))))
}

func TestPKCS11Tool(t *testing.T) {
	h := newHost(t, namedKeys)
	h.counts("rsaprivate", 10, func() {
		h.expect(h.run("sh", h.snippet("pkcs11-tool.sh")), "No errors", "SHA256-RSA-PKCS: OK", "RSA-PKCS: OK")
	})
	h.expect(h.run("pkcs11-tool", "--module", h.module, "--test-fork"), "C_Initialize in forked child")
	h.expect(h.run("pkcs11-tool", "--module", h.module, "-L", "-O"), "token label        : p11accel", "label:      www", "label:      ec")

	check(t, h.WriteFile("message", []byte("hello")))
	h.run("pkcs11-tool", "--module", h.module, "--sign", "--id", keyID(h.rsa), "-m", "SHA256-RSA-PKCS-PSS", "-i", "message", "-o", "signature")
	digest := sha256.Sum256([]byte("hello"))
	check(t, rsa.VerifyPSS(&h.rsa.PublicKey, crypto.SHA256, digest[:], must(os.ReadFile(filepath.Join(h.Dir, "signature"))), nil))
}

func TestPKCS11ToolWithRawKey(t *testing.T) {
	h := newHost(t, "legacy: true\nkeys: [{name: www, file: rsa.key, uses: [sign, decrypt, raw]}]")
	output := h.run("sh", h.snippet("pkcs11-tool.sh"))
	_, decryption, _ := strings.Cut(output, "Decryption")
	h.expect(decryption, "RSA-X-509: OK", "No errors")
}

func TestP11Tool(t *testing.T) {
	h := newHost(t, namedKeys)
	p11tool := func(args ...string) string {
		return h.run("p11tool", append([]string{"--provider", h.module}, args...)...)
	}
	h.expect(p11tool("--list-all", "pkcs11:token=p11accel"), "object=www;type=private", "object=www;type=public", "object=ec;type=cert")
	h.expect(p11tool("--export", "pkcs11:token=p11accel;object=www;type=cert"), string(must(os.ReadFile(filepath.Join(h.Dir, "rsa.crt")))))
	for name, statistic := range map[string]string{"www": "rsaprivate", "ec": "ecdsasign"} {
		h.counts(statistic, 1, func() {
			h.expect(p11tool("--test-sign", "pkcs11:token=p11accel;object="+name), "Verifying against public key in the token... ok")
		})
	}
}

// p11-kit reads no module file that a test could own, so this passes it the module that the example names.
func TestP11KitRemote(t *testing.T) {
	h := newHost(t, namedKeys)
	_, module, _ := strings.Cut(string(must(os.ReadFile(h.snippet("p11accel.module")))), "\nmodule: ")
	cmd := h.command("p11tool", "--provider", must(filepath.Glob("/usr/lib/*/pkcs11/p11-kit-client.so"))[0],
		"--test-sign", "pkcs11:token=p11accel;object=www")
	cmd.Env = append(cmd.Env, "P11_KIT_SERVER_ADDRESS=|p11-kit remote "+strings.Fields(module)[0])
	h.counts("rsaprivate", 1, func() { check(t, daemontest.Run(cmd).Err) })
}

func freePort(t *testing.T) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	check(t, listener.Close())
	return port
}

// serve runs a server for the rest of the test, and waits until it listens.
func (h *host) serve(cmd *exec.Cmd, port string) {
	cmd.Stdout, cmd.Stderr = h.t.Output(), h.t.Output()
	check(h.t, cmd.Start())
	h.t.Cleanup(func() { _ = cmd.Wait() }) // the test's context kills it
	check(h.t, h.Await(h.t.Context(), func() bool {
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		return err == nil && conn.Close() == nil
	}))
}

func TestGnuTLSServer(t *testing.T) {
	for name, statistic := range map[string]string{"www": "rsaprivate", "ec": "ecdsasign"} {
		t.Run(name, func(t *testing.T) {
			h, port := newHost(t, namedKeys), freePort(t)
			h.serve(h.command("sh", h.snippet("gnutls-serv.sh", "object=www", "object="+name), "--port", port, "--disable-client-cert"), port)
			configs := []*tls.Config{{}, {MaxVersion: tls.VersionTLS12}}
			if name == "www" {
				configs = append(configs, &tls.Config{MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_RSA_WITH_AES_128_GCM_SHA256}})
			}
			handshakes := func() {
				for _, config := range configs {
					config.RootCAs, config.ServerName = h.roots, "localhost"
					conn, err := tls.Dial("tcp", "127.0.0.1:"+port, config)
					check(t, err)
					conn.Close()
				}
			}
			h.counts(statistic, uint64(len(configs)), handshakes)
			h.Kill()
			check(t, h.Restart(t.Context()))
			h.counts(statistic, uint64(len(configs)), handshakes)
		})
	}
}

func TestNSS(t *testing.T) {
	h := newHost(t, namedKeys)
	h.run("certutil", "-d", "sql:.", "-N", "--empty-password")
	h.expect(strings.Join(strings.Fields(h.run("sh", h.snippet("nss.sh"), ".")), " "), "p11accel:www u,u,u", "p11accel:ec u,u,u")
	h.expect(h.run("certutil", "-d", "sql:.", "-K", "-h", "p11accel"), "rsa", "www")
	for statistic, key := range map[string]crypto.Signer{"rsaprivate": h.rsa, "ecdsasign": h.ec} {
		h.counts(statistic, 1, func() {
			h.run("certutil", "-d", "sql:.", "-R", "-h", "p11accel", "-k", keyID(key), "-s", "CN=renewed", "-o", "request")
		})
		check(t, must(x509.ParseCertificateRequest(must(os.ReadFile(filepath.Join(h.Dir, "request"))))).CheckSignature())
	}
}

func TestSSH(t *testing.T) {
	h := newHost(t, namedKeys)
	h.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "host.key")
	check(t, h.WriteFile("sshd_config", fmt.Appendf(nil,
		"HostKey %[1]s/host.key\nAuthorizedKeysFile %[1]s/authorized\nStrictModes no\nUsePAM no\nPidFile none\n"+
			"AuthenticationMethods publickey\nListenAddress 127.0.0.1\n", h.Dir)))
	port, account := freePort(t), must(user.Current()).Username
	sshd := h.command("/usr/sbin/sshd", "-D", "-e", "-f", filepath.Join(h.Dir, "sshd_config"), "-p", port)
	if os.Geteuid() == 0 { // root's sshd would want a folder in /run
		account = "daemon"
		check(t, daemontest.AsUser(sshd, account))
		h.run("chown", account, "host.key", "sshd_config")
	}
	h.serve(sshd, port)

	keys := h.run("ssh-keygen", "-D", h.module)
	for kind, statistic := range map[string]string{"ssh-rsa ": "rsaprivate", "ecdsa-sha2-nistp521 ": "ecdsasign"} {
		h.expect(keys, kind)
		_, rest, _ := strings.Cut(keys, kind)
		key, _, _ := strings.Cut(rest, "\n")
		check(t, h.WriteFile("authorized", []byte(kind+key+"\n")))
		h.run("chmod", "a+r", "authorized")
		// The account may have no shell, so the proof of login is a forwarded connection to sshd itself.
		h.counts(statistic, 1, func() {
			h.expect(h.run("ssh", "-F", h.snippet("ssh_config"), "-p", port, "-o", "BatchMode=yes", "-o", "IdentityAgent=none",
				"-o", "IdentityFile=none", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null",
				"-W", "127.0.0.1:"+port, account+"@127.0.0.1"), "SSH-2.0-")
		})
	}
}

func TestNoDaemon(t *testing.T) {
	h := newHost(t, "")
	check(t, h.Stop())
	result := daemontest.Run(h.command("pkcs11-tool", "--module", h.module, "-L"))
	if result.Code == 0 {
		t.Error("the module loaded without a daemon")
	}
	h.expect(result.Stderr, "p11accel: ", h.Socket)

	cmd := h.command("pkcs11-tool", "--module", h.module, "-L")
	cmd.Env = append(cmd.Env, "P11ACCEL_OPTIONAL=yes")
	h.expect(daemontest.Run(cmd).Stdout, "(empty)")
}

func TestLegacyIsNamed(t *testing.T) {
	h := newHost(t, "")
	if list := h.run("pkcs11-tool", "--module", h.module, "-M"); strings.Contains(list, "DES") || strings.Contains(list, " hw") {
		t.Errorf("a software daemon without legacy lists:\n%s", list)
	}
	result := daemontest.Run(h.command("pkcs11-tool", "--module", h.module, "--hash", "-m", "MD5", "-i", "rsa.crt"))
	h.expect(result.Stderr, "MD5 is offered only with `legacy: true`", "CKR_MECHANISM_INVALID")
}

// An ncp counts RSA and no digests.
func TestUnderRequireHardware(t *testing.T) {
	card := hsmtest.Simulated(t, "web", "ncp")
	h := newHost(t, fmt.Sprintf(`
require_hardware: true
providers: [{name: card, type: pkcs11, module: %q, token: web, pin_file: %q, profile: ncp, counters: {path: %q}}]
keys: [{name: www, file: rsa.key}]
`, card.Module, card.PINFile, card.CounterPath("ncp")))
	check(t, h.Await(t.Context(), func() bool { return h.Run("verify", "--provider", "card", "rsa2048").Code == 0 }))

	for _, size := range []int{5, 1 << 20} { // the second takes a stream
		message := make([]byte, size)
		check(t, h.WriteFile("message", message))
		h.run("pkcs11-tool", "--module", h.module, "--sign", "-m", "SHA256-RSA-PKCS", "-i", "message", "-o", "signature")
		digest := sha256.Sum256(message)
		check(t, rsa.VerifyPKCS1v15(&h.rsa.PublicKey, crypto.SHA256, digest[:], must(os.ReadFile(filepath.Join(h.Dir, "signature")))))
	}
	if result := daemontest.Run(h.command("pkcs11-tool", "--module", h.module, "--hash", "-m", "SHA256", "-i", "message")); result.Code == 0 {
		t.Error("a digest by itself was computed without a verdict")
	}
	var hardware []string
	for line := range strings.Lines(h.run("pkcs11-tool", "--module", h.module, "-M")) {
		if strings.Contains(line, " hw") {
			hardware = append(hardware, strings.Trim(strings.Fields(line)[0], ","))
		}
	}
	if got, want := strings.Join(hardware, " "), "RSA-PKCS RSA-X-509 RSA-PKCS-PSS RSA-PKCS-OAEP"; got != want {
		t.Errorf("CKF_HW is set for %q, want %q", got, want)
	}
}
