package cpu

import (
	"context"
	"crypto/hmac"
	"crypto/rc4"
	"hash"

	// The digests in the algorithm table.
	_ "crypto/md5"
	_ "crypto/sha1"
	_ "crypto/sha256"
	_ "crypto/sha512"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A stream is a digest or HMAC, or else RC4.
type stream struct {
	hash hash.Hash
	rc4  rc4.Cipher
}

// OpenStream implements [provider.Provider].
func (*Provider) OpenStream(_ context.Context, key provider.Key, request op.Request) (provider.Stream, error) {
	s, err := newStream(key, &request, request.Algorithm.Info())
	if err != nil {
		return nil, err
	}
	return s, nil
}

func isDigest(info op.Info) bool { return info.Class == op.ClassDigest && info.Hash.Available() }
func isHMAC(info op.Info) bool   { return info.Secret == op.KeyHMAC && info.Hash.Available() }
func isRC4(info op.Info) bool    { return info.Secret == op.KeyRC4 && info.Mode == op.ModeStream }

func newStream(key provider.Key, r *op.Request, info op.Info) (*stream, error) {
	switch {
	case isDigest(info):
		return &stream{hash: info.Hash.New()}, nil
	case isHMAC(info):
		return &stream{hash: hmac.New(info.Hash.New, secretOf(key, r))}, nil
	case isRC4(info):
		c, err := rc4.NewCipher(secretOf(key, r))
		if err != nil {
			return nil, err
		}
		return &stream{rc4: *c}, nil
	}
	return nil, unsupported(r.Algorithm)
}

func (s *stream) Copy(context.Context) (_ provider.Stream, err error) {
	twin := *s
	if cloner, ok := s.hash.(hash.Cloner); ok {
		twin.hash, err = cloner.Clone()
	} else if s.hash != nil {
		err = op.ErrUnsupported.Errorf("this digest's state cannot be copied")
	}
	return &twin, err
}

func (s *stream) Close() { *s = stream{} }

func runStream(t *provider.Task, info op.Info) (err error) {
	s, _ := t.Stream.(*stream)
	if s == nil {
		if s, err = newStream(t.Key, &t.Request, info); err != nil {
			return err
		}
		defer s.Close()
	}
	if s.hash == nil {
		s.rc4.XORKeyStream(room(t, len(t.Input)), t.Input)
		return nil
	}
	s.hash.Write(t.Input)
	if t.Stream == nil || t.Final {
		t.Result.Output = s.hash.Sum(t.Result.Output)
	}
	return nil
}
