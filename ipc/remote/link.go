package remote

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

const (
	dialTimeout = 2 * time.Second
	// A call that has waited for pingAfter asks whether its server is there, and gives that pingTimeout.
	// gRPC's own keepalive cannot be set below ten seconds.
	pingAfter, pingTimeout = 250 * time.Millisecond, time.Second
	listTimeout            = 10 * time.Second // for each page
)

// watchHealth has gRPC follow the server's health check, which its default policy does not.
const watchHealth = `{"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": "p11accel.remote.v1.KeyService"}}`

var (
	errSilent     = mtls.Errorf(control.FaultRoute, "it has fallen silent: check that the server runs, and the network between")
	errLost       = mtls.Errorf(control.FaultNotServing, "it has closed the connection, or stopped serving")
	errNotServing = mtls.Errorf(control.FaultNotServing, "it is not serving: it is stopping, or none of its providers works; see its status")
)

// A link is one connection to a server. It is never made again: behind a
// balancer the next may reach another server, with other keys and verdicts.
type link struct {
	channel *grpc.ClientConn
	keys    pb.KeyServiceClient
	own     *mtls.Credentials
	peer    *mtls.Peer
	expires time.Time

	// usable ends, with the reason, when the link should get no more calls.
	usable context.Context
	end    context.CancelCauseFunc

	pipe    pipe
	pinging atomic.Bool
	quiet   atomic.Bool // a poll is overdue
	listing atomic.Pointer[listing]
	skew    atomic.Int64 // how far the server's clock is ahead, in seconds

	listMu   sync.Mutex
	listedAt time.Time

	// Pool.mu guards these.
	calls   int
	retired bool
}

// dialed gives gRPC a connection that package mtls has secured already.
type dialed struct{ ownTLS }

func (d dialed) Clone() credentials.TransportCredentials { return d }

func (d dialed) ClientHandshake(_ context.Context, _ string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return conn, d, nil
}

// dial returns a link whose server is healthy and has listed its keys. Each error is an [*mtls.Error].
func dial(ctx context.Context, own *mtls.Credentials, address, name string, patience time.Duration) (*link, error) {
	connecting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, peer, err := own.Dial(connecting, address, name)
	if err != nil {
		return nil, err
	}
	l := &link{own: own, peer: peer, expires: peer.Expires}
	l.usable, l.end = context.WithCancelCause(context.Background())
	var taken atomic.Bool
	l.channel, err = grpc.NewClient("passthrough:///p11accel", grpc.WithTransportCredentials(dialed{}),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if taken.Swap(true) {
				return nil, errors.New("the connection has ended")
			}
			return conn, nil
		}),
		grpc.WithDefaultServiceConfig(watchHealth), grpc.WithDisableRetry(), grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window), grpc.WithReadBufferSize(0),
		grpc.WithMaxHeaderListSize(maxHeaders), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxResponse)),
	)
	if err != nil {
		conn.Close()
		return nil, mtls.Errorf(control.FaultProtocol, "%w", err)
	}
	l.keys = pb.NewKeyServiceClient(l.channel)
	if err = l.awaitHealth(connecting); err == nil {
		slow := time.AfterFunc(patience, l.ping)
		_, err = l.list(ctx, time.Now())
		slow.Stop()
	}
	if err != nil {
		l.close(err)
		conn.Close()
		return nil, err
	}
	go func() {
		l.channel.WaitForStateChange(l.usable, connectivity.Ready)
		l.end(errLost)
	}()
	return l, nil
}

func (l *link) awaitHealth(ctx context.Context) error {
	l.channel.Connect()
	for state := l.channel.GetState(); state != connectivity.Ready; state = l.channel.GetState() {
		if state == connectivity.TransientFailure {
			return errNotServing
		}
		if !l.channel.WaitForStateChange(ctx, state) {
			return errSilent
		}
	}
	return nil
}

// close fails the link's calls at once.
func (l *link) close(cause error) {
	l.end(cause)
	_ = l.channel.Close() // it may be closed already
}

// ping closes the link unless the server gives some answer soon. That tells a silent server from a busy one.
func (l *link) ping() {
	if l.pinging.Swap(true) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), pingTimeout)
	defer cancel()
	_, err := healthpb.NewHealthClient(l.channel).Check(ctx, &healthpb.HealthCheckRequest{})
	if status.Code(err) == codes.DeadlineExceeded {
		l.close(errSilent)
	}
	time.AfterFunc(pingAfter, func() { l.pinging.Store(false) })
}

func (l *link) pingUntil(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(pingAfter) {
		l.ping()
	}
}

// list fetches the server's keys, unless that has been done since a time.
func (l *link) list(ctx context.Context, since time.Time) (changed bool, err error) {
	l.listMu.Lock()
	defer l.listMu.Unlock()
	began := time.Now()
	if l.listedAt.After(since) {
		return false, nil
	}
	old, request := l.listing.Load(), new(pb.ListKeysRequest)
	if old != nil {
		request.Revision = old.revision
	}
	var next *listing
	for size := 0; ; {
		one, cancel := context.WithTimeout(ctx, listTimeout)
		page, err := l.keys.ListKeys(one, request)
		cancel()
		if err != nil {
			return false, l.listError(err)
		}
		if at := fromSeconds(page.Time); !at.IsZero() {
			l.skew.Store(at.Unix() - time.Now().Unix())
		}
		if page.Unchanged && old != nil && next == nil {
			l.listedAt = began
			return false, nil
		}
		if next == nil { // if a later page is of another revision, the next poll fetches them all again
			next = newListing(page)
		}
		if size += proto.Size(page); size > maxListedBytes || len(next.byName)+len(page.Keys) > maxListed ||
			page.NextPage != "" && (page.NextPage <= request.Page || time.Since(began) > time.Minute) {
			return false, mtls.Errorf(control.FaultProtocol, "its list of keys has no end")
		}
		for _, k := range page.Keys {
			next.add(k)
		}
		if request.Page = page.NextPage; request.Page == "" {
			l.listedAt = began
			l.listing.Store(next)
			return true, nil
		}
	}
}

func (l *link) listError(err error) error {
	switch s := status.Convert(err); {
	case l.usable.Err() != nil:
		return context.Cause(l.usable)
	case s.Code() == codes.DeadlineExceeded:
		return errSilent
	case s.Code() == codes.Unimplemented || s.Code() == codes.Internal:
		return mtls.Errorf(control.FaultProtocol, "it does not speak %s: %s", pb.KeyService_ServiceDesc.ServiceName, text(s.Message()))
	default:
		return mtls.Errorf(control.FaultNotServing, "it did not list its keys: %s", text(s.Message()))
	}
}
