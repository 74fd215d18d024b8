package remote_test

import (
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/connectivity"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/pooltest"
	"github.com/p11accel/p11accel/ipc/client"
	"github.com/p11accel/p11accel/ipc/control"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

// keepSigning fails the test if any signature does, until the test ends. It returns a way to wait for some more.
func keepSigning(t *testing.T, d *daemontest.Daemon, key *client.Key) (more func()) {
	var done atomic.Int64
	var signers sync.WaitGroup
	for range 2 {
		signers.Go(func() {
			for ; t.Context().Err() == nil; time.Sleep(40 * time.Millisecond) {
				if err := signEC(t, key); err != nil && t.Context().Err() == nil {
					t.Error(err)
				}
				done.Add(1)
			}
		})
	}
	t.Cleanup(signers.Wait)
	return func() {
		t.Helper()
		enough := done.Load() + 6
		ok(t, d.Await(t.Context(), func() bool { return done.Load() >= enough }))
	}
}

func TestNoSignatureFailsAsServersAndCertificatesChange(t *testing.T) {
	t.Parallel()
	key := newP256()
	pool := pooltest.New(t, holding(key), holding(key))
	a, b := pool.Servers[0], pool.Servers[1]
	d := daemontest.New(t, pool.Client(edge))
	awaitUp(t, d, a.Address, b.Address)
	more := keepSigning(t, d, open(t, d, "www"))
	await(t, d, func(s control.DaemonStatus) bool {
		return serverIn(s, a.Address).Operations > 2 && serverIn(s, b.Address).Operations > 2
	})
	leaves := func(server *pooltest.Server) {
		t.Helper()
		more()
		s := await(t, d, func(s control.DaemonStatus) bool { return serverIn(s, server.Address).State == control.Down })
		if s.Providers[0].State == control.Up && len(s.Warnings) == 0 {
			t.Error("status does not warn of the server")
		}
	}

	ok(t, a.Freeze(t.Context()))
	leaves(a)
	ok(t, a.Signal(syscall.SIGCONT))
	awaitUp(t, d, a.Address)
	b.Kill()
	leaves(b)
	ok(t, b.Restart(t.Context()))
	awaitUp(t, d, b.Address)

	// A new CA comes in three steps: both are trusted, every host gets a new certificate, and the old CA goes.
	next, later := pooltest.NewCA(), time.Now().Add(48*time.Hour).Truncate(time.Second)
	both := slices.Concat(pool.CA.PEM, next.PEM)
	hosts := map[*daemontest.Daemon][]string{d: {edge}, a.Daemon: a.Names(), b.Daemon: b.Names()}
	for host := range hosts {
		ok(t, host.WriteFile("ca.crt", both))
	}
	more()
	for host, names := range hosts {
		id := next.IssueBetween(time.Now().Add(-time.Hour), later, names...)
		id.CA = both
		must(id.Write(host.Dir))
	}
	for _, server := range pool.Servers {
		await(t, server.Daemon, func(s control.DaemonStatus) bool {
			return s.Remote.Expires.Equal(later) && len(s.Remote.Clients) == 1 && s.Remote.Clients[0].Expires.Equal(later)
		})
	}
	id := pool.CA.Issue(edge)
	id.CA = both
	old := channel(t, a.Address, id)
	must(pb.NewKeyServiceClient(old).ListKeys(t.Context(), new(pb.ListKeysRequest)))
	for host := range hosts {
		ok(t, host.WriteFile("ca.crt", next.PEM))
	}
	ok(t, a.Await(t.Context(), func() bool { return old.GetState() != connectivity.Ready }))
	await(t, d, func(s control.DaemonStatus) bool {
		return serverIn(s, a.Address).Expires.Equal(later) && serverIn(s, b.Address).Expires.Equal(later)
	})

	ok(t, a.Stop())
	leaves(a)
	has(t, a.Log(), "stopped\n")
}
