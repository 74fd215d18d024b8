package metrics

import (
	"net"
	"net/http"
	"slices"
	"sync"
)

// MaxConnections is how many connections a Server keeps open.
const MaxConnections = 64

// A roster makes room for each new connection by closing an old one.
// Making the new one wait would let idle ones lock a scraper out.
type roster struct {
	mu            sync.Mutex
	waiting, busy []net.Conn // for a request, and with one; oldest first
}

// track is an [http.Server.ConnState].
func (r *roster) track(c net.Conn, state http.ConnState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if state == http.StateNew {
		r.makeRoom()
	} else if !remove(&r.waiting, c) && !remove(&r.busy, c) {
		return // it was closed to make room
	}
	switch state {
	case http.StateNew, http.StateIdle:
		r.waiting = append(r.waiting, c)
	case http.StateActive:
		r.busy = append(r.busy, c)
	case http.StateClosed, http.StateHijacked:
	}
}

// makeRoom takes from the longer list, so that idle connections cannot end a
// scrape, nor slow requests displace one that has only just connected.
func (r *roster) makeRoom() {
	if len(r.waiting)+len(r.busy) < MaxConnections {
		return
	}
	from := &r.waiting
	if len(r.busy) > len(r.waiting) {
		from = &r.busy
	}
	(*from)[0].Close()
	*from = slices.Delete(*from, 0, 1)
}

func remove(list *[]net.Conn, c net.Conn) (found bool) {
	i := slices.Index(*list, c)
	if i >= 0 {
		*list = slices.Delete(*list, i, i+1)
	}
	return i >= 0
}
