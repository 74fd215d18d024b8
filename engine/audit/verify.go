package audit

import (
	"context"
	"errors"
	"slices"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/kstat"
)

// A Check is one kind of work on one provider.
type Check struct {
	Provider string `json:"provider"`
	Kind     Kind   `json:"kind"`
	// Key, if set, names the key to do the work with.
	Key string `json:"key,omitempty"`
	// Server, if set, is the one of a pool's servers that is to probe. The auditor does not read it.
	Server string `json:"server,omitempty"`
	// Bytes, if set, replaces the usual length of a cipher's or digest's input.
	// What is found then holds for that length only, and is not remembered.
	Bytes int `json:"bytes,omitempty"`
}

// A Result is a row of `p11accel verify`.
type Result struct {
	Provider  string `json:"provider"`
	Algorithm string `json:"algorithm"`
	// Key names the key that did the work, if it was one named key.
	Key string `json:"key,omitempty"`
	// Server is set if the finding is that server's, and not this host's.
	Server string `json:"server,omitempty"`
	// Others is set if a command's work cannot be told from that of the daemon's other callers.
	Others bool `json:"-"`
	kstat.Finding
	Simulated bool `json:"simulated"`
}

// Verify probes now, and makes what it finds the standing verdict. It uses only keys that the principal may.
func (a *Auditor) Verify(ctx context.Context, who keyring.Principal, check Check) (Result, error) {
	w, err := a.find(check.Provider)
	if err != nil {
		return Result{}, err
	}
	if !check.Kind.valid() {
		return Result{}, op.ErrInvalid.Errorf("%s is not an algorithm that can be verified", check.Kind)
	}
	if check.Bytes < 0 || check.Bytes > maxBytes {
		return Result{}, op.ErrInvalid.Errorf("cannot verify with inputs of %d bytes: the most is %d", check.Bytes, maxBytes)
	}
	e := errand{work: Work{Kind: check.Kind}, bytes: check.Bytes, why: onRequest, user: who.Account()}
	if check.Key != "" {
		k, err := w.key(who, check.Key)
		if err != nil {
			return Result{}, err
		}
		if !slices.Contains(kindsOf(k), check.Kind) {
			return Result{}, op.ErrInvalid.Errorf("key %q is %s, which cannot do %s", k.Name, k.Public, check.Kind)
		}
		e.work, e.key = keyWork(k, check.Kind), k.Ref
	}
	// Beside the probe, so that another provider's slow counters add nothing to its time.
	listed := make(chan listing, 1)
	go func() { listed <- a.listingOf(ctx, w) }()
	f, keyErr := w.verify(ctx, e)
	// On a provider that takes no keys but its own, those are all that can do the work.
	if errors.Is(keyErr, errNoThrowaway) {
		keys := w.provider.Keys(who)
		if i := slices.IndexFunc(keys, func(k keyring.Named) bool { return k.Stored && slices.Contains(kindsOf(k), check.Kind) }); i >= 0 {
			e.work, e.key = keyWork(keys[i], check.Kind), keys[i].Ref
			f, _ = w.verify(ctx, e)
		}
	}
	return w.result(check.Kind, e.key.Name, (<-listed).rename(check.Kind, f)), ctx.Err()
}

func (w *watch) result(kind Kind, key string, f kstat.Finding) Result {
	f.Reason = w.labelled(f.Reason)
	return Result{Provider: w.name, Algorithm: kind.String(), Key: key, Finding: f, Simulated: w.provider.State().Simulated}
}
