package daemon_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

func dial(t *testing.T, d *daemontest.Daemon) *link.Link {
	t.Helper()
	l, err := link.Dial(t.Context(), d.Socket, "test")
	ok(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func awaitStatus(t *testing.T, d *daemontest.Daemon, l *link.Link, done func(control.DaemonStatus) bool) (status control.DaemonStatus) {
	t.Helper()
	ok(t, d.Await(t.Context(), func() bool {
		var err error
		status, err = control.Status.Call(t.Context(), l, control.None{})
		ok(t, err)
		return done(status)
	}))
	return status
}

func memoryOf(t *testing.T, pid int) int {
	t.Helper()
	process, err := procfs.NewProc(pid)
	ok(t, err)
	status, err := process.NewStatus()
	ok(t, err)
	return int(status.RssAnon)
}

// rawClient says hello, and leaves the rest to the test.
func rawClient(t *testing.T, d *daemontest.Daemon) net.Conn {
	t.Helper()
	conn, err := net.Dial("unix", d.Socket)
	ok(t, err)
	t.Cleanup(func() { conn.Close() })
	_, err = conn.Write(frame(&ipc.Hello{MinVersion: ipc.MinVersion, MaxVersion: ipc.MaxVersion}))
	ok(t, err)
	return conn
}

func frame(r ipc.Request) []byte { return ipc.AppendFrame(nil, 1, r.Type(), r) }

func signing(handle uint32) *ipc.Operate {
	return &ipc.Operate{Key: handle, Timeout: time.Minute, Request: op.Request{Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPKCS1}}
}

func openHandle(t *testing.T, l *link.Link) uint32 {
	t.Helper()
	var key ipc.OpenedKey
	ok(t, l.Call(t.Context(), &ipc.OpenKey{Name: "www"}, &key))
	return key.Handle
}

// slowCard returns a daemon whose key "www" is on a card that takes 200 ms over each operation.
func slowCard(t *testing.T, pem []byte, sessions int, more string) (*hsmtest.TestCard, *daemontest.Daemon) {
	card := hsmtest.Simulated(t, "web")
	provider := strings.Replace(cardProvider("card0", card), "}", fmt.Sprintf(", sessions: %d, hang_timeout: 1m}", sessions), 1)
	d := daemontest.New(t, daemontest.Options{Config: "providers:\n" + provider + wwwKey + more, Files: map[string][]byte{"www.key": pem}})
	t.Cleanup(card.Release)
	watcher := dial(t, d)
	awaitStatus(t, d, watcher, func(s control.DaemonStatus) bool { return s.Providers[0].State == control.Up })
	ok(t, watcher.Close())
	card.Set(hsmtest.LatencyMicros, 200_000)
	return card, d
}

func TestAbandonedHandshakesBehindASlowCard(t *testing.T) {
	t.Parallel()
	const total, wave = 5000, 125
	id, err := proxytest.NewIdentity(t.TempDir(), "www", proxytest.P256)
	ok(t, err)
	pem, err := os.ReadFile(id.KeyFile)
	ok(t, err)
	_, d := slowCard(t, pem, wave, "timeout: 1m\n")
	lib, err := daemontest.Libs()
	ok(t, err)
	haproxy, err := proxytest.Start(t.Context(), proxytest.Options{Snippet: "haproxy-provider.cfg", Identity: id, Lib: lib, Socket: d.Socket,
		Env: []string{"P11ACCEL_TIMEOUT=1m", "P11ACCEL_FALLBACK=no"}})
	ok(t, err)
	defer func() { ok(t, haproxy.Stop()) }()
	watcher, worker := dial(t, d), haproxy.Workers()[0]

	// abandonUpTo goes on until that many have reached the daemon. A status can count
	// a request that is just finishing twice, so it waits for most of a wave, not all.
	reached := 0
	abandonUpTo := func(n int) {
		for reached < n {
			goal := reached + wave*4/5
			ok(t, haproxy.Client().Abandon(wave, func() error {
				awaitStatus(t, d, watcher, func(s control.DaemonStatus) bool {
					p := s.Providers[0]
					reached = int(p.Operations["ecdsasign"]+p.Expired) + p.Queued + p.Running
					return reached >= goal
				})
				return nil
			}))
		}
	}
	abandonUpTo(total / 2)
	halfway, daemonHalfway, workerHalfway := reached, memoryOf(t, d.PID()), memoryOf(t, worker)
	abandonUpTo(total)
	awaitStatus(t, d, watcher, func(s control.DaemonStatus) bool { return s.Providers[0].Queued+s.Providers[0].Running == 0 })
	ok(t, haproxy.Client().Handshakes(t.Context(), 2, 2).Err())
	if now := memoryOf(t, d.PID()); now > daemonHalfway*3/2 {
		t.Errorf("the daemon grew from %d to %d bytes in the second half", daemonHalfway, now)
	}
	// HAProxy loses OpenSSL's paused job and its stack, as docs/proxies.md says. We must add nothing to that.
	if each := (memoryOf(t, worker) - workerHalfway) / (reached - halfway); each > 20<<10 {
		t.Errorf("HAProxy grew by %d bytes for each abandoned handshake", each)
	}
	// What stays is idle connections to the daemon: no more than the frontend's maxconn.
	ok(t, d.Await(t.Context(), func() bool { open, err := proxytest.Descriptors(worker); return err == nil && open < 250 }))
}

func TestQueuedWorkOfCallersWhoLeftNeverReachesTheCard(t *testing.T) {
	t.Parallel()
	const callers, each = 10, 500
	_, pem := newIdentity(t)
	card, d := slowCard(t, pem, 2, "")
	key, watcher := openKey(t, d.Socket, "www"), dial(t, d)
	ok(t, signs(key))
	card.Set(hsmtest.HangNext, 2)
	var links []*link.Link
	for range callers {
		l := dial(t, d)
		links = append(links, l)
		request := signing(openHandle(t, l))
		for range each {
			l.Send(request)
		}
	}
	awaitStatus(t, d, watcher, func(s control.DaemonStatus) bool { return s.Providers[0].Queued+s.Providers[0].Running == callers*each })
	for _, l := range links {
		ok(t, l.Close())
	}
	card.Release()
	p := awaitStatus(t, d, watcher, func(s control.DaemonStatus) bool { return s.Connections == 2 }).Providers[0]
	if p.Queued != 0 || p.Expired < callers*each*9/10 || p.Restarts != 0 {
		t.Errorf("%+v", p)
	}
	ok(t, signs(key))
}

func TestRudeClientsNeitherStopOthersNorGrowTheDaemon(t *testing.T) {
	t.Parallel()
	_, pem := newIdentity(t)
	d := daemontest.New(t, daemontest.Options{Config: wwwKey, Files: map[string][]byte{"www.key": pem}})
	key, watcher := openKey(t, d.Socket, "www"), dial(t, d)
	l := startLoad(t, d, 1, func() error { return signs(key) })
	before := memoryOf(t, d.PID())

	large := frame(&ipc.Operate{Request: op.Request{Algorithm: op.SHA256, Verb: op.Digest, Input: make([]byte, ipc.MaxInput)}})
	var rude []net.Conn
	for _, cut := range []int{1, ipc.HeaderSize - 1, ipc.HeaderSize, len(large) / 2, len(large) - 1} {
		rude = append(rude, rawClient(t, d))
		_, err := rude[len(rude)-1].Write(large[:cut])
		ok(t, err)
	}
	l.goesOn()

	// Each of these asks for gigabytes, and reads none.
	for _, request := range []ipc.Request{
		&ipc.Operate{Request: op.Request{Algorithm: op.RAND, Verb: op.Generate, Size: op.MaxRandom}},
		&ipc.Control{Command: string(control.Status), JSON: []byte("{}")},
		&ipc.ListKeys{},
	} {
		conn, burst := rawClient(t, d), []byte(strings.Repeat(string(frame(request)), 1000))
		rude = append(rude, conn)
		var err error
		for i := 0; i < 5000 && err == nil; i++ {
			ok(t, conn.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
			_, err = conn.Write(burst)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a flood of %T was not held back: %v", request, err)
		}
		l.goesOn()
	}
	// That leaves room for the race detector's share.
	if grown := memoryOf(t, d.PID()) - before; grown > 512<<20 {
		t.Errorf("the daemon grew by %d MiB", grown>>20)
	}
	for _, conn := range rude {
		conn.Close()
	}
	awaitStatus(t, d, watcher, func(s control.DaemonStatus) bool { return s.Connections == 2 })
}

func TestPastALimitTheRefusalNamesItsSetting(t *testing.T) {
	t.Parallel()
	_, pem := newIdentity(t)
	card, d := slowCard(t, pem, 1, "audit: {enabled: false}\nlimits: {connections_per_user: 8, keys_per_user: 2, streams_per_user: 2, queue_per_user: 2}\n")
	l := dial(t, d)
	refused := func(setting string, tries int, try func(i int) error) {
		t.Helper()
		var err error
		for i := 0; i < tries && err == nil; i++ {
			err = try(i)
		}
		if !errors.Is(err, op.ErrOverloaded) || !strings.Contains(err.Error(), "limits."+setting) {
			t.Fatalf("%s: %v", setting, err)
		}
		ok(t, d.Await(t.Context(), func() bool { return strings.Contains(d.Log(), "limits."+setting) }))
	}
	refused("keys_per_user", 3, func(i int) error {
		key := op.Key{Type: op.KeyAES, Bits: 128, Private: [][]byte{append(make([]byte, 15), byte(i))}}
		return l.Call(t.Context(), &ipc.LoadKey{Key: key}, &ipc.Handle{})
	})
	refused("streams_per_user", 3, func(int) error {
		return l.Call(t.Context(), &ipc.OpenStream{Request: op.Request{Algorithm: op.SHA256, Verb: op.Digest}}, &ipc.Handle{})
	})
	request := signing(openHandle(t, l))
	card.Set(hsmtest.HangNext, 1)
	l.Send(request)
	l.Send(request)
	refused("queue_per_user", 1, func(int) error { return l.Call(t.Context(), request, &ipc.Output{}) })
	refused("connections_per_user", 8, func(int) error {
		another, err := link.Dial(context.Background(), d.Socket, "test")
		if err == nil {
			t.Cleanup(func() { another.Close() })
		}
		return err
	})
}
