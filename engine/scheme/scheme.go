// Package scheme is what each family of algorithms does around the provider:
// it checks a request, pads it, cuts it into tasks, and checks each result.
// Start at [Operation], whose methods follow in the order that they are called.
//
// It has no locks: one goroutine has an Operation or a Stream at a time.
package scheme

import (
	"time"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A scheme serves one family of algorithms.
type scheme interface {
	// accept checks o.Request. It may report that no provider is needed.
	accept(o *Operation) (done bool, err error)
	// prepare adapts o.Task, which starts as the request, to o.site.
	prepare(o *Operation) error
	// collect takes o.Task's outcome into o.Result, or asks for another task.
	collect(o *Operation) (done bool, err error)
}

// schemeFor returns nil for a row of the algorithm table that no scheme handles.
func schemeFor(a op.Algorithm, info *op.Info) scheme {
	switch a {
	case op.RSA:
		return rsaScheme{}
	case op.ECDSA, op.DSA:
		return dsaScheme{}
	case op.DH:
		return dhScheme{}
	case op.ECDH:
		return ecdhScheme{}
	case op.RAND:
		return randomScheme{}
	}
	switch info.Class {
	case op.ClassPublicKey:
		if info.SignatureSize > 0 {
			return messageScheme{}
		}
	case op.ClassDigest, op.ClassMAC:
		return statefulScheme{}
	case op.ClassCipher:
		switch info.Mode {
		case op.ModeECB, op.ModeCBC, op.ModeCTR:
			return blockScheme{}
		case op.ModeGCM:
			return gcmScheme{}
		case op.ModeStream:
			return statefulScheme{}
		}
	}
	return nil
}

// An Operation is one request, or one piece of a stream, from its checks to its result.
type Operation struct {
	Request op.Request
	Grant   keyring.Grant
	// Room is empty, with capacity that the output may use. It may lie exactly
	// over the input, which may be overwritten only then.
	Room []byte
	// Shared says that the caller can still write Input and Room, and that a
	// cipher's output must fit in Room.
	Shared bool
	// HostSecret keys implicit rejection for keys whose private half cannot be reached in any way. It may be nil.
	HostSecret *[32]byte
	Remote     bool // the caller is another host

	// Accept sets these.
	Work  provider.Workload
	Bulk  bool
	Bytes int // of bulk input, or of random output

	Task   provider.Task
	Result op.Result

	scheme       scheme
	site         Site
	stream       *Stream // the caller's if piece is set; or one for the slices of a large input
	piece, final bool
	progress
	block []byte // a padded RSA block; its capacity outlives the operation
}

// A Site is where a task runs.
type Site struct {
	Provider *provider.Instance
	Key      *keyring.Placement // nil if there is no key; the caller holds it
}

// Continue makes the operation the next piece of s. Only its Input counts.
func (o *Operation) Continue(s *Stream, final bool) {
	input := o.Request.Input
	o.Request, o.stream, o.piece, o.final = s.request, s, true, final
	o.Request.Input = input
}

// ends reports whether the input is the last of its message.
func (o *Operation) ends() bool { return !o.piece || o.final }

// Accept checks the request, once. It may report that no provider is needed.
func (o *Operation) Accept() (done bool, err error) {
	r, key, info := &o.Request, o.Grant.Key, o.Request.Algorithm.Info()
	if o.scheme = schemeFor(r.Algorithm, &info); o.scheme == nil {
		return false, op.ErrUnsupported.Errorf("%s is unknown to this daemon", r.Algorithm)
	}
	o.Work = provider.Workload{Algorithm: r.Algorithm}
	switch info.Class {
	case op.ClassPublicKey:
		if err := o.checkPair(); err != nil {
			return false, err
		}
		if r.Verb == op.Prehash && info.TakesMu {
			return true, o.hashToMu()
		}
		if o.Work.Bits, o.Work.Public = key.Public.Bits, r.Verb.Public(); !o.Work.Public && key.PublicOnly() {
			return false, op.ErrInvalid.Errorf("cannot %s with a public key", r.Verb)
		}
	case op.ClassRandom:
		o.Bulk, o.Bytes = true, r.Size
	default:
		o.Bulk, o.Bytes = true, len(r.Input)
	}
	return o.scheme.accept(o)
}

func (o *Operation) checkPair() error {
	if key := o.Grant.Key; key == nil || !o.Request.Algorithm.Uses(key.Public.Type) {
		return op.ErrInvalid.Errorf("%s needs the handle of a key for %[1]s", o.Request.Algorithm)
	}
	return nil
}

// Prepare makes o.Task, for a provider to run.
func (o *Operation) Prepare(site Site, deadline time.Time) error {
	o.site, o.Task = site, provider.Task{Request: o.Request, Deadline: deadline}
	if site.Key != nil {
		o.Task.Key = site.Key.Key
	}
	return o.scheme.prepare(o)
}

// Collect takes the task's outcome. If done is set, o.Result or err is the
// answer. Otherwise err is the provider's failure, or nil if another task is needed.
func (o *Operation) Collect() (done bool, err error) { return o.scheme.collect(o) }

// Leave lets go of the stream, which another operation may then continue.
func (o *Operation) Leave() {
	switch {
	case o.piece:
		o.stream.fed = o.Bound()
	case o.stream != nil:
		o.stream.Close()
	}
}

// Reset wipes o for another request.
func (o *Operation) Reset() {
	clear(o.block)
	*o = Operation{block: o.block[:0]}
}

var errWrongResult = op.ErrFailed.Errorf("its result failed the check with the public key, and was withheld")

func errPadding(r *op.Request) error {
	return op.ErrInvalid.Errorf("%s cannot %s with %s padding", r.Algorithm, r.Verb, r.Padding)
}

func errVerb(r *op.Request) error { return op.ErrInvalid.Errorf("%s cannot %s", r.Algorithm, r.Verb) }
