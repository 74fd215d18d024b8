package daemon

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/config"
)

// trialTimeout leaves time for the largest key on a slow token.
const trialTimeout = time.Minute

// tryKey has a new key do one operation by the way that callers' will take. A
// token may report success for a key that it did not keep, or cannot use.
func (d *daemon) tryKey(ctx context.Context, k *newKey) (err error) {
	providers := []string{""} // any
	if k.record.URI != "" {
		providers, err = holdersOf(k.record, config.Loader{Config: d.config()})
	} else if len(k.record.Providers) > 0 {
		providers = k.record.Providers
	}
	for _, name := range providers {
		if err = d.tryKeyOn(ctx, k, name); err == nil {
			break
		}
	}
	return err
}

func (d *daemon) tryKeyOn(ctx context.Context, k *newKey, providerName string) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	source := provider.KeySource{Locator: k.record.URI, Rule: k.record.Rule}
	if source.Locator == "" {
		source.Material = k.material
	}
	probe, err := d.engine.NewProbe(providerName, false)
	if err != nil {
		return err
	}
	defer probe.Close()
	handle, public, err := probe.Key(ctx, source)
	switch {
	case source.Locator != "" && errors.Is(err, op.ErrUnknownKey):
		return op.ErrFailed.Errorf("the token did not keep the key, and may be full: %w", err)
	case err != nil:
		return err
	case k.material != nil && !public.Type.Secret() && !public.SamePublic(*k.material):
		return op.ErrFailed.Errorf("the token kept another key than it was given")
	}
	if err := exercise(ctx, probe, handle, public, k.uses); err != nil {
		return fmt.Errorf("the key does not work: %w", err)
	}
	return nil
}

// exercise has a key do one thing that its uses allow.
func exercise(ctx context.Context, probe engine.Probe, handle uint32, public op.Key, uses op.Uses) error {
	refusal := op.ErrUnsupported.Errorf("no algorithm takes it")
	first := true
	for _, request := range trialsOf(public) {
		if uses&(useOf(request)|op.UseRaw) == 0 {
			continue
		}
		_, err := probe.Do(ctx, engine.Call{Key: handle, Request: request})
		if !errors.Is(err, op.ErrUnsupported) {
			return err
		}
		if first {
			refusal, first = err, false
		}
	}
	return refusal
}

// trialMessage says what it is.
func trialMessage() []byte {
	return fmt.Appendf(nil, "p11accel is trying this key. This message means nothing else. %x", randomBytes(16))
}

func trialSignature(a op.Algorithm, padding op.Padding, h crypto.Hash) op.Request {
	sum := h.New()
	sum.Write(trialMessage())
	r := op.Request{Algorithm: a, Verb: op.Sign, Padding: padding, Hash: h, Input: sum.Sum(nil)}
	if padding == op.PadPSS {
		r.Size = h.Size()
	}
	return r
}

// trialsOf returns requests that need a key's private part, as TLS would send
// them. A provider need offer only one of them, and may tie a key to one hash.
func trialsOf(k op.Key) (trials []op.Request) {
	hashes := []crypto.Hash{crypto.SHA256, crypto.SHA384, crypto.SHA512}
	if k.Type.Seeded() {
		return []op.Request{{Algorithm: k.Type.Algorithm(), Verb: op.Sign, Input: trialMessage()}}
	}
	switch a := k.Type.Algorithm(); a {
	case op.RSA:
		if rule, restricted := k.PSS(); restricted {
			r := rule.Request()
			r.Input = trialSignature(a, op.PadPSS, r.Hash).Input
			return []op.Request{r}
		}
		for _, h := range hashes {
			trials = append(trials, trialSignature(a, op.PadPKCS1, h), trialSignature(a, op.PadPSS, h))
		}
		return append(trials, trialDecryptions(k)...)
	case op.ECDSA:
		fitting := slices.IndexFunc(hashes, func(h crypto.Hash) bool { return 8*h.Size() >= min(k.Bits, 512) })
		return []op.Request{trialSignature(a, op.PadNone, hashes[fitting]), {Algorithm: op.ECDH, Verb: op.Derive, Input: k.Public[0]}}
	case op.DSA:
		return []op.Request{trialSignature(a, op.PadNone, crypto.SHA256)}
	case op.DH:
		return []op.Request{{Algorithm: op.DH, Verb: op.Derive, Input: k.Public[1]}}
	}
	for _, a := range op.Algorithms() {
		if info := a.Info(); a.Fits(k) {
			r := op.Request{Algorithm: a, Verb: op.Encrypt, IV: randomBytes(info.IVSize), Input: make([]byte, 16)}
			if info.Class == op.ClassMAC {
				r.Verb = op.Digest
			}
			trials = append(trials, r)
		}
	}
	return trials
}

