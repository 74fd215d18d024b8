//go:build system

package fleet

import (
	"crypto/x509"
	"encoding/pem"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
)

// A fault takes a server away without warning.
type fault struct {
	name          string
	inflict, mend func(*testing.T, *node)
}

func freeze(t *testing.T, s *node) { check(t, s.Freeze(t.Context())) }

var faults = []fault{
	{"a server is killed", func(t *testing.T, s *node) {
		freeze(t, s)
		time.Sleep(100 * time.Millisecond) // so that it is likelier to die with calls in hand
		s.Kill()
	}, func(t *testing.T, s *node) { check(t, s.Restart(t.Context())) }},
	{"a server is stopped", freeze, func(t *testing.T, s *node) { check(t, s.Signal(syscall.SIGCONT)) }},
	{"a server is cut off", func(t *testing.T, s *node) { s.cutOff(t) }, func(t *testing.T, s *node) { s.reconnect(t) }},
}

// lostCalls counts the calls that the edges sent to an address, and had no answer to.
func (r *rig) lostCalls(t *testing.T, h host) (sum uint64) {
	for _, e := range r.edges {
		sum += e.view(t)[h.port()].Failures
	}
	return sum
}

// untilItBites repeats an attempt until it has cost a call. One that happened to fall between calls shows nothing.
func untilItBites(t *testing.T, attempt func() (lost uint64)) {
	for range 20 {
		if lost := attempt(); lost > 0 {
			t.Logf("%d calls were lost, and made again", lost)
			return
		}
	}
	t.Fatal("the fault never cost a call")
}

func (e *edge) awaitDoctor(t *testing.T, finding string) {
	await(t, "doctor says "+finding, func() bool { return strings.Contains(e.Run("doctor").Stdout, finding) })
}

func TestSystemPoolByName(t *testing.T) {
	if !isolated(t) {
		return
	}
	r := newRig(t)
	all := hosts(r.servers...)
	r.startEdges(t, all...)
	r.awaitWork(t, r.servers...)

	for i, f := range faults {
		r.step(t, f.name, func(t *testing.T) {
			s, others := r.servers[i], slices.Concat(r.servers[:i], r.servers[i+1:])
			untilItBites(t, func() uint64 {
				before := r.lostCalls(t, s.host)
				f.inflict(t, s)
				// A call that another server answers first is no failure, so count those that are seen waiting too.
				settled, stuck := time.Now().Add(100*time.Millisecond), 0
				r.awaitEdges(t, "leaves "+s.name, func(e *edge) bool {
					late := time.Now().After(settled)
					seen := e.view(t)[s.port()]
					if late {
						stuck = max(stuck, seen.Running)
					}
					return seen.State == control.Down && seen.Running == 0
				})
				r.edges[0].awaitDoctor(t, s.port()+" of "+poolName+":9612: route: ")
				r.awaitWork(t, others...)
				r.awaitHandshakes(t)
				lost := max(r.lostCalls(t, s.host)-before, uint64(stuck))
				f.mend(t, s)
				r.awaitPool(t, all...)
				r.awaitWork(t, s)
				return lost
			})
		})
	}
	r.step(t, "all are restarted in turn", func(t *testing.T) {
		for _, s := range r.servers {
			check(t, s.Stop())
			r.awaitEdges(t, "leaves "+s.name, func(e *edge) bool { return e.view(t)[s.port()].State == control.Down })
			check(t, s.Restart(t.Context()))
			r.awaitWork(t, s)
		}
	})
	r.step(t, "every certificate is renewed", r.renew)
	r.step(t, "the CA is replaced", r.replaceCA)
	r.step(t, "the site's key is replaced", r.replaceSiteKey)
	r.step(t, "the name's addresses change", func(t *testing.T) {
		for _, pool := range [][]*node{r.servers[:1], r.servers[1:], r.servers} {
			r.name(t, hosts(pool...)...)
			r.awaitPool(t, hosts(pool...)...)
			r.awaitWork(t, pool...)
			for _, s := range r.servers {
				if !slices.Contains(pool, s) {
					await(t, s.name+" has no clients", func() bool { return s.status(t).Remote.Connections == 0 })
				}
			}
		}
	})
	r.step(t, "the name is lost", func(t *testing.T) {
		r.name(t)
		r.awaitEdges(t, "misses the name", func(e *edge) bool { return e.view(t)[poolName+":9612"].Fault == control.FaultLookup })
		r.edges[0].awaitDoctor(t, poolName+":9612: name: ")
		r.awaitWork(t, r.servers...)
	})
}

