//go:build system

package guest_test

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/smtp"
	"net/textproto"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/c/tests/scenario"
)

// A server is a real program that is not a proxy, and knows nothing of p11accel.
type server struct {
	name string
	// prepare writes its files, and returns its command.
	prepare func(h host, key proxytest.Identity, port string) *exec.Cmd
	// visit makes a handshake, and has an exchange under its keys.
	visit func(h host, key proxytest.Identity, port string) error
	// jailed servers sign in a chroot, and privileged ones as root.
	jailed, privileged bool
	// oldAPI servers may sign through functions that only an ENGINE sees.
	oldAPI bool
	stop   syscall.Signal // in place of SIGKILL, for one that must tidy up
}

var servers = []server{
	{name: "sshd", prepare: prepareSSH, visit: visitSSH, privileged: true, oldAPI: true},
	{name: "postgresql", prepare: preparePostgreSQL, visit: visitPostgreSQL, stop: syscall.SIGINT},
	{name: "postfix", prepare: preparePostfix("n"), visit: visitPostfix},
	{name: "postfix-chroot", prepare: preparePostfix("y"), visit: visitPostfix, jailed: true},
	{name: "vsftpd", prepare: prepareFTP, visit: visitFTP, jailed: true},
}

func TestSystemServers(t *testing.T) {
	needRoot(t)
	for _, s := range servers {
		t.Run(s.name, func(t *testing.T) {
			eachLibrary(t, "", s.test)
		})
	}
}

func (s server) test(h host) {
	key := h.key(proxytest.RSA2048)
	// serve starts the server afresh, so that it loads the library under the conditions of the moment.
	serve := func(condition string, offloads bool) {
		offloads = offloads && (!s.oldAPI || h.library == "engine")
		signatures := func() uint64 { return scenario.ReadCounts(h.T, h.d).Done["rsaprivate"] }
		var before uint64
		if offloads {
			before = signatures()
		}
		port := freePort(h)
		stop := start(h, s.prepare(h, key, port), port, cmp.Or(s.stop, syscall.SIGKILL))
		for range 2 {
			if err := s.visit(h, key, port); err != nil {
				h.Errorf("%s: %v\n%s", condition, err, stop())
				return
			}
		}
		if log := stop(); offloads && signatures() < before+2 {
			h.Errorf("%s: the daemon did not sign\n%s", condition, log)
		} else if strings.Contains(log, "p11accel: ") && condition == "no access" && !s.jailed {
			h.Errorf("%s: want silence, got\n%s", condition, log)
		}
	}

	serve("daemon up", !s.jailed)
	h.configure("optional = yes", "offload = all")
	serve("every class", !s.jailed)
	h.configure("optional = yes")
	h.must(os.Chmod(h.d.Socket, 0o600))
	serve("no access", s.privileged)
	h.must(os.Chmod(h.d.Socket, 0o666))
	h.must(h.d.Freeze(h.Context()))
	serve("daemon stopped", false)
	h.d.Kill()
	serve("daemon absent", false)
}

