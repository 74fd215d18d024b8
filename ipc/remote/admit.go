package remote

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/credentials"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
)

const (
	// handshakeTimeout covers TLS and HTTP/2's greeting.
	handshakeTimeout = 5 * time.Second
	// maxHandshakes is how many connections may be unproved at once, and maxHandshakeBytes what each may send.
	maxHandshakes     = 1024
	maxHandshakeBytes = 64 << 10
)

// A lobby is a listener that bounds the connections which have not yet proved
// who they are. When it is full, the address with the most loses its oldest, so that no host can keep another out.
type lobby struct {
	net.Listener
	room func() int

	mu      sync.Mutex
	waiting []*stranger // oldest first
	from    map[netip.Addr]int
}

// A stranger is a connection in the lobby.
type stranger struct {
	net.Conn
	lobby  *lobby
	source netip.Addr
	read   int
	proved bool // only the handshake's goroutine writes these two
}

func (l *lobby) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	s := &stranger{Conn: mtls.Direct(conn.(*net.TCPConn)), lobby: l, source: conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()}
	var loser *stranger
	l.mu.Lock()
	l.waiting = append(l.waiting, s)
	if l.from[s.source]++; len(l.waiting) > l.room() {
		loser = slices.MaxFunc(l.waiting, func(a, b *stranger) int { return l.from[a.source] - l.from[b.source] })
	}
	l.mu.Unlock()
	if loser != nil {
		loser.Close()
	}
	return s, nil
}

func (l *lobby) empty() {
	l.mu.Lock()
	waiting := slices.Clone(l.waiting)
	l.mu.Unlock()
	for _, s := range waiting {
		s.Close()
	}
}

func (s *stranger) leave() {
	l := s.lobby
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(l.waiting, s); i >= 0 {
		l.waiting = slices.Delete(l.waiting, i, i+1)
		if l.from[s.source]--; l.from[s.source] == 0 {
			delete(l.from, s.source)
		}
	}
}

func (s *stranger) Read(p []byte) (int, error) {
	if s.proved {
		return s.Conn.Read(p)
	}
	if s.read > maxHandshakeBytes {
		return 0, errors.New("its handshake is too long")
	}
	n, err := s.Conn.Read(p)
	s.read += n
	return n, err
}

func (s *stranger) Close() error {
	s.leave()
	return s.Conn.Close()
}

// ownTLS is the part of gRPC's credentials that both ends share. Package mtls does their handshakes.
type ownTLS struct{}

var errWrongEnd = errors.New("these credentials are for the other end")

func (ownTLS) ClientHandshake(context.Context, string, net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return nil, nil, errWrongEnd
}

func (ownTLS) ServerHandshake(net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return nil, nil, errWrongEnd
}

func (ownTLS) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "tls"}
}
func (ownTLS) OverrideServerName(string) error { return nil }
func (ownTLS) AuthType() string                { return "tls" }

// admission takes a stranger through TLS, and makes it one of the server's clients.
type admission struct {
	ownTLS
	server *Server
}

func (a admission) Clone() credentials.TransportCredentials { return a }

func (a admission) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	s, from := a.server, raw.(*stranger)
	settings := s.settings.Load()
	own, _ := settings.Identity.Current() // it was sound when it was configured
	secured, peer, err := own.Accept(from)
	if err != nil {
		// A balancer's check only connects.
		if from.read > 0 && !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
			s.host.Refused("", from.source, op.ErrDenied.Errorf("the handshake failed: %w", err))
		}
		return nil, nil, err
	}
	from.proved = true
	from.leave()
	conn, err := s.clients.join(s.host, &connection{Conn: secured, raw: from.Conn, source: from.source, peer: peer}, settings.Connections)
	if err != nil {
		s.host.Refused(clientName(peer.Names), from.source, err)
		return nil, nil, err
	}
	return conn, conn, nil
}
