package hsm

import (
	"bytes"
	"crypto/elliptic"
	"crypto/sha256"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

const three = 3

func (r *rig) upIn(workers int, s Settings) *Provider {
	r.Helper()
	s.Workers = workers
	p := r.up(s)
	awaitWorkers(r, p, workers)
	return p
}

func awaitWorkers(t testing.TB, p *Provider, up int) {
	t.Helper()
	await(t, "the workers", func() bool { return p.State().WorkersUp == up })
}

// threeAtOnce holds three signatures in the card at once, and then lets them finish.
func threeAtOnce(t *testing.T, c card, p *Provider, key provider.Key) {
	t.Helper()
	before := c.Get(hsmtest.Hung)
	c.Set(hsmtest.HangNext, three)
	var callers sync.WaitGroup
	for range three {
		callers.Go(func() {
			if err := patiently(func() error { return sign(p, key) }); err != nil {
				t.Error(err)
			}
		})
	}
	await(t, "three calls at once", func() bool { return c.Get(hsmtest.Hung) == before+three })
	c.Release()
	callers.Wait()
}

func TestWorkersShareTheLoad(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, nil)
	s := settings(c.Token)
	s.Sessions = three
	p := r.upIn(three, s)
	key := load(t, p, material(ecKey(elliptic.P256())))
	for range 5 {
		ok(t, sign(p, key))
	}
	copies := c.Get(hsmtest.SessionObjects)
	// Each has one session, so three calls at once are in three processes.
	threeAtOnce(t, c, p, key)
	wantRecord(t, c, hsmtest.SessionObjects, three*copies)
	wantRecord(t, c, hsmtest.PeakSessions, three)
	wantRecord(t, c, hsmtest.Logins, three)
	if state := p.State(); state.Concurrency != three || state.Workers != three || state.Restarts != 0 {
		t.Errorf("its state is %+v", state)
	}
	key.Close()
	await(t, "every copy to go", func() bool { return c.Get(hsmtest.SessionObjects) == 0 })

	// A throwaway key cannot be copied, so its work goes to it.
	throwaway := load(t, p, provider.KeySource{Generate: &provider.KeySpec{Type: op.KeyP256}})
	crowd(t, 6, func() error { return sign(p, throwaway) })
	p.Close()
	wantRecord(t, c, hsmtest.Sessions, 0)
}

func TestWorkersKeepTheirStreams(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, nil)
	s := settings(c.Token)
	s.Sessions = 2 * three // which leaves each room for one stream
	p := r.upIn(three, s)
	var streams []provider.Stream
	for range three {
		stream, err := p.OpenStream(ctx, nil, op.Request{Algorithm: op.SHA256, Verb: op.Digest})
		ok(t, err)
		defer stream.Close()
		streams = append(streams, stream)
	}
	for _, final := range []bool{false, true} {
		for i, stream := range streams {
			got, err := feed(p, stream, []byte{byte(i)}, final)
			if want := sha256.Sum256([]byte{byte(i), byte(i)}); err != nil || final && !bytes.Equal(got, want[:]) {
				t.Errorf("stream %d gave %x, %v", i, got, err)
			}
		}
	}
}

func TestWorkersOutliveOneOfThem(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, nil)
	ok(t, c.Import("www", ecKey(elliptic.P256())))
	p := r.upIn(three, settings(c.Token))
	key := load(t, p, located(c.URI("www")))

	c.Set(hsmtest.HangNext, 1)
	stuck := make(chan error)
	go func() { stuck <- sign(p, key) }()
	await(t, "the hang", func() bool { return c.Get(hsmtest.Hung) == 1 })
	ok(t, sign(p, key))
	c.Release()
	ok(t, <-stuck)

	// The one that crashes cannot come back, and costs a warning.
	pin := must(os.ReadFile(c.PINFile))
	ok(t, os.WriteFile(c.PINFile, []byte("wrong"), 0o600))
	c.Set(hsmtest.CrashNext, 1)
	fails(t, sign(p, key), op.ErrUnavailable)
	crowd(t, 4, func() error { return sign(p, key) })
	await(t, "the warning", func() bool {
		return slices.ContainsFunc(p.State().Warnings, func(w string) bool {
			return strings.Contains(w, "only 2 of its 3 workers are up") && strings.Contains(w, "rejected the PIN")
		})
	})
	fails(t, p.Refresh(ctx), op.ErrDenied)
	wantRecord(t, c, hsmtest.BadLogins, 1)

	ok(t, os.WriteFile(c.PINFile, pin, 0o600))
	ok(t, p.Refresh(ctx))
	if state := p.State(); state.WorkersUp != three || state.Restarts != 1 || strings.Contains(r.logged(), "provider is down") {
		t.Errorf("its state is %+v", state)
	}

	c.DropSessions()
	crowd(t, 4, func() error { return patiently(func() error { return sign(p, key) }) })
	await(t, "all to recover", func() bool { return p.State().Restarts == 1+three && p.State().WorkersUp == three })
}