func freePort(h host) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	h.must(err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// start runs a copy of template until it listens. stop ends it with its children, and returns its output.
func start(h host, template *exec.Cmd, port string, signal syscall.Signal) (stop func() string) {
	cmd := h.command(template.Path, template.Args[1:]...)
	log, err := os.Create(h.path("output"))
	h.must(err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	if template.SysProcAttr != nil {
		cmd.SysProcAttr.Credential = template.SysProcAttr.Credential
	}
	h.must(cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // it is ended by a signal
		close(exited)
	}()
	stop = func() string {
		select {
		case <-exited:
		default:
			_ = syscall.Kill(-cmd.Process.Pid, signal)
			<-exited
		}
		output, _ := os.ReadFile(log.Name())
		mail, _ := os.ReadFile(h.path("maillog"))
		return string(output) + string(mail)
	}
	h.Cleanup(func() { stop() })
	for {
		if conn, err := dial(port); err == nil {
			_ = conn.Close()
			return stop
		}
		select {
		case <-exited:
			h.Fatalf("%s did not start:\n%s", cmd, stop())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func dial(port string) (net.Conn, error) {
	conn, err := net.Dial("tcp", "127.0.0.1:"+port)
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(time.Now().Add(patience))
}

func trusting(key proxytest.Identity) *tls.Config {
	config := &tls.Config{ServerName: key.Certificate.DNSNames[0], RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(key.Certificate)
	return config
}

// give makes a folder for one user alone.
func give(h host, name, owner string) {
	account, err := user.Lookup(owner)
	h.must(err)
	uid, err := strconv.Atoi(account.Uid)
	h.must(err)
	h.must(os.MkdirAll(h.path(name), 0o700))
	h.must(os.Chown(h.path(name), uid, -1))
}

func prepareSSH(h host, key proxytest.Identity, port string) *exec.Cmd {
	h.must(os.MkdirAll("/run/sshd", 0o755)) // its empty jail, which no setting moves
	h.must(os.Chmod(key.KeyFile, 0o600))
	public := daemontest.Run(exec.Command("ssh-keygen", "-y", "-f", key.KeyFile))
	h.must(public.Err)
	h.write("known_hosts", fmt.Sprintf("[127.0.0.1]:%s %s", port, public.Stdout))
	return exec.Command("/usr/sbin/sshd", "-D", "-e", "-f", "/dev/null", "-h", key.KeyFile, "-o", "ListenAddress=127.0.0.1:"+port,
		"-o", "PidFile=none", "-o", "AuthorizedKeysFile=none", "-o", "PasswordAuthentication=no", "-o", "KbdInteractiveAuthentication=no")
}

// Nobody can log in. The refusal comes under the session's keys, and every algorithm here is OpenSSL's.
func visitSSH(h host, _ proxytest.Identity, port string) error {
	cmd := h.command("ssh", "-F", "/dev/null", "-n", "-p", port, "-c", "aes128-ctr", "-m", "hmac-sha2-256",
		"-o", "KexAlgorithms=diffie-hellman-group14-sha256", "-o", "BatchMode=yes", "-o", "PubkeyAuthentication=no",
		"-o", "UserKnownHostsFile="+h.path("known_hosts"), "127.0.0.1", "true")
	cmd.Env = []string{"OPENSSL_CONF=/dev/null"}
	if r := daemontest.Run(cmd); !strings.Contains(r.Stderr, "Permission denied (publickey)") {
		return fmt.Errorf("ssh said %q", r.Stderr)
	}
	return nil
}

func preparePostgreSQL(h host, key proxytest.Identity, port string) *exec.Cmd {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin") // the pattern is sound
	if found == nil {
		h.Fatal("PostgreSQL is not installed")
	}
	initdb := h.command(found[0]+"/initdb", "--no-sync", "-A", "trust", "-U", "guest", "-D", h.path("data"))
	h.must(daemontest.AsUser(initdb, "nobody"))
	if _, err := os.Stat(h.path("data")); err != nil {
		give(h, "data", "nobody")
		h.must(os.Chmod(key.KeyFile, 0o600))
		h.must(os.Chown(key.KeyFile, int(initdb.SysProcAttr.Credential.Uid), -1))
		h.must(daemontest.Run(initdb).Err)
	}
	cmd := exec.Command(found[0]+"/postgres", "-D", h.path("data"), "-h", "127.0.0.1", "-p", port, "-k", "", "-F", "-l",
		"-c", "ssl_cert_file="+key.CertFile, "-c", "ssl_key_file="+key.KeyFile)
	cmd.SysProcAttr = initdb.SysProcAttr
	return cmd
}

func visitPostgreSQL(_ host, key proxytest.Identity, port string) error {
	const sslRequest, protocol3 = 80877103, 3 << 16
	message := func(code uint32, rest string) []byte {
		return append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(8+len(rest))), code), rest...)
	}
	exchange := func(conn net.Conn, request []byte, replies string) error {
		reply := make([]byte, 1)
		if _, err := conn.Write(request); err != nil {
			return err
		}
		if _, err := io.ReadFull(conn, reply); err != nil || !strings.Contains(replies, string(reply)) {
			return fmt.Errorf("the server answered %q: %w", reply, err)
		}
		return nil
	}
	conn, err := dial(port)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := exchange(conn, message(sslRequest, ""), "S"); err != nil {
		return err
	}
	// It lets us in, or says that it is still starting.
	return exchange(tls.Client(conn, trusting(key)), message(protocol3, "user\x00guest\x00database\x00postgres\x00\x00"), "RE")
}

func preparePostfix(chroot string) func(host, proxytest.Identity, string) *exec.Cmd {
	return func(h host, key proxytest.Identity, port string) *exec.Cmd {
		h.must(os.MkdirAll(h.path("queue/pid"), 0o755))
		for _, folder := range []string{"data", "queue/private", "queue/public"} {
			give(h, folder, "postfix")
		}
		h.write("maillog", "")
		h.write("main.cf", fmt.Sprintf(`compatibility_level = 3.6
myhostname = localhost
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
queue_directory = %[1]s/queue
data_directory = %[1]s/data
maillog_file = %[1]s/maillog
maillog_file_prefixes = %[1]s
import_environment = MAIL_CONFIG OPENSSL_CONF
alias_maps =
local_recipient_maps =
smtpd_peername_lookup = no
smtpd_tls_security_level = encrypt
smtpd_tls_chain_files = %[2]s, %[3]s
`, h.dir, key.KeyFile, key.CertFile))
		h.write("master.cf", fmt.Sprintf(`127.0.0.1:%s inet n - %s - - smtpd
tlsmgr unix - - n - 1 tlsmgr
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
`, port, chroot))
		// Postfix waits for files that have only just changed.
		for _, name := range []string{"main.cf", "master.cf"} {
			h.must(os.Chtimes(h.path(name), time.Time{}, time.Now().Add(-time.Hour)))
		}
		return exec.Command("/usr/lib/postfix/sbin/master", "-c", h.dir, "-d")
	}
}

func visitPostfix(_ host, key proxytest.Identity, port string) error {
	conn, err := dial(port)
	if err != nil {
		return err
	}
	defer conn.Close()
	client, err := smtp.NewClient(conn, "localhost")
	if err != nil {
		return err
	}
	if err := client.StartTLS(trusting(key)); err != nil {
		return err
	}
	return client.Quit()
}

func prepareFTP(h host, key proxytest.Identity, port string) *exec.Cmd {
	h.must(os.MkdirAll(h.path("empty"), 0o555))
	h.write("vsftpd.conf", fmt.Sprintf(`listen=YES
listen_address=127.0.0.1
listen_port=%s
secure_chroot_dir=%s
ssl_enable=YES
rsa_cert_file=%s
rsa_private_key_file=%s
`, port, h.path("empty"), key.CertFile, key.KeyFile))
	return exec.Command("/usr/sbin/vsftpd", h.path("vsftpd.conf"))
}

func visitFTP(_ host, key proxytest.Identity, port string) error {
	exchange := func(conn net.Conn, command string, code int) error {
		if _, err := io.WriteString(conn, command); err != nil {
			return err
		}
		_, _, err := textproto.NewConn(conn).ReadResponse(code)
		return err
	}
	conn, err := dial(port)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := exchange(conn, "", 220); err != nil {
		return err
	}
	if err := exchange(conn, "AUTH TLS\r\n", 234); err != nil {
		return err
	}
	return exchange(tls.Client(conn, trusting(key)), "QUIT\r\n", 221)
}
