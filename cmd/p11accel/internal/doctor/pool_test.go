package doctor

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/control"
)

func orPanic[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// redate returns a file with a certificate of the CA in dir, signed again to last from one time to another.
func redate(t *testing.T, dir, certificate string, from, to time.Duration) string {
	authority := orPanic(tls.LoadX509KeyPair(dir+"/ca.crt", dir+"/ca.key"))
	block, _ := pem.Decode(orPanic(os.ReadFile(dir + "/" + certificate)))
	c := orPanic(x509.ParseCertificate(block.Bytes))
	c.NotBefore, c.NotAfter = time.Now().Add(from), time.Now().Add(to)
	block.Bytes = orPanic(x509.CreateCertificate(rand.Reader, c, authority.Leaf, c.PublicKey, authority.PrivateKey))
	return write(t, t.TempDir()+"/redated.crt", string(pem.EncodeToMemory(block)))
}

// wantFault examines a configuration, which must have this one fault, with a fix; or with "", none.
// It tries again if not, since a busy machine can make a server seem silent.
func wantFault(t *testing.T, text string, status *control.DaemonStatus, want string) {
	t.Helper()
	wantFaults(t, text, status, want, min(len(want), 1))
}

func wantFaults(t *testing.T, text string, status *control.DaemonStatus, want string, n int) {
	t.Helper()
	cfg := orPanic(config.Load(write(t, t.TempDir()+"/p11accel.yaml", text)))
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		e := &exam{ctx: t.Context(), status: status, cfg: cfg}
		e.checkPools()
		got := e.faults()
		if len(e.findings) > 0 && strings.Contains(got, want) && strings.Count(got, "\n") == n && !strings.Contains(got, "=> \n") {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("want %q from\n%s\nbut got\n%s", want, text, got)
		}
	}
}

