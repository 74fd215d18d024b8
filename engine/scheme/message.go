package scheme

import (
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/seeded"
)

// messageScheme is for Ed25519 and ML-DSA, which sign a whole message.
type messageScheme struct{}

func (messageScheme) accept(o *Operation) (bool, error) {
	r, info := &o.Request, o.Request.Algorithm.Info()
	if r.Verb != op.Sign && r.Verb != op.Verify {
		return false, errVerb(r)
	}
	if err := checkMessage(r, &info); err != nil {
		return false, err
	}
	if o.Shared { // Ed25519 reads its message twice, and one that changed in between would give the key away
		return false, op.ErrInvalid.Errorf("%s cannot use shared memory", r.Algorithm)
	}
	if r.Verb == op.Sign {
		return false, o.Grant.Needs(op.UseSign)
	}
	if len(r.Tag) != info.SignatureSize {
		return false, op.ErrBadSignature.Errorf("the signature has %d bytes, and one of %s has %d", len(r.Tag), r.Algorithm, info.SignatureSize)
	}
	return false, nil
}

func checkMessage(r *op.Request, info *op.Info) error {
	isMu := r.Hash == op.Mu && info.TakesMu
	switch {
	case r.Padding != op.PadNone:
		return errPadding(r)
	case r.Hash != 0 && !isMu:
		return op.ErrInvalid.Errorf("%s signs the message itself, and not a digest: name no hash", r.Algorithm)
	case r.Size != 0 && r.Size != op.Deterministic:
		return op.ErrInvalid.Errorf("%s takes no size of %d", r.Algorithm, r.Size)
	case isMu && (len(r.Input) != op.MuSize || len(r.Extra) > 0):
		return op.ErrInvalid.Errorf("mu has %d bytes and covers the context, but the request has %d and a context of %d", op.MuSize, len(r.Input), len(r.Extra))
	case isMu && r.Verb == op.Verify:
		return op.ErrUnsupported.Errorf("%s verifies only against the message, and not against mu", r.Algorithm)
	case len(r.Input) > op.MaxMessage:
		return op.ErrInvalid.Errorf("%s takes a message of at most %d bytes, not %d", r.Algorithm, op.MaxMessage, len(r.Input))
	}
	return r.Algorithm.CheckContext(r.Extra)
}

func (messageScheme) prepare(o *Operation) error {
	// Without the message, there is no way to check what a device made of it.
	if o.Request.Hash == op.Mu && !o.site.Provider.OnHost {
		return op.ErrUnsupported.Errorf("takes only the message itself, of up to 1 MiB; mu, or a longer message, needs a key on a `cpu` provider of this host")
	}
	o.Task.Result.Output = o.Room
	return nil
}

func (messageScheme) collect(o *Operation) (bool, error) {
	t := &o.Task
	if t.Err != nil || t.Verb == op.Verify {
		return t.Err == nil || op.CodeOf(t.Err) == op.ErrBadSignature, t.Err
	}
	// Ed25519 has no randomness, so one fault gives the key away. It is checked on the host too.
	if (!o.site.Provider.OnHost || t.Algorithm == op.Ed25519) && !seeded.Verifies(o.Grant.Key.Public, &o.Request, t.Result.Output) {
		clear(t.Result.Output)
		return false, errWrongResult
	}
	o.Result.Output = t.Result.Output
	return true, nil
}

// openMu starts the hash of a message for ML-DSA, for a caller that has no SHAKE of its own.
func (o *Operation) openMu() (*Stream, error) {
	r := &o.Request
	if err := o.checkPair(); err != nil {
		return nil, err
	}
	mu, err := o.Grant.Key.Public.StartMu(r.Extra)
	if err != nil {
		return nil, err
	}
	return &Stream{request: op.Request{Algorithm: r.Algorithm, Verb: r.Verb}, mu: mu}, nil
}

// hashToMu takes a whole message, or the next piece of one.
func (o *Operation) hashToMu() (err error) {
	if len(o.Request.Input) > op.MaxMessage { // it is hashed between polls
		return op.ErrInvalid.Errorf("send a message for %s in pieces of at most %d bytes", o.Request.Algorithm, op.MaxMessage)
	}
	s := o.stream
	if !o.piece {
		if s, err = o.openMu(); err != nil {
			return err
		}
	}
	if _, err = s.mu.Write(o.Request.Input); err == nil && o.ends() {
		o.Result.Output = make([]byte, op.MuSize)
		_, err = s.mu.Read(o.Result.Output)
	}
	return err
}
