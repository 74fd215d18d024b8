package epoll

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/ipc/server/internal/transport"
)

// A crowd is many sockets on one poller.
type crowd struct {
	*Poller
	t      *testing.T
	served []uint32 // whose each turn was
}

type member struct {
	*Socket
	crowd *crowd
	peer  int
	cost  time.Duration // of a turn
}

func (m *member) Ready(transport.Events, []byte) {
	m.crowd.served = append(m.crowd.served, m.Caller.UID)
	time.Sleep(m.cost)
}

func inCrowd(t *testing.T, test func(*crowd)) {
	synctest.Test(t, func(t *testing.T) {
		poller, err := New()
		check(t, err)
		t.Cleanup(func() {
			if poller.Close(); len(poller.users) != 0 {
				t.Errorf("%d users are left", len(poller.users))
			}
		})
		test(&crowd{Poller: poller, t: t})
	})
}

// join adds n sockets, each with a byte to read and any files.
func (c *crowd) join(uid uint32, n int, cost time.Duration, files ...int) (members []*member) {
	for range n {
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		check(c.t, err)
		near := os.NewFile(uintptr(fds[1]), "socket")
		conn, err := net.FileConn(near)
		check(c.t, errors.Join(err, near.Close()))
		m := &member{crowd: c, peer: fds[0], cost: cost}
		m.Socket, err = c.Adopt(conn.(*net.UnixConn))
		check(c.t, err)
		c.t.Cleanup(func() { m.Close(); unix.Close(m.peer) })
		m.Caller.UID = uid
		check(c.t, errors.Join(m.Start(m), unix.Sendmsg(m.peer, []byte{0}, unix.UnixRights(files...), nil, 0)))
		members = append(members, m)
	}
	return members
}

func (c *crowd) polls(want ...uint32) {
	c.t.Helper()
	c.served = nil
	if c.Poll(false); !slices.Equal(c.served, want) {
		c.t.Fatalf("the turns went to %v, want %v", c.served, want)
	}
}

func TestUsersTakeTurnsAndAPollIsBounded(t *testing.T) {
	inCrowd(t, func(c *crowd) {
		c.join(1, 100, pollTime/2)
		c.join(2, 3, 0)
		c.polls(1, 1)
		c.polls(2, 2, 2, 1, 1)
		for range 48 { // with no new event
			c.polls(1, 1)
		}
		c.polls()
	})
}

func TestCheapTurnsShareOnePoll(t *testing.T) {
	inCrowd(t, func(c *crowd) {
		for _, m := range c.join(1, 100, 0) {
			m.Schedule() // ready twice over, for one turn
		}
		c.polls(slices.Repeat([]uint32{1}, 100)...)
		c.polls()
	})
}

func TestOneUserParksFewFiles(t *testing.T) {
	inCrowd(t, func(c *crowd) {
		r, w, err := os.Pipe()
		check(c.t, err)
		defer r.Close()
		members := append(c.join(1, 2*filesPerUser, 0, int(w.Fd())), c.join(2, 1, 0, int(w.Fd()))...)
		w.Close()
		for _, m := range members {
			_, _, err := m.Receive(make([]byte, 1))
			check(c.t, err)
		}
		kept := map[uint32]int{}
		for _, m := range members {
			if f := m.TakeFile(); f != nil {
				kept[m.Caller.UID]++
				f.Discard()
			}
		}
		if kept[1] != filesPerUser || kept[2] != 1 || members[0].user.files.Load() != 0 {
			c.t.Errorf("kept %v, and %d are still counted", kept, members[0].user.files.Load())
		}
		if _, err := r.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			c.t.Errorf("the pipe's other end: %v", err)
		}
	})
}

func TestTakingTurnsAllocatesNothing(t *testing.T) {
	p := newPair(t)
	if n := testing.AllocsPerRun(100, func() {
		p.poller.mu.Lock()
		defer p.poller.mu.Unlock()
		p.poller.enqueue(p.Socket, transport.Readable)
		p.poller.giveTurns(nil)
	}); n != 0 || p.events != transport.Readable {
		t.Errorf("%v allocations, events %03b", n, p.events)
	}
}