func TestEachFaultOfAPoolIsNamed(t *testing.T) {
	const day = 24 * time.Hour
	ours, other := t.TempDir(), t.TempDir()
	for _, dir := range []string{ours, other} {
		orPanic(exec.Command(orPanic(daemontest.Binary()), "ca", dir, "--server=127.0.0.1", "--client=edge", "--client=stranger").Output())
	}
	serverConfig := fmt.Sprintf(`remote: {listen: "127.0.0.1:0", certificate: %[1]s/servers/127.0.0.1/tls.crt, key: %[1]s/servers/127.0.0.1/tls.key, client_ca: %[1]s/ca.crt}
keys: [{name: www, file: %s, allow: {clients: [edge]}}]`, ours, orPanic(proxytest.NewIdentity(t.TempDir(), "www", proxytest.P256)).KeyFile)
	server := &exam{ctx: t.Context(), socket: daemontest.New(t, daemontest.Options{Config: serverConfig}).Socket}
	server.checkSocket(nil)
	defer server.link.Close()
	address := server.status.Remote.Listen
	web := httptest.NewServer(nil)
	defer web.Close()
	// Nothing else listens on this address.
	closed := orPanic(net.Listen("tcp", "127.0.96.12:0"))
	closed.Close()

	const edge = "clients/edge/tls.crt"
	clientConfig := fmt.Sprintf(`providers: [{name: pool, type: remote, servers: ["%s"], certificate: %[2]s/clients/edge/tls.crt, key: %[2]s/clients/edge/tls.key, ca: %[2]s/ca.crt}]
keys: [{name: shop, remote: www}]`, address, ours)
	for _, c := range []struct{ config, old, new, want string }{
		{clientConfig, "", "", ""},
		{clientConfig, "type: remote", "type: remote, server_name: signer.example.net", "failure remote: pool: server " + address + ": name: "},
		{clientConfig, address, closed.Addr().String(), "failure remote: pool: server " + closed.Addr().String() + ": route: "},
		{clientConfig, address, address + `", "` + closed.Addr().String(), "warning remote: pool: server " + closed.Addr().String() + ": route: "},
		{clientConfig, address, web.Listener.Addr().String(), ": protocol: "},
		{clientConfig, ours + "/ca.crt", other + "/ca.crt", ": CA: the server's certificate"},
		{clientConfig, ours + "/clients", other + "/clients", ": CA: the server does not accept"},
		{clientConfig, "clients/edge", "servers/127.0.0.1", "not issued for a TLS client"},
		{clientConfig, "clients/edge/tls.key", "clients/stranger/tls.key", "failure remote: pool: files: "},
		{clientConfig, ours + "/" + edge, redate(t, ours, edge, -2*day, -day), "failure remote: pool: expiry: "},
		{clientConfig, ours + "/" + edge, redate(t, ours, edge, -300*day, 9*day), "warning remote: pool: expiry: "},
		{clientConfig, ours + "/" + edge, redate(t, ours, edge, -30*time.Minute, 30*time.Minute), ""},
		{clientConfig, ours + "/" + edge, redate(t, ours, edge, day, 2*day), "failure remote: pool: clock: "},
		{clientConfig, ours + "/ca.crt", redate(t, ours, "ca.crt", -900*day, 9*day), "warning remote: pool: expiry: the CA"},
		{clientConfig, "clients/edge", "clients/stranger", "failure remote: pool: server " + address + ": not listed: "},
		{clientConfig, "remote: www", "remote: ww", "failure remote: key shop: not listed: "},
		{serverConfig, "", "", ""},
		{serverConfig, "servers/127.0.0.1", "clients/edge", "not issued for a TLS server"},
		{serverConfig, ours + "/ca.crt", redate(t, ours, "ca.crt", -2*day, -day), "failure remote: service: expiry: the CA"},
	} {
		wantFault(t, strings.ReplaceAll(c.config, c.old, c.new), nil, c.want)
	}

	second := &exam{ctx: t.Context(), socket: daemontest.New(t, daemontest.Options{Config: strings.Replace(serverConfig, "name: www", "name: api", 1)}).Socket}
	second.checkSocket(nil)
	defer second.link.Close()
	both := strings.Replace(clientConfig, address, address+`", "`+second.status.Remote.Listen, 1)
	wantFaults(t, both, nil, "server "+address+` is the only one with 1 of this host's keys, such as "www"`, 2)

	walledIn := &control.DaemonStatus{Providers: []control.ProviderStatus{{Name: "pool", Servers: []control.Server{
		{Name: address, Address: address, State: control.Down, Fault: control.FaultRoute, Reason: "i/o timeout"}}}}}
	wantFault(t, clientConfig, walledIn, "the daemon cannot: i/o timeout => under systemd, install the drop-in remote.conf")
	wantFault(t, serverConfig, new(control.DaemonStatus), "not listening")
}

func TestAPoolBeyondLoopbackNeedsTheDropIn(t *testing.T) {
	for _, cfg := range []*config.Config{
		{Remote: config.Remote{Listen: ":9612"}},
		{Providers: []config.Provider{{Name: "pool", Type: config.TypeRemote, Servers: []string{"127.0.0.1:9612", "signer.example.net:9612"}}}},
	} {
		root := t.TempDir()
		faults := func() string {
			e := &exam{cfg: cfg, unitRoot: root}
			e.checkSandbox()
			return e.faults()
		}
		write(t, root+"/lib/systemd/system/"+unitName, example(t, "systemd/"+unitName))
		if got := faults(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "/remote.conf") {
			t.Errorf("without it:\n%s", got)
		}
		write(t, root+dropInFolder+"/remote.conf", example(t, "systemd/drop-ins/remote.conf"))
		if got := faults(); got != "" {
			t.Errorf("with it:\n%s", got)
		}
	}
}

func TestAPoolsKeyIsMendedOnItsServers(t *testing.T) {
	for line, want := range map[string]string{
		`cannot find key "www": pool: server 192.0.2.1:9612: connection refused`:              "the check `remote`",
		`key "www" cannot be used: pool: server 192.0.2.1:9612: connection refused`:           "the check `remote`",
		`provider pool: the servers disagree about key "www": give every server the same one`: "key import www FILE --replace",
	} {
		if got := new(exam).remedy(line); !strings.Contains(got, want) {
			t.Errorf("%s: the fix is %q", line, got)
		}
	}
}
