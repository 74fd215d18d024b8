//go:build system

package fleet

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

const (
	// patience bounds every wait. It is long because machines are sometimes busy.
	patience = 90 * time.Second
	// insideSetting marks the copy of the test that runs in the namespaces.
	insideSetting = "P11ACCEL_TEST_INSIDE"
	hubAddress    = "192.0.2.1"
	poolName      = "signer.example.net"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// isolated reports whether this process has a network, mounts and processes of its own.
// If not, it runs the test again in one that has, so that nothing is left on this machine however it ends.
func isolated(t *testing.T) bool {
	if os.Getenv(insideSetting) != "" && os.Getpid() == 1 {
		return true
	}
	unshare := []string{"--net", "--mount", "--pid", "--mount-proc", "--kill-child"}
	if r := daemontest.Run(exec.Command("unshare", append(unshare, "true")...)); r.Code > 0 || os.Geteuid() != 0 {
		t.Skipf("needs root, with the privilege of making namespaces: %s", r.Stderr)
	}
	binary, err := daemontest.Binary()
	check(t, err)
	_, err = daemontest.Libs()
	check(t, err)
	cmd := exec.Command("unshare", append(unshare, os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")...)
	cmd.Env = append(os.Environ(), insideSetting+"=1", "P11ACCEL_TEST_BINARY="+binary)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = t.Output(), t.Output(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(t, cmd.Run())
	return false
}

// A network is a bridge in the test's own namespace, with a name server on it.
type network struct {
	dir     string
	dnsmasq *os.Process
}

func shell(t *testing.T, script string) string {
	t.Helper()
	r := daemontest.Run(exec.Command("sh", "-ec", script))
	check(t, r.Err)
	return r.Stdout
}

// serve runs a program until the test ends.
func serve(t *testing.T, program string, args ...string) *os.Process {
	var log bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &log, &log
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("the log of %s:\n%s", program, &log)
		}
	})
	return cmd.Process
}

func newNetwork(t *testing.T) *network {
	n := &network{dir: t.TempDir()}
	check(t, os.WriteFile(n.dir+"/resolv.conf", []byte("nameserver "+hubAddress+"\n"), 0o644))
	check(t, os.WriteFile(n.dir+"/hosts", []byte(hubAddress+" hub.example.net\n"), 0o644))
	// These mounts are seen only in the test's own namespace. resolv.conf may be a link into /run.
	shell(t, `resolver=$(readlink -m /etc/resolv.conf)
		mount -t tmpfs run /run
		case $resolver in /run/*) install -D /dev/null "$resolver"; esac
		mount --bind `+n.dir+`/resolv.conf "$resolver"
		ip link set lo up
		ip link add name hub address 02:00:00:00:00:01 type bridge
		ip address add `+hubAddress+`/24 dev hub
		ip link set hub up`)
	n.dnsmasq = serve(t, "dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/#/", "--addn-hosts="+n.dir+"/hosts")
	await(t, "the name server answers", func() bool {
		_, err := net.LookupHost("hub.example.net.")
		return err == nil
	})
	return n
}

// name gives the pool's name these addresses, and no others.
func (n *network) name(t *testing.T, hosts ...host) {
	var text strings.Builder
	for _, h := range hosts {
		fmt.Fprintln(&text, h.address, poolName)
	}
	check(t, os.WriteFile(n.dir+"/hosts", []byte(text.String()), 0o644))
	check(t, n.dnsmasq.Signal(syscall.SIGHUP))
	await(t, "the name has its new addresses", func() bool {
		addresses, _ := net.LookupHost(poolName + ".")
		for _, address := range addresses {
			if !strings.Contains(text.String(), address+" ") {
				return false
			}
		}
		return len(addresses) == len(hosts)
	})
}

// A host is a network namespace on the bridge.
type host struct {
	name, address, dir string
}

func (n *network) newHost(t *testing.T, name string, number int) host {
	h := host{name, fmt.Sprint("192.0.2.", number), n.dir}
	shell(t, fmt.Sprintf(`ip netns add %[1]s
		ip link add name %[1]s type veth peer name eth0 netns %[1]s
		ip link set dev %[1]s master hub up
		ip -n %[1]s link set lo up
		ip -n %[1]s address add %[2]s/24 dev eth0
		ip -n %[1]s link set eth0 up`, name, h.address))
	return h
}

func (h host) enter() string { return "nsenter --net=/run/netns/" + h.name + " " }

// program returns a stand-in that runs a program on the host, with the same process id.
func (h host) program(t *testing.T, program string) string {
	path := filepath.Join(h.dir, h.name+"-"+filepath.Base(program))
	check(t, os.WriteFile(path, fmt.Appendf(nil, "#!/bin/sh\nexec %s'%s' \"$@\"\n", h.enter(), program), 0o755))
	return path
}

// cutOff drops every packet to or from the host, and tells nobody.
func (h host) cutOff(t *testing.T) {
	shell(t, h.enter()+`nft 'table inet cut {
		chain in { type filter hook input priority 0; tcp dport 9612 counter; drop; }
		chain out { type filter hook output priority 0; drop; }
	}'`)
}

func (h host) reconnect(t *testing.T) {
	if rules := shell(t, h.enter()+"nft list table inet cut"); strings.Contains(rules, "counter packets 0 ") {
		t.Errorf("%s dropped nothing:\n%s", h.name, rules)
	}
	shell(t, h.enter()+"nft delete table inet cut")
}
