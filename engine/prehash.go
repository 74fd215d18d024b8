package engine

import "github.com/p11accel/p11accel/engine/op"

// notePrehash turns a prehash into a digest for [Options.Hasher]. With any
// other algorithm the verb stays, for its scheme to refuse.
func (j *job) notePrehash() {
	r := &j.Request
	if r.Verb == op.Prehash && r.Algorithm.Info().Class == op.ClassDigest && j.session.engine.hashing != nil {
		r.Verb, j.prehash = op.Digest, true
	}
}

// routing returns the providers that j may go to, and the rules for choosing.
func (j *job) routing() *config {
	if j.prehash {
		return j.session.engine.hashing
	}
	return j.session.engine.config.Load()
}
