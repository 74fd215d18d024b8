package pooltest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc/control"
)

// ServerName is in each server's certificate, beside its address.
const ServerName = "signer.test"

// A Pool is some servers with one CA.
type Pool struct {
	CA      *CA
	Servers []*Server
}

// A Server is a daemon that serves other hosts.
type Server struct {
	*daemontest.Daemon
	Address string // it stays the same across restarts
}

// FreeAddress returns a loopback address of its own, so that nothing takes the port while a server restarts.
func FreeAddress() (string, error) {
	l, err := net.Listen("tcp", fmt.Sprintf("127.%d.%d.%d:0", 1+rand.N(254), rand.N(256), 1+rand.N(254)))
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

// Start starts a server for each of the options, to which it adds `remote` and an identity. Call [Pool.Close].
func Start(ctx context.Context, servers ...daemontest.Options) (*Pool, error) {
	p := &Pool{CA: NewCA()}
	for _, o := range servers {
		if _, err := p.Add(ctx, o); err != nil {
			return nil, errors.Join(err, p.Close())
		}
	}
	return p, nil
}

// Add starts one more server.
func (p *Pool) Add(ctx context.Context, o daemontest.Options) (s *Server, err error) {
	s = new(Server)
	if s.Address, err = FreeAddress(); err != nil {
		return nil, err
	}
	o.Config, o.Files = o.Config+s.setting(), withIdentity(o.Files, p.CA.Issue(s.Names()...))
	if s.Daemon, err = daemontest.Start(ctx, o); err != nil {
		return nil, err
	}
	p.Servers = append(p.Servers, s)
	return s, nil
}

func withIdentity(files map[string][]byte, id Identity) map[string][]byte {
	all := id.Files()
	maps.Copy(all, files)
	return all
}

// Names returns what the server's certificate is for.
func (s *Server) Names() []string {
	host, _, _ := net.SplitHostPort(s.Address)
	return []string{ServerName, host}
}

func (s *Server) setting() string {
	return fmt.Sprintf("\nremote: {listen: %q, certificate: tls.crt, key: tls.key, client_ca: ca.crt}\n", s.Address)
}

// Configure is the daemon's, and keeps `remote`.
func (s *Server) Configure(config string) error { return s.Daemon.Configure(config + s.setting()) }

// Provider returns an entry of `providers`, named pool, for these addresses.
func Provider(addresses ...string) string {
	list, _ := json.Marshal(addresses)
	return fmt.Sprintf("{name: pool, type: remote, servers: %s, certificate: tls.crt, key: tls.key, ca: ca.crt}", list)
}

// Provider returns the entry for all the pool's servers.
func (p *Pool) Provider() string {
	var addresses []string
	for _, s := range p.Servers {
		addresses = append(addresses, s.Address)
	}
	return Provider(addresses...)
}

// Client returns the options of a daemon that has these names, the pool as its first
// provider and cpu as its second, and all the pool's keys. Change them before starting it.
func (p *Pool) Client(names ...string) daemontest.Options {
	return daemontest.Options{
		Config: "providers: [" + p.Provider() + ", {name: cpu, type: cpu}]\nkeys: [{remote: \"*\"}]\n",
		Files:  p.CA.Issue(names...).Files(),
	}
}

// Close stops every server.
func (p *Pool) Close() (err error) {
	for _, s := range p.Servers {
		err = errors.Join(err, s.Close())
	}
	return err
}

// New returns a pool that lasts as long as the test, and shows its logs if the test fails.
func New(t testing.TB, servers ...daemontest.Options) *Pool {
	t.Helper()
	p, err := Start(t.Context(), servers...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, s := range p.Servers {
			if t.Failed() {
				t.Logf("the log of server %s:\n%s", s.Address, s.Log())
			}
		}
		if err := p.Close(); err != nil {
			t.Error(err)
		}
	})
	return p
}

// Status asks a daemon for its status, whether or not it is degraded.
func Status(d *daemontest.Daemon) (status control.DaemonStatus, err error) {
	r := d.Run("status", "--json")
	if err := json.Unmarshal([]byte(r.Stdout), &status); err != nil {
		return status, errors.Join(r.Err, err)
	}
	return status, nil
}
