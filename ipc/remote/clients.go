package remote

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
)

const (
	// maxCalls bounds one client's open calls, besides a health watch and a SignMany on each
	// connection, and so the memory of requests that the engine has not seen yet.
	maxCalls       = 2048
	shownAddresses = 8
)

// A client is one set of names, on any number of connections.
type client struct {
	name    string
	session *engine.Session

	calls, connections   atomic.Int64
	operations, failures atomic.Uint64
	listed               atomic.Bool // it has been shown a key

	// The engine's queues give fair turns to work with keys. These bound the rest of what a client can cause.
	listing, searching, proving, reading turns
}

// turns lets as many through at once as it has capacity for.
type turns chan struct{}

// take's error is for gRPC.
func (t turns) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return toStatus(ctx.Err())
	}
}

func (t turns) give() { <-t }

// A connection has proved its client. It is also what gRPC hands to each call.
type connection struct {
	net.Conn
	ownTLS
	raw       net.Conn // closing it never waits for the peer
	source    netip.Addr
	peer      *mtls.Peer // the sweep's alone, once it has joined
	expires   atomic.Int64
	streaming atomic.Bool // it has a SignMany
	client    *client
	all       *clients
}

func connectionOf(ctx context.Context) *connection {
	p, _ := peer.FromContext(ctx)
	return p.AuthInfo.(*connection)
}

// clients is everyone who is connected.
type clients struct {
	mu          sync.Mutex
	byName      map[string]*client
	connections map[*connection]struct{}
}

func clientName(names []string) string { return text(strings.Join(names, ", ")) }

func (all *clients) join(host Host, conn *connection, limit keyring.Limit) (*connection, error) {
	names := conn.peer.Names
	if len(names) == 0 {
		return nil, op.ErrDenied.Errorf("its certificate has no DNS or URI name")
	}
	who, id := keyring.Client(names...), strings.Join(names, "\x00")
	all.mu.Lock()
	defer all.mu.Unlock()
	c, mine := all.byName[id], int64(1)
	if c != nil {
		mine += c.connections.Load()
	}
	if err := limit.Check(who, mine, int64(len(all.connections)+1), "connections from other hosts", "connections"); err != nil {
		return nil, err
	}
	if c == nil {
		session, err := host.Engine.NewSession(engine.Caller{Principal: who})
		if err != nil {
			return nil, err
		}
		c = &client{name: clientName(names), session: session,
			listing: make(turns, 1), searching: make(turns, 4), proving: make(turns, 1), reading: make(turns, maxLong)}
		all.byName[id] = c
	}
	c.connections.Add(1)
	conn.client, conn.all = c, all
	conn.expires.Store(conn.peer.Expires.Unix())
	all.connections[conn] = struct{}{}
	return conn, nil
}

func (conn *connection) Close() error {
	all, c, last := conn.all, conn.client, false
	all.mu.Lock()
	if _, open := all.connections[conn]; open {
		delete(all.connections, conn)
		if last = c.connections.Add(-1) == 0; last {
			delete(all.byName, strings.Join(conn.peer.Names, "\x00"))
		}
	}
	all.mu.Unlock()
	if last {
		c.session.Close()
	}
	return conn.raw.Close()
}

// admitCall runs before a call's request is read, and must not block.
func (s *Server) admitCall(ctx context.Context, _ *tap.Info) (context.Context, error) {
	conn := connectionOf(ctx)
	err := s.admit(conn)
	if err == nil {
		context.AfterFunc(ctx, func() { conn.client.calls.Add(-1) })
	}
	return ctx, err
}

// admit adds one to the client's calls, unless it fails. Its error is for gRPC.
func (s *Server) admit(conn *connection) error {
	c := conn.client
	if time.Now().After(time.Unix(conn.expires.Load(), 0)) { // the sweep is about to close it
		return s.refuse(conn, op.ErrUnavailable.Errorf("the certificate of this connection has expired: connect again with a new one"))
	}
	if c.calls.Add(1) > maxCalls+2*c.connections.Load() {
		c.calls.Add(-1)
		return s.refuse(conn, op.ErrOverloaded.Errorf("client %s already has %d calls open: use fewer, or give each host a name of its own", c.name, maxCalls))
	}
	return nil
}

// refuse counts a call's failure, and returns it for gRPC.
func (s *Server) refuse(conn *connection, err error) error {
	conn.client.failures.Add(1)
	s.host.Refused(conn.client.name, conn.source, err)
	return toStatus(err)
}

func (all *clients) open() []*connection {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Collect(maps.Keys(all.connections))
}

// sweep closes the connections that could not be made now, and if the keys' rules
// have changed, those of clients that have lost their last key.
func (s *Server) sweep(open []*connection, rulesChanged bool) {
	own, _ := s.settings.Load().Identity.Current()
	now, delisted := time.Now(), map[*client]bool{}
	for _, conn := range open {
		c := conn.client
		if rulesChanged && c.listed.Load() && !slices.ContainsFunc(s.host.Engine.Keys.List(c.session.Caller()), Served) {
			c.listed.Store(false)
			delisted[c] = true
		}
		err := conn.peer.Recheck(own, now)
		conn.expires.Store(conn.peer.Expires.Unix())
		if err == nil && delisted[c] {
			err = op.ErrDenied.Errorf("no key lists it any more")
		}
		if err != nil {
			s.host.Refused(c.name, conn.source, op.ErrDenied.Errorf("its connection is closed: %w", err))
			conn.Close()
		}
	}
}

func (all *clients) status() []control.Client {
	rows := map[*client]*control.Client{}
	for _, conn := range all.open() {
		c, expires := conn.client, time.Unix(conn.expires.Load(), 0)
		if rows[c] == nil {
			rows[c] = &control.Client{Name: c.name, Operations: c.operations.Load(), Failures: c.failures.Load(), Expires: expires}
		}
		row := rows[c]
		row.Connections++
		if row.Addresses = append(row.Addresses, conn.source.String()); expires.Before(row.Expires) {
			row.Expires = expires
		}
	}
	list := make([]control.Client, 0, len(rows))
	for _, row := range rows {
		slices.Sort(row.Addresses)
		row.Addresses = slices.Compact(row.Addresses)
		row.Addresses = row.Addresses[:min(len(row.Addresses), shownAddresses)]
		list = append(list, *row)
	}
	slices.SortFunc(list, func(a, b control.Client) int { return strings.Compare(a.Name, b.Name) })
	return list
}
