package sched

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/p11accel/p11accel/engine/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type job struct {
	name   string
	ticket Ticket
}

func (j *job) Ticket() *Ticket { return &j.ticket }

func order(most int, jobs ...job) string {
	var q queue[*job]
	for _, j := range jobs {
		q.push(&j)
	}
	var batches []string
	for q.length > 0 {
		names := ""
		for _, j := range q.take(nil, most, true) {
			names += j.name
		}
		batches = append(batches, names)
	}
	return strings.Join(batches, " ")
}

func TestUsersSessionsAndBulkWorkTakeTurns(t *testing.T) {
	a, b := job{"a", Ticket{User: 1, Session: 1}}, job{"b", Ticket{User: 1, Session: 2}}
	c, bulk := job{"c", Ticket{User: 2, Session: 3}}, job{"-", Ticket{User: 1, Session: 1, Bulk: true}}
	if got := order(1, bulk, bulk, a, a, a, b, c, c); got != "a - c - b c a a" {
		t.Error(got)
	}
}

func TestABatchIsOfOneKindAndWithinBothBounds(t *testing.T) {
	sized := func(name string, bits int) job {
		return job{name, Ticket{Kind: Kind{Work: provider.Workload{Bits: bits}}, Batch: 3}}
	}
	s, l := sized("s", 2048), sized("l", 4096)
	for most, want := range map[int]string{9: "sss ll s", 2: "ss ll ss"} {
		if got := order(most, s, l, s, l, s, s); got != want {
			t.Errorf("up to %d: got %s, want %s", most, got, want)
		}
	}
}

func TestBulkWorkLeavesHalfAPoolFree(t *testing.T) {
	var finished sync.WaitGroup
	started, release := make(chan string, 9), make(chan struct{})
	p := NewPool(func() Runner[*job] {
		return func(batch []*job) {
			started <- batch[0].name
			<-release
			finished.Done()
		}
	})
	defer p.Close()
	finished.Add(4)
	for range 3 {
		p.Push(&job{"bulk", Ticket{Bulk: true}}, 2)
	}
	first := <-started
	p.Push(&job{name: "signature"}, 2)
	if second := <-started; first != "bulk" || second != "signature" {
		t.Errorf("%s and %s ran first", first, second)
	}
	close(release)
	finished.Wait()
}

func TestAHostRunsEveryJobAndStops(t *testing.T) {
	var finished sync.WaitGroup
	h := StartHost(3, nil, func() Runner[*job] { return func(batch []*job) { finished.Add(-len(batch)) } })
	finished.Add(1000)
	for i := range 1000 {
		h.Push(&job{ticket: Ticket{User: uint64(i % 7), Batch: 4}}, false)
	}
	finished.Wait()
	if err := h.Ping(t.Context()); err != nil {
		t.Error(err)
	}
	h.Stop()
}

// A relayer is an intake that says when a worker begins to relay.
type relayer struct {
	noIntake
	began chan struct{}
}

func (r relayer) Relay(idle func() bool) {
	r.began <- struct{}{}
	for r.Poll(true); idle(); {
		r.Poll(true)
	}
}

func TestEveryWorkerComesBackFromARelay(t *testing.T) {
	const workers = 3
	synctest.Test(t, func(t *testing.T) {
		var together sync.WaitGroup
		intake := relayer{make(noIntake, 1), make(chan struct{}, 1)}
		h := StartHost(workers, intake, func() Runner[*job] {
			return func([]*job) {
				together.Done()
				together.Wait()
			}
		})
		defer h.Stop()
		for round := range 3 {
			for range relayAfter + workers {
				intake.Wake()
				synctest.Wait()
			}
			if len(intake.began) != 1 {
				t.Fatal("no worker relays")
			}
			if err := h.Ping(t.Context()); err != nil || round == 2 { // the last ends by Stop
				break
			}
			<-intake.began
			together.Add(workers)
			for range workers {
				h.Push(new(job), false)
			}
			together.Wait()
			synctest.Wait()
		}
	})
}