func TestSystemPoolBehindHAProxy(t *testing.T) {
	if !isolated(t) {
		return
	}
	r := newRig(t)
	balancer := r.newHost(t, "balancer", 31)
	serve(t, balancer.program(t, "haproxy"), "-db", "-f", "../../configs/balancer/haproxy.cfg")
	await(t, "HAProxy listens", func() bool {
		conn, err := net.DialTimeout("tcp", balancer.port(), time.Second)
		return err == nil && conn.Close() == nil
	})
	r.startEdges(t, balancer)

	for _, f := range faults {
		r.step(t, f.name, func(t *testing.T) {
			untilItBites(t, func() uint64 {
				s, before := r.busyServer(t), r.lostCalls(t, balancer)
				f.inflict(t, s)
				r.awaitHandshakes(t)
				lost := r.lostCalls(t, balancer) - before
				f.mend(t, s)
				return lost
			})
		})
	}
	r.step(t, "all are restarted in turn", func(t *testing.T) {
		for _, s := range r.servers {
			check(t, s.Stop())
			r.awaitHandshakes(t)
			check(t, s.Restart(t.Context()))
		}
		r.busyServer(t)
	})
	r.step(t, "every certificate is renewed", r.renew)
	r.step(t, "the CA is replaced", r.replaceCA)
}

// busyServer returns one that is getting work.
func (r *rig) busyServer(t *testing.T) *node {
	var before []uint64
	for _, s := range r.servers {
		before = append(before, s.signed(t))
	}
	r.awaitHandshakes(t)
	for i, s := range r.servers {
		if s.signed(t) > before[i] {
			return s
		}
	}
	t.Fatal("there were handshakes, and no server signed")
	return nil
}

func (r *rig) renew(t *testing.T) {
	r.issue(t, "first", 20)
	r.changeIdentities(t, r.dir+"/first")
}

// changeIdentities leaves each new key beside its old certificate for a while, and
// returns once every connection has the new certificates at both ends.
func (r *rig) changeIdentities(t *testing.T, ca string) {
	for _, file := range []string{"tls.key", "tls.crt"} {
		for _, n := range r.nodes() {
			n.install(t, ca, file)
		}
		r.awaitHandshakes(t)
	}
	block, _ := pem.Decode(read(t, r.servers[0].identity(ca, "tls.crt")))
	certificate, err := x509.ParseCertificate(block.Bytes)
	check(t, err)
	// One command made them all, so they expire together.
	r.awaitEdges(t, "sees the servers' new certificates", func(e *edge) bool {
		for _, s := range e.view(t) {
			if s.State != control.Up || !s.Expires.Equal(certificate.NotAfter) {
				return false
			}
		}
		return true
	})
	for _, s := range r.servers {
		await(t, s.name+" sees the edges' new certificates", func() bool {
			return !slices.ContainsFunc(s.status(t).Remote.Clients, func(c control.Client) bool { return !c.Expires.Equal(certificate.NotAfter) })
		})
	}
}

// replaceCA takes the steps in docs/fleet.md.
func (r *rig) replaceCA(t *testing.T) {
	first, second := r.dir+"/first", r.dir+"/second"
	r.issue(t, "second", 30)
	both := slices.Concat(read(t, first+"/ca.crt"), read(t, second+"/ca.crt"))
	for _, n := range r.nodes() {
		check(t, n.WriteFile("ca.crt", both))
	}
	r.awaitHandshakes(t)
	r.changeIdentities(t, second)
	for _, n := range r.nodes() {
		n.install(t, second, "ca.crt")
	}
	e := r.edges[0]
	former, err := mtls.Load(mtls.Files{Certificate: e.identity(first, "tls.crt"), Key: e.identity(first, "tls.key"), CA: second + "/ca.crt"})
	check(t, err)
	for _, s := range r.servers {
		await(t, s.name+" refuses a client of the first CA", func() bool {
			conn, _, err := former.Dial(t.Context(), s.port(), poolName)
			if err == nil {
				conn.Close()
			}
			return mtls.FaultOf(err) == control.FaultCA
		})
	}
}

// replaceSiteKey changes the key on one server after another, while nginx goes on with the old one until its own reload.
func (r *rig) replaceSiteKey(t *testing.T) {
	old := r.edges[0].MustRun(t, "key", "ref", "www")
	for _, s := range r.servers {
		check(t, s.WriteFile("www.key", read(t, r.sites[1].KeyFile)))
		check(t, s.Reload(t.Context()))
		r.awaitHandshakes(t)
	}
	r.awaitEdges(t, "has the new key", func(e *edge) bool { return e.MustRun(t, "key", "ref", "www") != old })
	r.awaitWork(t, r.servers...)
	for _, e := range r.edges {
		check(t, e.nginx.SetIdentity(e.reference(t, r.sites[1])))
		check(t, e.nginx.Reload(t.Context()))
	}
	r.awaitEdges(t, "serves the new certificate", func(e *edge) bool {
		client := e.nginx.Client()
		client.Trust = []*x509.Certificate{r.sites[1].Certificate}
		return client.Handshakes(t.Context(), 1, 1).Err() == nil
	})
}
