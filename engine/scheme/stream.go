package scheme

import (
	"bytes"
	"context"
	"crypto/sha3"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A Stream is what a cipher, digest, HMAC or mu carries from one piece to the next. It must be closed.
type Stream struct {
	request op.Request
	chain               // for block ciphers
	mu      *sha3.SHAKE // for ML-DSA

	// For the rest, once a provider has had a piece.
	state provider.Stream
	site  Site
	fed   bool // an earlier piece is in state
}

// OpenStream is [Operation.Accept] for a request whose input will come in pieces.
func (o *Operation) OpenStream() (*Stream, error) {
	r := o.Request
	if r.Verb == op.Prehash && r.Algorithm.Info().TakesMu {
		return o.openMu()
	}
	switch schemeFor(r.Algorithm, new(r.Algorithm.Info())).(type) {
	case blockScheme, statefulScheme:
	default:
		return nil, op.ErrInvalid.Errorf("%s cannot be a stream: send it in one request", r.Algorithm)
	}
	if err := checkSecret(o); err != nil {
		return nil, err
	}
	o.Work = provider.Workload{Algorithm: r.Algorithm}
	s := newStream(r)
	copy(s.iv[:], r.IV)
	return s, nil
}

// NeedsProvider is false for a stream that the daemon computes itself.
func (s *Stream) NeedsProvider() bool { return s.mu == nil }

func newStream(r op.Request) *Stream {
	r.IV, r.Secret = bytes.Clone(r.IV), bytes.Clone(r.Secret)
	return &Stream{request: r}
}

// Copy returns a second stream in the same state.
func (s *Stream) Copy(ctx context.Context) (*Stream, error) {
	twin := newStream(s.request)
	if s.mu != nil {
		twin.mu = new(*s.mu)
	}
	if twin.chain, twin.fed = s.chain, s.fed; s.state != nil {
		state, err := s.site.Provider.CopyStream(ctx, s.state)
		if err != nil {
			twin.Close()
			return nil, err
		}
		twin.bind(state, s.site)
	}
	return twin, nil
}

func (s *Stream) bind(state provider.Stream, site Site) {
	if s.state, s.site = state, site; site.Key != nil {
		site.Key.Retain()
	}
}

func (s *Stream) unbind() {
	if s.state == nil {
		return
	}
	s.state.Close()
	if s.site.Key != nil {
		s.site.Key.Release()
	}
	s.state, s.site = nil, Site{}
}

// Close wipes the stream, and frees what a provider has of it.
func (s *Stream) Close() {
	s.unbind()
	clear(s.request.Secret)
	s.chain = chain{}
}
