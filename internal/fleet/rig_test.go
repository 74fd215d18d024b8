//go:build system

package fleet

import (
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

const (
	serverConfig = `remote: {listen: ":9612", certificate: tls.crt, key: tls.key, client_ca: ca.crt}
keys: [{name: www, file: www.key, allow: {clients: ["*.edge.example.net"]}}]`
	// An edge has no key and no other provider, so only the pool can make its handshakes.
	edgeConfig = `providers: [{name: pool, type: remote, servers: ["` + poolName + `:9612"], certificate: tls.crt, key: tls.key, ca: ca.crt}]
keys: [{name: www, remote: www}]`

	callers = 4 // and nginx workers, on each edge
)

// A node is a host with a daemon.
type node struct {
	host
	*daemontest.Daemon
	role, dnsName string
}

// An edge is a node with nginx, which is under load.
type edge struct {
	*node
	nginx      *proxytest.Proxy
	handshakes atomic.Uint64
}

// A rig is the fleet.
type rig struct {
	*network
	servers []*node
	edges   []*edge
	// sites are the site's key, and the one that replaces it.
	sites [2]proxytest.Identity

	failure atomic.Pointer[error] // of the first handshake to fail
}

// newRig starts the servers. The pool's name has no address yet.
func newRig(t *testing.T) *rig {
	r := &rig{network: newNetwork(t)}
	for i := range r.sites {
		var err error
		r.sites[i], err = proxytest.NewIdentity(t.TempDir(), fmt.Sprint("www", i), proxytest.RSA2048)
		check(t, err)
	}
	for i := 1; i <= 3; i++ {
		r.servers = append(r.servers, r.newNode(t, fmt.Sprint("server", i), 10+i, "server", poolName, serverConfig))
	}
	for i := 1; i <= 2; i++ {
		r.edges = append(r.edges, &edge{node: r.newNode(t, fmt.Sprint("edge", i), 20+i, "client", "edge.example.net", edgeConfig)})
	}
	r.issue(t, "first", 10)
	for _, n := range r.nodes() {
		n.install(t, r.dir+"/first", "tls.crt", "tls.key", "ca.crt")
	}
	for _, s := range r.servers {
		check(t, s.WriteFile("www.key", read(t, r.sites[0].KeyFile)))
		check(t, s.Restart(t.Context()))
	}
	return r
}

func (r *rig) newNode(t *testing.T, name string, number int, role, domain, config string) *node {
	binary, err := daemontest.Binary()
	check(t, err)
	n := &node{host: r.newHost(t, name, number), role: role, dnsName: name + "." + domain}
	n.Daemon, err = daemontest.Prepare(daemontest.Options{Config: config, Binary: n.program(t, binary)})
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of %s:\n%s", name, n.Log())
			n.Kill() // it may be frozen
		}
		check(t, n.Close())
	})
	return n
}

func (r *rig) nodes() []*node {
	all := slices.Clone(r.servers)
	for _, e := range r.edges {
		all = append(all, e.node)
	}
	return all
}

func hosts(nodes ...*node) (all []host) {
	for _, n := range nodes {
		all = append(all, n.host)
	}
	return all
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return content
}

// issue gives every node a new key and certificate, in the folder of that CA.
func (r *rig) issue(t *testing.T, ca string, days int) {
	args := []string{"ca", filepath.Join(r.dir, ca), "--new-key", "--days", fmt.Sprint(days)}
	for _, n := range r.nodes() {
		names := n.dnsName
		if n.role == "server" {
			names += "," + poolName
		}
		args = append(args, "--"+n.role, names)
	}
	r.servers[0].MustRun(t, args...)
}

func (n *node) identity(ca, file string) string {
	return filepath.Join(ca, n.role+"s", n.dnsName, file)
}

// install copies files from a CA's folder, one by one.
func (n *node) install(t *testing.T, ca string, files ...string) {
	for _, file := range files {
		check(t, n.WriteFile(file, read(t, n.identity(ca, file))))
	}
}

func (n *node) status(t *testing.T) control.DaemonStatus {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience) // it is also asked in a cleanup
	defer cancel()
	l, err := link.Dial(ctx, n.Socket, "test")
	check(t, err)
	defer l.Close()
	status, err := control.Status.Call(ctx, l, control.None{})
	check(t, err)
	return status
}

// signed counts the signatures of a node's one provider.
func (n *node) signed(t *testing.T) uint64 { return n.status(t).Providers[0].Operations["rsaprivate"] }

// view returns what an edge thinks of each address.
func (e *edge) view(t *testing.T) map[string]control.Server {
	view := map[string]control.Server{}
	for _, s := range e.status(t).Providers[0].Servers {
		view[s.Address] = s
	}
	return view
}

func (h host) port() string { return h.address + ":9612" }

