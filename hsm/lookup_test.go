package hsm

import (
	"crypto/elliptic"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func holdMany(t *testing.T, p *Provider, n int) (keys []provider.Key) {
	t.Helper()
	var locators []string
	for i := range n {
		locators = append(locators, must(importKey(p, fmt.Sprint("k", i), *material(ecKey(elliptic.P256())).Material)))
	}
	for _, locator := range locators {
		keys = append(keys, load(t, p, located(locator)))
	}
	return keys
}

func TestManyKeysAreFoundOnRealTokens(t *testing.T) {
	onRealTokens(t, func(t *testing.T, p *Provider) {
		for _, key := range holdMany(t, p, 12) {
			ok(t, sign(p, key))
		}
	})
}

func TestHeldKeysComeBackByOneListing(t *testing.T) {
	t.Parallel()
	r, c, p := onCard(t, nil)
	keys := holdMany(t, p, 50)
	before := c.Get(hsmtest.Searches)
	ok(t, syscall.Kill(r.workers()[0], syscall.SIGKILL))
	for _, key := range keys {
		ok(t, patiently(func() error { return sign(p, key) }))
	}
	if searches := c.Get(hsmtest.Searches) - before; searches > len(keys)/2 {
		t.Errorf("%d keys took %d searches", len(keys), searches)
	}
}

func TestKeyThatVanishesIsReportedAsChanged(t *testing.T) {
	t.Parallel()
	token := hsmtest.SoftHSM(t, "web")
	ok(t, token.Import("www", ecKey(elliptic.P256())))
	p := newRig(t).up(settings(token))
	key := load(t, p, located(token.URI("www")))
	ok(t, sign(p, key))
	ok(t, os.Rename(must(filepath.Glob(filepath.Join(token.Dir, "tokens", "*")))[0], filepath.Join(token.Dir, "away")))
	if err := sign(p, key); !errors.Is(err, op.ErrKeyChanged) && p.Refresh(ctx) == nil {
		t.Errorf("the provider is up, and signing gave %v (%v)", err, op.CodeOf(err))
	}
}
