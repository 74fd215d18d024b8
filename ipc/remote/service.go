package remote

import (
	"cmp"
	"context"
	"errors"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/op"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

// service turns calls into requests to the engine, which checks them as it does a local user's.
type service struct {
	pb.UnimplementedKeyServiceServer
	*Server
}

// errNoKey is all that a client learns of a key that it may not use, whether or not there is one.
var errNoKey = op.ErrUnknownKey.Errorf("no key of that name is served to this client: see the key's allow.clients on the server")

// open returns a handle that the caller releases. Its error is for gRPC.
func (s service) open(ctx context.Context, conn *connection, ref *pb.KeyRef) (uint32, op.KeyInfo, error) {
	c := conn.client
	if !s.catalogue.has(ref) {
		if err := c.searching.take(ctx); err != nil {
			return 0, op.KeyInfo{}, err
		}
		defer c.searching.give()
	}
	handle, info, err := c.session.OpenKey(ctx, ref.GetName(), ref.GetId())
	if err == nil && info.Key.Type.Secret() {
		_ = c.session.Release(handle) // it has just been opened
		err = op.ErrDenied.Errorf("key %q is a secret key, and only key pairs are served to other hosts", info.Name)
	}
	if err == nil {
		if !c.listed.Load() {
			c.listed.Store(true)
		}
		return handle, info, nil
	}
	if answer := s.refuse(conn, err); !errors.Is(err, op.ErrUnknownKey) && !errors.Is(err, op.ErrDenied) {
		return 0, info, answer
	}
	return 0, info, toStatus(errNoKey)
}

// A work is what the three calls with a private key have in common.
type work struct {
	op.Request
	key                      *pb.KeyRef
	algorithm, hash, mgfHash string
	padding                  pb.Padding
	requireHardware          bool
}

// parse completes w.Request, for a key of this type.
func (w *work) parse(t op.KeyType) error {
	var badPadding, badHash, badMGF error
	w.Padding, badPadding = fromPadding(w.padding)
	w.Hash, badHash = parseHash(w.hash)
	w.MGFHash, badMGF = parseHash(w.mgfHash)
	if err := cmp.Or(badPadding, badHash, badMGF); err != nil {
		return err
	}
	if w.algorithm == "" {
		w.Algorithm = t.Algorithm()
		for _, a := range op.Algorithms() {
			if a.Uses(t) && a.Info().Private == w.Verb {
				w.Algorithm = a
			}
		}
		return nil
	}
	var known bool
	if w.Algorithm, known = op.ParseAlgorithm(w.algorithm); !known {
		return op.ErrUnsupported.Errorf("the algorithm %.40q is unknown to this server", w.algorithm)
	}
	if !w.Algorithm.Uses(t) {
		return op.ErrInvalid.Errorf("a %s key cannot do %s", t, w.Algorithm)
	}
	return nil
}

// prepare returns a call whose Key the caller releases. Its error is for gRPC.
func (s service) prepare(ctx context.Context, conn *connection, w *work) (call engine.Call, err error) {
	handle, info, err := s.open(ctx, conn, w.key)
	if err != nil {
		return call, err
	}
	if err := w.parse(info.Key.Type); err != nil {
		_ = conn.client.session.Release(handle) // it has just been opened
		return call, s.refuse(conn, err)
	}
	if call.Key, call.Request = handle, w.Request; w.requireHardware {
		call.Gate = gate{s.Server}
	}
	return call, nil
}

// conclude counts the engine's outcome, and returns it for gRPC.
func (s service) conclude(ctx context.Context, conn *connection, err error) error {
	switch {
	case err == nil:
		conn.client.operations.Add(1)
		return nil
	case errors.Is(ctx.Err(), context.Canceled): // a client that has gone was not refused
		return toStatus(err)
	}
	return s.refuse(conn, err)
}

// do's error is for gRPC. OAEP's bad padding is no error here, but valid is false.
func (s service) do(ctx context.Context, w *work) (output []byte, valid bool, err error) {
	s.working.Add(1)
	defer s.working.Add(-1)
	conn := connectionOf(ctx)
	call, err := s.prepare(ctx, conn, w)
	if err != nil {
		return nil, false, err
	}
	result, err := conn.client.session.Do(ctx, call)
	_ = conn.client.session.Release(call.Key) // it fails only once the session is closed
	if failure := s.conclude(ctx, conn, err); !errors.Is(err, op.ErrDecrypt) {
		return result.Output, err == nil, failure
	}
	return nil, false, nil
}

// signWork takes a request that is missing as an empty one.
func signWork(r *pb.SignRequest) *work {
	w := &work{
		Request: op.Request{Verb: op.Sign, Input: r.GetInput(), Extra: r.GetContext()}, key: r.GetKey(),
		algorithm: r.GetAlgorithm(), hash: r.GetHash(), mgfHash: r.GetMgfHash(), padding: r.GetPadding(), requireHardware: r.GetRequireHardware(),
	}
	switch pss := w.padding == pb.Padding_PADDING_PSS; {
	case pss && r.GetSalt() != nil:
		w.Size = int(r.GetSaltLength())
	case pss:
		w.Size = len(w.Input)
	case r.GetDeterministic():
		w.Size = op.Deterministic
	}
	return w
}

func (s service) Sign(ctx context.Context, r *pb.SignRequest) (*pb.SignResponse, error) {
	signature, _, err := s.do(ctx, signWork(r))
	return &pb.SignResponse{Signature: signature}, err
}

func (s service) Decrypt(ctx context.Context, r *pb.DecryptRequest) (*pb.DecryptResponse, error) {
	w := work{
		Request: op.Request{Verb: op.Decrypt, Input: r.Ciphertext, Extra: r.Label},
		key:     r.Key, algorithm: r.Algorithm, hash: r.Hash, mgfHash: r.MgfHash, padding: r.Padding, requireHardware: r.RequireHardware,
	}
	if r.Padding == pb.Padding_PADDING_TLS {
		w.Extra = r.TlsVersions
	}
	plaintext, valid, err := s.do(ctx, &w)
	if err != nil {
		return nil, err
	}
	defer clear(plaintext)
	block := make([]byte, len(r.Ciphertext))
	if !valid {
		return &pb.DecryptResponse{Block: block, Outcome: &pb.DecryptResponse_Rejected{Rejected: 1}}, nil
	}
	return &pb.DecryptResponse{Block: block, Outcome: &pb.DecryptResponse_Length{Length: uint32(copy(block, plaintext))}}, nil
}

func (s service) Derive(ctx context.Context, r *pb.DeriveRequest) (*pb.DeriveResponse, error) {
	secret, _, err := s.do(ctx, &work{Request: op.Request{Verb: op.Derive, Input: r.Peer}, key: r.Key, algorithm: r.Algorithm, requireHardware: r.RequireHardware})
	return &pb.DeriveResponse{Secret: secret}, err
}

func (s service) GetKey(ctx context.Context, r *pb.GetKeyRequest) (*pb.GetKeyResponse, error) {
	conn := connectionOf(ctx)
	handle, info, err := s.open(ctx, conn, r.Key)
	if err != nil {
		return nil, err
	}
	_ = conn.client.session.Release(handle) // it has just been opened
	return &pb.GetKeyResponse{Key: describe(info)}, nil
}