// awaitEdges waits until something holds on both edges.
func (r *rig) awaitEdges(t *testing.T, what string, holds func(*edge) bool) {
	t.Helper()
	for _, e := range r.edges {
		await(t, e.name+" "+what, func() bool {
			r.checkLoad(t)
			return holds(e)
		})
	}
}

// awaitPool waits until the edges use these hosts, and know of no others.
func (r *rig) awaitPool(t *testing.T, pool ...host) {
	t.Helper()
	r.awaitEdges(t, fmt.Sprint("uses just ", pool), func(e *edge) bool {
		view := e.view(t)
		return len(view) == len(pool) && !slices.ContainsFunc(pool, func(h host) bool { return view[h.port()].State != control.Up })
	})
}

// startEdges starts the edges on a pool, and a load that lasts as long as the test.
func (r *rig) startEdges(t *testing.T, pool ...host) {
	r.name(t, pool...)
	for _, e := range r.edges {
		check(t, e.Restart(t.Context()))
	}
	r.awaitPool(t, pool...)
	lib, err := daemontest.Libs()
	check(t, err)
	for _, e := range r.edges {
		e.nginx, err = proxytest.Start(t.Context(), proxytest.Options{
			Snippet: "nginx-provider.conf", OpenSSLConf: "openssl-provider.cnf", Identity: e.reference(t, r.sites[0]),
			Lib: lib, Socket: e.Socket, Workers: callers, Binary: e.program(t, "nginx"), Addr: e.address + ":443",
		})
		check(t, err)
		t.Cleanup(func() {
			if t.Failed() {
				t.Logf("the log of nginx on %s:\n%s", e.name, e.nginx.Log())
			}
			check(t, e.nginx.Stop())
		})
	}
	r.checkThePoolSigns(t)
	r.startLoad(t)
}

// reference returns a site's certificate, with a reference to the key that the pool has now.
func (e *edge) reference(t *testing.T, site proxytest.Identity) proxytest.Identity {
	site.KeyFile = filepath.Join(e.Dir, site.Certificate.Subject.CommonName+".ref")
	check(t, os.WriteFile(site.KeyFile, []byte(e.MustRun(t, "key", "ref", "www")), 0o644))
	return site
}

func (r *rig) checkThePoolSigns(t *testing.T) {
	total := func() (sum uint64) {
		for _, s := range r.servers {
			sum += s.signed(t)
		}
		return sum
	}
	for _, e := range r.edges {
		const n = 30
		before := total()
		check(t, e.nginx.Client().Handshakes(t.Context(), n, callers).Err())
		if signed := total() - before; signed < n {
			t.Fatalf("the servers made %d signatures for %d handshakes with %s", signed, n, e.name)
		}
	}
}

func (r *rig) startLoad(t *testing.T) {
	var load sync.WaitGroup
	for _, e := range r.edges {
		client := proxytest.Client{Addr: e.nginx.Addr, Trust: []*x509.Certificate{r.sites[0].Certificate, r.sites[1].Certificate}}
		for range callers {
			load.Go(func() {
				for t.Context().Err() == nil && r.failure.Load() == nil {
					result := client.Handshakes(t.Context(), 1, 1)
					if e.handshakes.Add(uint64(result.Done)); result.First != nil {
						r.failure.CompareAndSwap(nil, new(fmt.Errorf("a handshake with %s failed: %w", e.name, result.First)))
					}
					time.Sleep(10 * time.Millisecond) // so that a server can start on what is left of the machine
				}
			})
		}
	}
	t.Cleanup(func() {
		load.Wait()
		r.checkLoad(t)
		for _, e := range r.edges {
			done, signed := e.handshakes.Load(), e.signed(t)
			if t.Logf("%s: %d handshakes", e.name, done); signed < done {
				t.Errorf("the pool signed only %d of them", signed)
			}
		}
	})
}

func (r *rig) checkLoad(t *testing.T) {
	t.Helper()
	if err := r.failure.Load(); err != nil {
		t.Fatal(*err)
	}
}

// awaitHandshakes waits until each edge has made a good many more.
func (r *rig) awaitHandshakes(t *testing.T) {
	t.Helper()
	goal := map[*edge]uint64{}
	for _, e := range r.edges {
		goal[e] = e.handshakes.Load() + 50
	}
	r.awaitEdges(t, "makes more handshakes", func(e *edge) bool { return e.handshakes.Load() >= goal[e] })
}

// awaitWork waits until each of these servers has signed some more.
func (r *rig) awaitWork(t *testing.T, servers ...*node) {
	t.Helper()
	for _, s := range servers {
		goal := s.signed(t) + 10
		await(t, s.name+" gets work", func() bool {
			r.checkLoad(t)
			return s.signed(t) >= goal
		})
	}
}

// step runs one part of a test. The rest would mean nothing after it has failed.
func (r *rig) step(t *testing.T, name string, run func(*testing.T)) {
	if !t.Run(name, func(t *testing.T) {
		run(t)
		r.awaitHandshakes(t)
	}) {
		t.FailNow()
	}
}
