package token

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

// A cardFixture is a fixture whose token counts the calls that it gets.
type cardFixture struct {
	fixture
	card  *hsmtest.TestCard
	pairs []op.Key
}

// cardWith returns a card whose pairs are labelled k0, k1 and so on.
func cardWith(t *testing.T, pairs, sessions int) *cardFixture {
	t.Helper()
	card := hsmtest.Simulated(t, "web")
	module := must(Open(card.Module, "", new(Watch)))
	t.Cleanup(func() { ok(t, module.Close()) })
	attached := must(module.Attach(ctx, uri.URI{uri.Token: "web"}, sessions, time.Minute))
	t.Cleanup(func() { ok(t, attached.Close()) })
	f := &cardFixture{fixture: fixture{attached, t, card.Token}, card: card}
	ok(t, f.Login(ctx, []byte(hsmtest.PIN)))
	ok(t, f.Survey(ctx))
	for i := range pairs {
		f.pairs = append(f.pairs, f.plantPair(fmt.Sprint("k", i)))
	}
	return f
}

func (f *cardFixture) plantPair(label string) op.Key {
	pair, at := newP256(), place{label: label, id: random(8)}
	f.plant(append(f.privatePolicy(op.KeyP256, at).template(0), must(privateValue(pair))...))
	f.plant(append(f.publicPolicies(op.KeyP256, at)[0], publicValue(pair)...))
	return pair
}

// during returns how much a record rose while do ran.
func (f *cardFixture) during(r hsmtest.Record, do func()) int {
	before := f.card.Get(r)
	do()
	return f.card.Get(r) - before
}

func (f *cardFixture) wantKey(label string, want op.Key) {
	if k, err := f.find("pkcs11:object=" + label); err != nil || !k.Facts().Public.SamePublic(want) {
		f.t.Errorf("%s is not the key that was stored: %v", label, err)
	}
}

func (f *cardFixture) findAll() {
	var all sync.WaitGroup
	for i, pair := range f.pairs {
		all.Go(func() { f.wantKey(fmt.Sprint("k", i), pair) })
	}
	all.Wait()
}

func (f *cardFixture) findWithin(label string, age time.Duration) error {
	_, err := f.Load(ctx, provider.KeySource{Locator: "pkcs11:object=" + label, MaxAge: age})
	return err
}

func TestManyKeysShareOneListing(t *testing.T) {
	f := cardWith(t, 40, 0)
	surveyed := f.card.Get(hsmtest.PeakSessions)
	for range surveyed { // so that any session of a look-up's raises the peak
		defer f.pool.release(must(f.pool.acquire(ctx, time.Time{})))
	}
	if searches := f.during(hsmtest.Searches, f.findAll); searches > 2*fewKeys+1 {
		t.Errorf("40 keys took %d searches", searches)
	}
	if peak := f.card.Get(hsmtest.PeakSessions) - surveyed; peak > lookUpSessions {
		t.Errorf("they took %d sessions", peak)
	}
	if searches := f.during(hsmtest.Searches, func() {
		for i := range 40 {
			fails(t, f.findWithin(fmt.Sprint("absent", i), time.Hour), op.ErrUnknownKey, "it has pkcs11:id=")
		}
	}); searches != 0 {
		t.Errorf("missing keys took %d searches, though the listing was young enough", searches)
	}
	if searches := f.during(hsmtest.Searches, func() { ok(t, f.Import(ctx, named("new"), newP256())) }); searches != 1 {
		t.Errorf("an import took %d searches", searches)
	}
}

func TestListingNeverHidesAChange(t *testing.T) {
	f := cardWith(t, 2*fewKeys, 0)
	relist := func() {
		t.Helper()
		old := f.index.latest.Load()
		for i := 0; f.index.latest.Load() == old; i++ {
			if fails(t, f.findWithin(fmt.Sprint("absent", i), 0), op.ErrUnknownKey, ""); i > 2*fewKeys {
				t.Fatal("the token was not listed")
			}
		}
	}
	relist()
	f.wantKey("added", f.plantPair("added"))
	fails(t, f.CheckFree(ctx, "added"), op.ErrExists, "added")

	// The card gives the handles of deleted objects to the next that it makes.
	ok(t, f.Delete(ctx, "pkcs11:object=k0"))
	other := f.plantPair("other")
	fails(t, f.findWithin("k0", time.Hour), op.ErrUnknownKey, "no key matches")
	f.wantKey("other", other)

	relist()
	ok(t, f.Delete(ctx, "pkcs11:object=k1"))
	f.wantKey("k1", f.plantPair("k1"))

	half, at := newP256(), place{label: "half", id: []byte{1}}
	f.plant(append(f.privatePolicy(op.KeyP256, at).template(0), must(privateValue(half))...))
	f.plantPair("k2")
	relist()
	fails(t, f.findWithin("k2", time.Hour), op.ErrInvalid, "more than one key")
	f.plant(append(f.publicPolicies(op.KeyP256, at)[0], publicValue(half)...))
	f.wantKey("half", half)

	f.plantPair("k3")
	f.index.latest.Load().trusted = time.Now()
	fails(t, f.findWithin("k3", 0), op.ErrInvalid, "more than one key")
}