func TestWorkersTryAWrongPINOnce(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, nil)
	ok(t, os.WriteFile(c.PINFile, []byte("wrong"), 0o600))
	s := settings(c.Token)
	s.Workers = 8
	p := r.open(s)
	fails(t, p.Refresh(ctx), op.ErrDenied, "rejected the PIN")
	wantRecord(t, c, hsmtest.BadLogins, 1)
	fails(t, p.Retry(ctx), op.ErrDenied)
	wantRecord(t, c, hsmtest.BadLogins, 2)
	if started := len(r.workers()); started != 2 {
		t.Errorf("two tries started %d processes", started)
	}
}

func TestWorkersOfferAKeyItsPINOnce(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, nil)
	tool := func(args ...string) {
		out, err := exec.Command("pkcs11-tool", append(args, "--module", c.Module, "--token-label", c.Label, "--pin", hsmtest.PIN)...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	tool("--keypairgen", "--key-type", "EC:prime256v1", "--label", "www", "--id", "01", "--always-auth")
	p := r.upIn(three, settings(c.Token))
	key := load(t, p, located(c.URI("www")))
	crowd(t, 6, func() error { return sign(p, key) })

	c.Set(hsmtest.PINLimit, 1)
	c.Set(hsmtest.PINFailures, 1)
	crowd(t, 6, func() error {
		if sign(p, key) == nil {
			t.Error("it signed with a locked PIN")
		}
		return nil
	})
	awaitWorkers(t, p, 0)
	wantRecord(t, c, hsmtest.BadLogins, 1)
}

func TestWorkersLearnOfNewKeys(t *testing.T) {
	for name, atStart := range map[string]int{"at once": 0, "only at start": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, c := newRig(t), newCard(t, switches{hsmtest.ObjectsAtStart: atStart, hsmtest.LatencyMicros: 2000})
			s := settings(c.Token)
			s.Sessions = three
			p := r.upIn(three, s)
			locator := must(importKey(p, "new", must(op.FromPrivate(ecKey(elliptic.P256())))))
			key := load(t, p, located(locator))
			await(t, "those that miss it to be renewed", func() bool {
				crowd(t, 6, func() error { return sign(p, key) })
				return c.Get(hsmtest.Logins) == three+atStart*(three-1) && p.State().WorkersUp == three
			})
			threeAtOnce(t, c, p, key)
			if p.State().Restarts != 0 || strings.Contains(r.logged(), "is down") {
				t.Errorf("it counts %d restarts, or was down", p.State().Restarts)
			}

			ok(t, p.DeleteKey(ctx, locator))
			_, err := p.Load(ctx, located(locator))
			fails(t, err, op.ErrUnknownKey)
			fails(t, sign(p, key), op.ErrKeyChanged)
			ok(t, sign(p, load(t, p, located(must(generateKey(p, "new", provider.KeySpec{Type: op.KeyP256}))))))
		})
	}
}

// The worker that made a key is the only one that sees it, and then it crashes.
func TestWorkersDoNotGiveUpAKeyOnOldNews(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, switches{hsmtest.ObjectsAtStart: 1})
	p := r.upIn(2, settings(c.Token))
	key := load(t, p, located(must(importKey(p, "new", must(op.FromPrivate(ecKey(elliptic.P256())))))))
	c.Set(hsmtest.CrashNext, 1)
	ok(t, patiently(func() error { return sign(p, key) }))
}

func TestWorkersDivideATokensSessions(t *testing.T) {
	t.Parallel()
	r, c, lone := onCard(t, switches{hsmtest.MaxSessions: three})
	threeAtOnce(t, c, lone, load(t, lone, material(ecKey(elliptic.P256()))))

	// A reload opens the new provider before it closes the old, which holds every session.
	s := settings(c.Token)
	s.Workers = three + 1
	p := r.up(s)
	lone.Close()
	await(t, "a worker for each session", func() bool {
		state := p.State()
		return state.WorkersUp == three && len(state.Warnings) > 0 && strings.Contains(state.Warnings[0], "only 3 of its 4 workers")
	})
	key := load(t, p, material(ecKey(elliptic.P256())))
	crowd(t, 8, func() error { return sign(p, key) })
}
