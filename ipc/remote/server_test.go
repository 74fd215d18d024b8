package remote_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/pooltest"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/remote"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

func (s site) as(t *testing.T, names ...string) pb.KeyServiceClient {
	return pb.NewKeyServiceClient(channel(t, s.server.Address, s.CA.Issue(names...)))
}

func signing(name string) *pb.SignRequest {
	return &pb.SignRequest{Key: &pb.KeyRef{Name: name}, Input: digest[:], Padding: pb.Padding_PADDING_PSS, Hash: "SHA-256"}
}

func (s site) hidesKeys(t *testing.T) {
	workload := s.as(t, "spiffe://test/edge/a")
	list, err := workload.ListKeys(t.Context(), new(pb.ListKeysRequest))
	if err != nil || len(list.Keys) != 1 || list.Keys[0].Name != "www" {
		t.Fatalf("a wildcard's client is shown %v: %v", list, err)
	}
	if list, err = s.as(t, "stranger.test").ListKeys(t.Context(), new(pb.ListKeysRequest)); err != nil || len(list.Keys) != 0 {
		t.Errorf("a stranger is shown %v: %v", list, err)
	}
	// A DNS name may not pose as a URI.
	if _, err = s.as(t, "x.test", "spiffe:/test/edge/a").Sign(t.Context(), signing("www")); status.Code(err) != codes.NotFound {
		t.Errorf("a name that is not listed: %v", err)
	}
	listed := s.as(t, edge)
	_, want := listed.Sign(t.Context(), signing("absent"))
	for _, name := range []string{"theirs", "local", "aes"} {
		ref := &pb.KeyRef{Name: name, Id: digest[:]}
		if name == "aes" {
			ref.Id = nil
		}
		_, signed := listed.Sign(t.Context(), &pb.SignRequest{Key: ref})
		_, got := listed.GetKey(t.Context(), &pb.GetKeyRequest{Key: ref})
		_, proved := listed.ProveKey(t.Context(), &pb.ProveKeyRequest{Key: ref})
		for _, err := range []error{signed, got, proved} {
			if status.Code(err) != codes.NotFound || err.Error() != want.Error() {
				t.Errorf("key %s can be told from a missing one: %v", name, err)
			}
		}
	}
	_, _ = listed.Sign(t.Context(), &pb.SignRequest{Key: &pb.KeyRef{Name: "absent", Id: digest[:]}})
	if status := statusOf(t, s.server.Daemon); status.Degraded {
		t.Errorf("a client has degraded the server: %q", status.Problems)
	}
}

func (s site) answersInOneSize(t *testing.T) {
	keys, public, sizes := s.as(t, edge), &rsaKey().PublicKey, map[int]bool{}
	for _, ciphertext := range [][]byte{
		must(rsa.EncryptPKCS1v15(rand.Reader, public, make([]byte, 48))),  //nolint:staticcheck // TLS 1.2 has it
		must(rsa.EncryptPKCS1v15(rand.Reader, public, make([]byte, 200))), //nolint:staticcheck // likewise
		must(rsa.EncryptOAEP(crypto.SHA256.New(), rand.Reader, public, nil, nil)),
		bytes.Repeat([]byte{1}, 256),
	} {
		for _, r := range []*pb.DecryptRequest{{Padding: pb.Padding_PADDING_PKCS1}, {Padding: pb.Padding_PADDING_TLS}, {Padding: pb.Padding_PADDING_OAEP, Hash: "SHA-256"}} {
			r.Key, r.Ciphertext = &pb.KeyRef{Name: "www"}, ciphertext
			answer, err := keys.Decrypt(t.Context(), r)
			ok(t, err)
			sizes[proto.Size(answer)] = true
		}
	}
	if len(sizes) != 1 {
		t.Errorf("the answers' sizes tell what the ciphertexts held: %v", sizes)
	}
}

