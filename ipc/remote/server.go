package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

const (
	sweepInterval = 500 * time.Millisecond
	// lastCalls is how long a drain with no work left waits for clients to hang up.
	lastCalls = time.Second
)

// A Host is the daemon that a [Server] serves from.
type Host struct {
	Engine  *engine.Engine
	Auditor *audit.Auditor
	// Refused hears of each call or connection that fails, and must not block. client is empty for a stranger.
	Refused func(client string, from netip.Addr, cause error)
}

// ServerSettings are what a reload can change.
type ServerSettings struct {
	Identity    *mtls.Identity // it has been read once
	Connections keyring.Limit
	// Audited says that the auditor keeps its gate, for calls that require hardware.
	Audited bool
	// RequireHardware and Policy are the engine's.
	RequireHardware bool
	Policy          engine.Policy
}

// A Server answers other hosts at one address.
type Server struct {
	Address string // as it was given

	host      Host
	listener  *lobby
	grpc      *grpc.Server
	health    *health.Server
	settings  atomic.Pointer[ServerSettings]
	clients   clients
	catalogue catalogue
	working   atomic.Int64 // calls inside the engine

	draining context.Context
	drain    context.CancelFunc
}

// Listen takes the address. Nothing is answered before [Server.Serve].
func Listen(address string, host Host) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("remote.listen: %w", err)
	}
	s := &Server{Address: address, host: host, health: health.NewServer(), catalogue: newCatalogue(),
		clients: clients{byName: map[string]*client{}, connections: map[*connection]struct{}{}}}
	s.listener = &lobby{Listener: listener, from: map[netip.Addr]int{}, room: func() int { return Handshakes(s.settings.Load().Connections.Total) }}
	s.draining, s.drain = context.WithCancel(context.Background())
	s.grpc = grpc.NewServer(
		grpc.Creds(admission{server: s}), grpc.InTapHandle(s.admitCall), grpc.StreamInterceptor(s.endOnDrain),
		grpc.ConnectionTimeout(handshakeTimeout), grpc.MaxConcurrentStreams(maxStreams),
		grpc.MaxRecvMsgSize(maxRequest), grpc.MaxHeaderListSize(maxHeaders),
		grpc.StaticStreamWindowSize(maxRequest), grpc.StaticConnWindowSize(window),
		// crypto/tls has read a whole record anyway, and most clients are idle.
		grpc.ReadBufferSize(0),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 15 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	)
	pb.RegisterKeyServiceServer(s.grpc, service{Server: s})
	healthpb.RegisterHealthServer(s.grpc, s.health)
	return s, nil
}

// Handshakes returns how many unproved connections a server may hold, besides so many clients' connections.
func Handshakes(connections int) int { return min(max(connections, 16), maxHandshakes) }

// Configure applies to open connections too. It must be called before [Server.Serve].
func (s *Server) Configure(settings ServerSettings) { s.settings.Store(&settings) }

// Settings returns what was last configured.
func (s *Server) Settings() ServerSettings { return *s.settings.Load() }

// Serve returns when the server is drained or closed.
func (s *Server) Serve() error {
	s.noteHealth()
	go s.tend()
	if err := s.grpc.Serve(s.listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

func (s *Server) tend() {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for rules := uint64(0); ; {
		select {
		case <-s.draining.Done():
			return
		case <-ticker.C:
		}
		s.noteHealth()
		if open := s.clients.open(); len(open) > 0 {
			was := rules
			rules = s.edition().rules
			s.sweep(open, rules != was)
		}
	}
}

func (s *Server) noteHealth() {
	state := healthpb.HealthCheckResponse_NOT_SERVING
	if slices.ContainsFunc(s.host.Engine.Providers(), atWork) {
		state = healthpb.HealthCheckResponse_SERVING
	}
	s.health.SetServingStatus("", state)
	s.health.SetServingStatus(pb.KeyService_ServiceDesc.ServiceName, state)
}

// atWork reports whether a provider takes other hosts' work now.
func atWork(p *provider.Instance) bool {
	state := p.State()
	return state.Down == nil && !state.Remote && p.Refusal() == nil
}

// endOnDrain ends health watches, which a drain would otherwise wait for.
func (s *Server) endOnDrain(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if info.FullMethod != healthpb.Health_Watch_FullMethodName {
		return handler(server, stream)
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	// The pause lets the watch say NOT_SERVING first.
	defer context.AfterFunc(s.draining, func() { time.AfterFunc(lastCalls/10, cancel) })()
	return handler(server, boundedStream{stream, ctx})
}

type boundedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (b boundedStream) Context() context.Context { return b.ctx }

// Drain sends clients elsewhere, lets the calls that have begun finish unless ctx ends, and closes the server.
func (s *Server) Drain(ctx context.Context) {
	defer s.Close()
	s.health.Shutdown()
	s.drain()
	done := make(chan struct{})
	go func() {
		s.grpc.GracefulStop()
		close(done)
	}()
	for quiet := time.Now(); time.Since(quiet) < lastCalls; {
		select {
		case <-done:
			return
		case <-ctx.Done():
			return
		case <-time.After(10 * time.Millisecond):
		}
		if s.working.Load() > 0 {
			quiet = time.Now()
		}
	}
}

// Close ends every connection at once.
func (s *Server) Close() {
	s.drain()
	s.listener.Close()
	s.listener.empty()
	for _, conn := range s.clients.open() {
		conn.Close()
	}
	go s.grpc.Stop() // beside a GracefulStop, it waits for calls that are stuck in a device
}

// Status describes the server, with its clients.
func (s *Server) Status() control.Service {
	own, _ := s.settings.Load().Identity.Current()
	status := control.Service{Listen: s.listener.Addr().String(), Expires: own.Leaf().NotAfter, Clients: s.clients.status()}
	for _, c := range status.Clients {
		status.Connections += c.Connections
	}
	return status
}