func TestForeignObjectsAreNotListedForAFewKeys(t *testing.T) {
	const foreign = minListed + 60
	f := cardWith(t, 1, 0)
	for i := range foreign {
		f.plant(template{number(pkcs11.CKA_CLASS, pkcs11.CKO_DATA), flag(pkcs11.CKA_TOKEN, true), blob(pkcs11.CKA_LABEL, fmt.Append(nil, i))})
	}
	for range 3 * fewKeys {
		if reads := f.during(hsmtest.AttributeReads, f.findAll); reads > foreign/2 {
			t.Fatalf("one key took %d reads", reads)
		}
	}
	f.card.Set(hsmtest.ReadMicros, 20_000)
	f.index.burst = burst{}
	for i := range fewKeys + 2 {
		if reads := f.during(hsmtest.AttributeReads, func() {
			fails(t, f.findWithin(fmt.Sprint("absent", i), time.Hour), op.ErrUnknownKey, "object=k0")
		}); reads > foreign/2 {
			t.Fatalf("a key took %d slow reads", reads)
		}
	}
}

func TestKeyIsFoundAmongManyObjectsWithItsLabel(t *testing.T) {
	f := cardWith(t, 0, 0)
	for i := range 2 * maxFound {
		f.plant(append(f.publicPolicies(op.KeyP256, place{label: "www", id: []byte{byte(i)}})[0], publicValue(newP256())...))
	}
	f.wantKey("www", f.plantPair("www"))
}

func (f *cardFixture) awaitWaiters(n int) {
	for waiting := -1; waiting != n; time.Sleep(time.Millisecond) {
		f.pool.mu.Lock()
		waiting = len(f.pool.waiters)
		f.pool.mu.Unlock()
	}
}

func TestLookUpGivesWayButIsNotStarved(t *testing.T) {
	f := cardWith(t, 0, 1)
	held := must(f.pool.acquire(ctx, time.Time{}))
	var all sync.WaitGroup
	var order []string // guarded by the one session
	note := func(what string) func(*session) error {
		return func(*session) error { order = append(order, what); return nil }
	}
	all.Go(func() { _ = f.behind(ctx, note("look-up")) })
	f.awaitWaiters(1)
	for range 2 * maxPassed {
		all.Go(func() { _ = f.with(ctx, time.Time{}, note("operation")) })
	}
	f.awaitWaiters(1 + 2*maxPassed)
	f.pool.release(held)
	if all.Wait(); slices.Index(order, "look-up") != maxPassed {
		t.Errorf("the session went to %v", order)
	}
}

func TestAbandonedLookUpsNeverReachTheToken(t *testing.T) {
	f := cardWith(t, 1, 1)
	held := must(f.pool.acquire(ctx, time.Time{}))
	leaving, leave := context.WithCancel(ctx)
	var all sync.WaitGroup
	for range 20 {
		all.Go(func() {
			if _, err := f.Load(leaving, provider.KeySource{Locator: "pkcs11:object=k0"}); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		})
	}
	f.awaitWaiters(1)
	leave()
	f.pool.release(held)
	if all.Wait(); f.card.Get(hsmtest.Searches) != 0 {
		t.Error("the token was searched")
	}
	f.findAll()
}

func TestSlowListingGoesInStepsAndOutlivesItsCaller(t *testing.T) {
	f := cardWith(t, fewKeys+1, 1)
	for i, pair := range f.pairs[:fewKeys] {
		f.wantKey(fmt.Sprint("k", i), pair)
	}
	f.card.Set(hsmtest.ReadMicros, 100_000)
	leaving, leave := context.WithCancel(ctx)
	left, reads := make(chan error), f.card.Get(hsmtest.AttributeReads)
	go func() {
		_, err := f.Load(leaving, provider.KeySource{Locator: "pkcs11:object=k0"})
		left <- err
	}()
	for f.card.Get(hsmtest.AttributeReads) == reads {
		time.Sleep(time.Millisecond)
	}
	f.output(nil, digestRequest)
	if leave(); !errors.Is(<-left, context.Canceled) || f.index.latest.Load() != nil {
		t.Fatal("an operation waited for the whole listing")
	}
	f.card.Set(hsmtest.ReadMicros, 0)
	if searches := f.during(hsmtest.Searches, f.findAll); searches != 0 {
		t.Errorf("the next callers made %d searches", searches)
	}
}

func TestVagueFailureIsBlamedOnAKeyThatIsGone(t *testing.T) {
	f := cardWith(t, 1, 0)
	k := must(f.find("pkcs11:object=k0")).(*key)
	vague := callError{"C_Sign", pkcs11.CKR_GENERAL_ERROR}
	ok(t, f.with(ctx, time.Time{}, func(s *session) error {
		fails(t, f.blameKey(s, &provider.Task{Key: k}, vague), op.ErrFailed, "CKR_GENERAL_ERROR")
		err := s.api.DestroyObject(s.handle, k.private.handle)
		fails(t, f.blameKey(s, &provider.Task{Key: k}, vague), op.ErrUnknownKey, "no longer on")
		return err
	}))
}