func (s site) refusesBadInput(t *testing.T) {
	keys := s.as(t, edge)
	for name, c := range map[string]struct {
		change func(*pb.SignRequest)
		want   codes.Code
	}{
		"sound":       {func(*pb.SignRequest) {}, codes.OK},
		"no key":      {func(r *pb.SignRequest) { r.Key = nil }, codes.NotFound},
		"other id":    {func(r *pb.SignRequest) { r.Key.Id = digest[:] }, codes.Aborted},
		"hash":        {func(r *pb.SignRequest) { r.Hash = "SHA-257\x1b" }, codes.InvalidArgument},
		"padding":     {func(r *pb.SignRequest) { r.Padding = -3 }, codes.Unimplemented},
		"salt":        {func(r *pb.SignRequest) { r.Salt = &pb.SignRequest_SaltLength{SaltLength: -1 << 31} }, codes.InvalidArgument},
		"bulk work":   {func(r *pb.SignRequest) { r.Algorithm = "SHA256" }, codes.InvalidArgument},
		"too large":   {func(r *pb.SignRequest) { r.Input = make([]byte, 1<<20) }, codes.ResourceExhausted},
		"no hardware": {func(r *pb.SignRequest) { r.RequireHardware = true }, codes.FailedPrecondition},
	} {
		r := signing("www")
		c.change(r)
		if _, err := keys.Sign(t.Context(), r); status.Code(err) != c.want {
			t.Errorf("%s: %v, and not %s", name, err, c.want)
		}
	}

	// A stream answers each request by itself, also after the client has said that there are no more.
	stream, sent := must(keys.SignMany(t.Context())), new(pb.SignManyRequest)
	want := []codes.Code{codes.OK, codes.NotFound, codes.NotFound}
	for id, r := range []*pb.SignRequest{signing("www"), signing("local"), nil} {
		sent.Calls = append(sent.Calls, &pb.SignCall{Id: uint64(id), Request: r})
	}
	ok(t, cmp.Or(stream.Send(sent), stream.CloseSend()))
	got := make([]codes.Code, len(want))
	for batch, err := stream.Recv(); !errors.Is(err, io.EOF); batch, err = stream.Recv() {
		ok(t, err)
		for _, answer := range batch.Answers {
			if got[answer.Id] = codes.Code(answer.Code); answer.Code == 0 {
				sent = nil
				ok(t, rsa.VerifyPSS(&rsaKey().PublicKey, crypto.SHA256, digest[:], answer.Signature, nil))
			}
		}
	}
	if !slices.Equal(got, want) || sent != nil {
		t.Errorf("the stream answered %v", got)
	}

	// Each gives back its turn, so there may be more of them than the server reads at once.
	for range 20 {
		if _, err := must(keys.SignLong(t.Context())).CloseAndRecv(); status.Code(err) != codes.NotFound {
			t.Fatalf("a long message with no request: %v", err)
		}
	}
	endless, piece := must(keys.SignLong(t.Context())), &pb.SignRequest{Input: make([]byte, 64<<10)}
	for err := error(nil); err == nil; {
		err = endless.Send(piece)
	}
	if _, err := endless.CloseAndRecv(); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a message with no end: %v", err)
	}

	old, anonymous := s.CA.Issue(edge).TLS(), s.CA.Issue(edge).TLS()
	old.MaxVersion, anonymous.Certificates = tls.VersionTLS12, nil
	for name, config := range map[string]*tls.Config{"TLS 1.2": old, "no certificate": anonymous, "no name": s.CA.Issue().TLS()} {
		if conn, err := tls.Dial("tcp", s.server.Address, config); err == nil {
			if _, err := conn.Read(make([]byte, 1)); err == nil {
				t.Errorf("a client with %s was let in", name)
			}
			conn.Close()
		}
	}

	// One client uses up its calls, and another is served.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var refusal error
	for id := s.CA.Issue("greedy.test"); refusal == nil; {
		health := healthpb.NewHealthClient(channel(t, s.server.Address, id))
		for i := 0; i < 200 && refusal == nil; i++ {
			_, refusal = must(health.Watch(ctx, new(healthpb.HealthCheckRequest))).Recv()
		}
	}
	if status.Code(refusal) != codes.ResourceExhausted {
		t.Errorf("too many calls: %v", refusal)
	}
	_, err := keys.Sign(t.Context(), signing("www"))
	ok(t, err)
}

