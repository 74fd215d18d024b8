package remote_test

import (
	"bytes"
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/pooltest"
	"github.com/p11accel/p11accel/ipc/control"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

// How a mock signs.
const (
	honestly = iota
	wrongly
	never
	failing
)

// A mock is a server that misbehaves to order.
type mock struct {
	pb.UnimplementedKeyServiceServer
	address    string
	mode       atomic.Int32
	asked      atomic.Int32
	decryption atomic.Pointer[pb.DecryptResponse]
	health     *health.Server
}

func newMock(t *testing.T, ca *pooltest.CA) *mock {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	m := &mock{address: listener.Addr().String(), health: health.NewServer()}
	m.health.SetServingStatus(pb.KeyService_ServiceDesc.ServiceName, healthpb.HealthCheckResponse_SERVING)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(ca.Issue("127.0.0.1").TLS())))
	pb.RegisterKeyServiceServer(server, m)
	healthpb.RegisterHealthServer(server, m.health)
	go server.Serve(listener) //nolint:errcheck // it ends with the test
	t.Cleanup(server.Stop)
	return m
}

func (m *mock) ListKeys(_ context.Context, r *pb.ListKeysRequest) (*pb.ListKeysResponse, error) {
	id := sha256.Sum256(must(x509.MarshalPKIXPublicKey(rsaKey().Public())))
	parts := must(op.FromPublic(rsaKey().Public())).Public
	key := func(name, kind string, id []byte, parts [][]byte) *pb.Key {
		return &pb.Key{Name: name, Type: kind, Id: id, PublicParts: parts, Uses: []string{"sign", "decrypt", "fly"}, Certificates: [][]byte{{1}},
			Proof: &pb.Proof{Verdict: 99, Reason: "\x1b[2J" + strings.Repeat("x", 9000), Since: 1 << 60}}
	}
	if r.Page == "" {
		return &pb.ListKeysResponse{NextPage: "m", Time: 1, Keys: []*pb.Key{
			key("bad\nname", "RSA", id[:], parts), key("false id", "RSA", digest[:], parts), key("no parts", "RSA", id[:], nil),
			key("secret", "AES", id[:], nil), key("future", "SQIsign", id[:], parts), {},
		}}, nil
	}
	return &pb.ListKeysResponse{Keys: []*pb.Key{key("www", "RSA", id[:], parts)}}, nil
}

func (m *mock) SignMany(stream pb.KeyService_SignManyServer) error {
	for {
		batch, err := stream.Recv()
		if err != nil {
			return err
		}
		for _, call := range batch.Calls {
			answer := &pb.SignAnswer{Id: call.Id}
			switch m.asked.Add(1); m.mode.Load() {
			case honestly:
				answer.Signature = must(rsa.SignPKCS1v15(nil, rsaKey(), crypto.SHA256, call.Request.Input))
			case wrongly:
				answer.Signature = bytes.Repeat([]byte{1}, 256)
			case never:
				answer.Id += 1 << 40
			case failing:
				answer.Code, answer.Message = uint32(codes.InvalidArgument), "\x1b[2J"
			}
			if err := stream.Send(&pb.SignManyResponse{Answers: []*pb.SignAnswer{answer, answer}}); err != nil {
				return err
			}
		}
	}
}

func (m *mock) Decrypt(context.Context, *pb.DecryptRequest) (*pb.DecryptResponse, error) {
	return m.decryption.Load(), nil
}

func TestServersAreNotTrusted(t *testing.T) {
	t.Parallel()
	ca := pooltest.NewCA()
	good, bad := newMock(t, ca), newMock(t, ca)
	d := daemontest.New(t, daemontest.Options{Config: "providers: [" + pooltest.Provider(good.address, bad.address) + "]\nkeys: [{remote: '*'}]", Files: ca.Issue(edge).Files()})
	awaitUp(t, d, good.address, bad.address)
	key, c := open(t, d, "www"), dial(t, d)
	if names := namesOn(t, c); !slices.Equal(names, []string{"www"}) || key.Info().Certificate != nil {
		t.Errorf("the client took %q, or a certificate that is none", names)
	}
	server := serverIn(statusOf(t, d), good.address)
	if v := server.Verdicts[0]; v.Verdict != "unknown" || strings.Contains(v.Reason, "\x1b") || len(v.Reason) > 2000 || server.Fault != control.FaultClock {
		t.Errorf("status has %.300q, %q and %q", v.Reason, v.Verdict, server.Fault)
	}

	sign := func() error {
		signature, err := key.SignContext(t.Context(), digest[:], crypto.SHA256)
		if err == nil {
			ok(t, rsa.VerifyPKCS1v15(&rsaKey().PublicKey, crypto.SHA256, digest[:], signature))
		}
		return err
	}
	for _, mode := range []int32{failing, never, wrongly} {
		bad.mode.Store(mode)
		bad.asked.Store(0)
		ok(t, d.Await(t.Context(), func() bool {
			ok(t, sign())
			return bad.asked.Load() > 0
		}))
	}
	await(t, d, func(s control.DaemonStatus) bool { return serverIn(s, bad.address).Fault == control.FaultProtocol })
	good.mode.Store(wrongly)
	is(t, sign(), op.ErrFailed)

	www := must(c.OpenKey(t.Context(), "www"))
	for _, answer := range []*pb.DecryptResponse{
		{Block: make([]byte, 256), Outcome: &pb.DecryptResponse_Length{Length: 257}},
		{Block: make([]byte, 256), Outcome: &pb.DecryptResponse_Length{Length: 47}},
		{Block: make([]byte, 256), Outcome: &pb.DecryptResponse_Rejected{Rejected: 1}},
	} {
		good.decryption.Store(answer)
		bad.decryption.Store(answer)
		_, err := c.Do(t.Context(), www, op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Padding: op.PadTLS, Input: bytes.Repeat([]byte{1}, 256)})
		is(t, err, op.ErrFailed)
	}

	good.health.Shutdown()
	await(t, d, func(s control.DaemonStatus) bool { return serverIn(s, good.address).Fault == control.FaultNotServing })
}