// trialDecryptions puts OAEP first, since a wrong v1.5 decryption is no error.
func trialDecryptions(k op.Key) (trials []op.Request) {
	parsed, _ := k.PublicKey() // one that does not parse has no trial
	public, ok := parsed.(*rsa.PublicKey)
	if !ok {
		return nil
	}
	for _, h := range []crypto.Hash{crypto.SHA1, crypto.SHA256, crypto.SHA512} {
		if sealed, err := rsa.EncryptOAEP(h.New(), rand.Reader, public, randomBytes(16), nil); err == nil {
			trials = append(trials, op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Padding: op.PadOAEP, Hash: h, Input: sealed})
		}
	}
	if sealed, err := rsa.EncryptPKCS1v15(rand.Reader, public, randomBytes(48)); err == nil { //nolint:staticcheck // TLS's RSA key exchange
		trials = append(trials, op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Padding: op.PadPKCS1, Input: sealed})
	}
	return trials
}

func useOf(r op.Request) op.Uses {
	if r.Verb == op.Sign || r.Verb == op.Digest {
		return op.UseSign
	}
	return op.UseDecrypt
}

// usefulFor returns the uses that let a key of this kind do something.
func usefulFor(k op.Key) (uses op.Uses) {
	t := k.Type
	if k.Rule() != nil {
		return op.UseSign
	} else if t == op.KeyRSA {
		return op.AllUses
	}
	info := t.Info()
	for _, r := range trialsOf(op.Key{Type: t, Bits: info.DefaultBits, Public: make([][]byte, info.PublicParts)}) {
		uses |= useOf(r)
	}
	return uses
}

// checkChosen refuses a type that few providers have, if the one that was asked for lacks it.
// The state folder would take the key, and some other provider would do its work unnoticed.
func (d *daemon) checkChosen(name string, t op.KeyType) error {
	if name == "" || !t.Seeded() {
		return nil
	}
	p, err := d.engine.Provider(name)
	if err != nil || p.Stores() || p.State().Remote || p.State().Down != nil {
		return err
	}
	spec := provider.KeySpec{Type: t, Bits: t.Info().DefaultBits}
	why, lacks := p.State().Omitted[t.Algorithm()]
	if !lacks {
		return nil
	}
	return d.suggestProviders(op.ErrUnsupported.Errorf("%s does not offer %s: %s", name, t, why), p, spec)
}

// suggestProviders adds, to a provider's refusal of a type of key that it does not offer, the providers that do.
func (d *daemon) suggestProviders(refusal error, by *provider.Instance, spec provider.KeySpec) error {
	work := provider.PrivateWork(op.Key{Type: spec.Type, Bits: spec.Bits})
	if !errors.Is(refusal, op.ErrUnsupported) || work.Algorithm == 0 || by.State().Offers(work) == nil {
		return refusal
	}
	var able []string
	for _, p := range d.engine.Providers() {
		if state := p.State(); state.Offers(work) == nil && !state.Remote { // no key can be put on a pool
			able = append(able, "--provider "+p.Name)
		}
	}
	if able == nil {
		return fmt.Errorf("%w%s", refusal, provider.WhoDoes(work.Algorithm))
	}
	return fmt.Errorf("%w; for %s keys, pass %s", refusal, spec.Type, strings.Join(able, " or "))
}