func (s site) namesFaults(t *testing.T) {
	plain := must(net.Listen("tcp", "127.0.0.1:0"))
	defer plain.Close()
	go func() {
		for conn, err := plain.Accept(); err == nil; conn, err = plain.Accept() {
			_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	now, other := time.Now(), pooltest.NewCA()
	distrusting, distrusted, mismatched := s.CA.Issue(edge), other.Issue(edge), s.CA.Issue(edge)
	distrusting.CA, distrusted.CA, mismatched.Key = other.PEM, s.CA.PEM, distrusted.Key
	for _, c := range []struct {
		id                  pooltest.Identity
		address, serverName string
		want                control.Fault
		says                string
	}{
		{s.CA.Issue(edge), s.server.Address, pooltest.ServerName, "", ""},
		{s.CA.Issue(edge), s.server.Address, "spiffe://test/signer", control.FaultName, pooltest.ServerName},
		{s.CA.Issue(edge), "not..a..name:9612", "", control.FaultLookup, "cannot resolve"}, // too malformed to be sent to any DNS server
		{s.CA.Issue(edge), must(pooltest.FreeAddress()), "", control.FaultRoute, "refused"},
		{s.CA.Issue(edge), plain.Addr().String(), "", control.FaultProtocol, "TLS"},
		{distrusting, s.server.Address, "", control.FaultCA, "the server's certificate"},
		{distrusted, s.server.Address, "", control.FaultCA, "client_ca"},
		{mismatched, s.server.Address, "", control.FaultFiles, "tls.key"},
		{s.CA.IssueBetween(now.Add(-2*time.Hour), now.Add(-time.Hour), edge), s.server.Address, "", control.FaultExpiry, "renew"},
		{s.CA.IssueBetween(now.Add(time.Hour), now.Add(2*time.Hour), edge), s.server.Address, "", control.FaultClock, "clock"},
		{s.CA.Issue("stranger.test"), s.server.Address, "", control.FaultNotListed, "stranger.test"},
	} {
		settings := remote.Settings{Servers: []string{c.address}, ServerName: c.serverName, Files: must(c.id.Write(t.TempDir()))}
		var found []control.Server
		if err := s.server.Await(t.Context(), func() bool { // a busy machine looks like a silent server
			pool := remote.Open(settings, hclog.NewNullLogger(), func() {})
			defer pool.Close()
			found = pool.Servers()
			return len(found) == 1 && found[0].Fault == c.want && strings.Contains(found[0].Reason, c.says)
		}); err != nil {
			t.Errorf("wanted %q, and found %+v", c.want, found)
		}
	}
}

// awaitClose waits for the server to close a connection that a call has just used.
func (s site) awaitClose(t *testing.T, id pooltest.Identity, cause func()) {
	conn := channel(t, s.server.Address, id)
	keys := pb.NewKeyServiceClient(conn)
	if _, err := keys.Sign(t.Context(), signing("www")); err != nil && time.Now().Before(id.TLS().Certificates[0].Leaf.NotAfter) {
		t.Fatal(err)
	}
	cause()
	ok(t, s.server.Await(t.Context(), func() bool { return conn.GetState() != connectivity.Ready }))
	if _, err := keys.Sign(t.Context(), signing("www")); err == nil {
		t.Error("it can still sign")
	}
}

func (s site) dropsTheExpired(t *testing.T) {
	s.awaitClose(t, s.CA.IssueBetween(time.Now().Add(-time.Hour), time.Now().Add(2*time.Second), edge), func() {})
}

func (s site) dropsTheRemoved(t *testing.T) {
	key := open(t, s.client, "ec")
	s.awaitClose(t, s.CA.Issue("spiffe://test/edge/a"), func() {
		ok(t, s.server.Configure(`keys: [{name: www, file: rsa.key, allow: {clients: [edge.test]}}, {name: ec, file: ec.key}]`))
		ok(t, s.server.Reload(t.Context()))
	})
	is(t, signEC(t, key), op.ErrUnknownKey)
	c := dial(t, s.client)
	ok(t, s.client.Await(t.Context(), func() bool { return !strings.Contains(strings.Join(namesOn(t, c), " "), "signer") }))
}
