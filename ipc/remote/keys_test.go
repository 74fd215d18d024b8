package remote_test

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/pooltest"
	"github.com/p11accel/p11accel/ipc/control"
)

func disputed(s control.DaemonStatus) bool {
	return slices.ContainsFunc(s.Warnings, func(w string) bool { return strings.Contains(w, `disagree about key "www"`) })
}

func TestOldKeyOutlivesTheClientsReloadAndRestart(t *testing.T) {
	t.Parallel()
	pool := pooltest.New(t, daemontest.Options{}, daemontest.Options{})
	a, b := pool.Servers[0], pool.Servers[1]
	install := func(server *pooltest.Server, key crypto.PrivateKey, flags ...string) {
		ok(t, server.WriteFile("www.key", pemOf(key)))
		server.MustRun(t, append([]string{"key", "import", "www", "www.key"}, flags...)...)
	}
	first := newP256()
	install(a, first, "--allow-client", edge)
	install(b, first, "--allow-client", edge)
	d := daemontest.New(t, pool.Client(edge))
	awaitUp(t, d, a.Address, b.Address)
	old := open(t, d, "www")

	// The new key is of another type, so that the servers come to list nothing that does ECDSA.
	_, second, err := ed25519.GenerateKey(rand.Reader)
	ok(t, err)
	install(a, second, "--replace")
	has(t, strings.Join(await(t, d, disputed).Warnings, "\n"), a.Address, b.Address)
	ok(t, signEC(t, old))
	install(b, second, "--replace")
	await(t, d, func(s control.DaemonStatus) bool { return !disputed(s) })

	// Any change to a pool's settings makes a new one.
	ok(t, d.Configure(strings.Replace(pool.Client(edge).Config, pool.Provider(), pooltest.Provider(b.Address, a.Address), 1)))
	ok(t, d.Reload(t.Context()))
	ok(t, signEC(t, old))

	ok(t, d.Stop())
	ok(t, d.Restart(t.Context()))
	awaitUp(t, d, a.Address, b.Address)
	if now := open(t, d, "www").Public(); !second.Public().(ed25519.PublicKey).Equal(now) {
		t.Errorf("the name means a %T", now)
	}
	ok(t, signEC(t, old))
	await(t, d, func(s control.DaemonStatus) bool { return !s.Degraded })

	for _, server := range pool.Servers {
		server.MustRun(t, "key", "delete", "www", "--retired")
	}
	is(t, signEC(t, old), op.ErrKeyChanged)
	ok(t, d.Stop())
	ok(t, d.Restart(t.Context()))
	awaitUp(t, d, a.Address, b.Address)
	open(t, d, "www")
	is(t, signEC(t, old), op.ErrKeyChanged)
}

func TestWorkWaitsForTheOnlyServerWithItsKey(t *testing.T) {
	t.Parallel()
	pool := pooltest.New(t, holding(newP256()), daemontest.Options{})
	holder, other := pool.Servers[0], pool.Servers[1]
	options := pool.Client(edge)
	configured := func(settings string) string { return settings + "\n" + pool.Client(edge).Config }
	options.Config = configured("outage_wait: 0s")
	d := daemontest.New(t, options)
	awaitUp(t, d, holder.Address, other.Address)
	key := open(t, d, "www")
	holder.Kill()
	await(t, d, func(s control.DaemonStatus) bool { return serverIn(s, holder.Address).State == control.Down })
	err := signEC(t, key)
	is(t, err, op.ErrUnavailable)
	has(t, err.Error(), holder.Address, "no other server")

	// Only a request that has waited all its time ends this way.
	ok(t, d.Configure(configured("outage_wait: 1h\ntimeout: 2s")))
	ok(t, d.Reload(t.Context()))
	err = signEC(t, key)
	has(t, err.Error(), "waiting for a provider")

	ok(t, d.Configure(configured("outage_wait: 1h\ntimeout: 1m")))
	ok(t, d.Reload(t.Context()))
	signed := make(chan error)
	go func() { signed <- signEC(t, key) }()
	restarted := holder.Restart(t.Context())
	ok(t, errors.Join(restarted, <-signed))
}

func TestClientThatStartsFirstBlamesItsPool(t *testing.T) {
	t.Parallel()
	address := must(pooltest.FreeAddress())
	d := daemontest.New(t, daemontest.Options{
		Config: "providers: [" + pooltest.Provider(address) + "]\nkeys: [{remote: \"*\"}]", Files: pooltest.NewCA().Issue(edge).Files(),
	})
	_, err := dial(t, d).OpenKey(t.Context(), "www")
	is(t, err, op.ErrUnknownKey)
	has(t, fmt.Sprint(err), "provider pool", address)
}
