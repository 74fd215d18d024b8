package metrics

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"time"
)

// A gated source answers a probe once the test lets it.
type gated struct {
	*fake
	asked, gate chan struct{}
}

func (g gated) Alive(context.Context) error {
	g.asked <- struct{}{}
	<-g.gate
	return nil
}

func serveGated(t *testing.T) (g gated, send func(request string) net.Conn) {
	g = gated{newFake(), make(chan struct{}, 4*MaxConnections), make(chan struct{})}
	s, err := Listen("127.0.0.1:0", g)
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = s.Serve() }() // a failure shows in the requests
	t.Cleanup(s.Close)
	return g, func(request string) net.Conn {
		c, err := net.Dial("tcp", s.listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { c.Close() })
		_ = c.SetDeadline(time.Now().Add(time.Minute)) // it is open
		if _, err := io.WriteString(c, request); err != nil {
			t.Fatal(err)
		}
		return c
	}
}

const (
	askLive    = "GET /livez HTTP/1.1\r\nHost: test\r\n\r\n"
	askNothing = "GET /nothing HTTP/1.1\r\nHost: test\r\n\r\n"
)

func answered(t *testing.T, c net.Conn, want int) {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		t.Fatal(err)
	}
	if response.Body.Close(); response.StatusCode != want {
		t.Fatalf("got %s, want %d", response.Status, want)
	}
}

func TestIdleConnectionsGiveWay(t *testing.T) {
	g, send := serveGated(t)
	probe := send(askLive)
	<-g.asked
	var idle []net.Conn
	for range 3 * MaxConnections {
		idle = append(idle, send(askNothing))
		answered(t, idle[len(idle)-1], http.StatusNotFound)
	}
	for i, c := range idle[:MaxConnections] {
		if _, err := io.Copy(io.Discard, c); err != nil {
			t.Fatalf("connection %d was not closed: %v", i, err)
		}
	}
	close(g.gate)
	answered(t, probe, http.StatusOK)
}

func TestSlowRequestsGiveWay(t *testing.T) {
	g, send := serveGated(t)
	defer close(g.gate)
	var slow []net.Conn
	for range MaxConnections {
		slow = append(slow, send(askLive))
		<-g.asked
	}
	newcomer := send("")
	answered(t, send(askNothing), http.StatusNotFound)
	if _, err := io.WriteString(newcomer, askNothing); err != nil {
		t.Fatal(err)
	}
	answered(t, newcomer, http.StatusNotFound)
	if _, err := io.Copy(io.Discard, slow[0]); err != nil {
		t.Errorf("the oldest was not closed: %v", err)
	}
}
