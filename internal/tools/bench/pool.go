package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/pooltest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/remote"
)

// A fleet is a pool, and the site whose key its servers hold.
type fleet struct {
	*bench
	pool *pooltest.Pool
	site proxytest.Identity
}

func clientName(i int) string { return fmt.Sprintf("edge%d.example.net", i) }

func (b *bench) fleet(kind proxytest.KeyKind) (f fleet, err error) {
	f = fleet{bench: b, pool: &pooltest.Pool{CA: pooltest.NewCA()}}
	b.atEnd(f.pool.Close)
	f.site, err = proxytest.NewIdentity(b.dir, string(kind), kind)
	return f, err
}

// server starts one, with any further settings.
func (f fleet) server(settings string) (*pooltest.Server, error) {
	return f.pool.Add(f.ctx, daemontest.Options{
		Config: settings + fmt.Sprintf(`keys: [{name: %s, file: %q, allow: {clients: ["*.example.net"]}}]`, keyName, f.site.KeyFile)})
}

// client starts a daemon that has no key and no other provider, so whatever it signs was signed by these servers.
func (f fleet) client(servers ...string) (*daemontest.Daemon, error) {
	o := f.pool.Client(clientName(0))
	o.Config = fmt.Sprintf("providers: [%s]\nkeys: [{name: %s, remote: %[2]s}]", pooltest.Provider(servers...), keyName)
	d, err := daemontest.Start(f.ctx, o)
	if err == nil {
		f.atEnd(d.Close)
	}
	return d, err
}

// pair starts a server and its client.
func (f fleet) pair() (server *pooltest.Server, client *daemontest.Daemon, err error) {
	if server, err = f.server(""); err == nil {
		client, err = f.client(server.Address)
	}
	return server, client, err
}

// comparePoolHandshakes counts the proxy and its own daemon, and not the server.
func comparePoolHandshakes(b *bench) error {
	for _, key := range []struct {
		name   string
		kind   proxytest.KeyKind
		target float64
	}{{"RSA-2048", proxytest.RSA2048, 0.65}, {"RSA-4096", proxytest.RSA4096, 0.20}} {
		f, err := b.fleet(key.kind)
		if err != nil {
			return err
		}
		_, client, err := f.pair()
		if err != nil {
			return err
		}
		ours, err := f.nginx(client, 16)
		if err != nil {
			return err
		}
		plain := proxytest.Options{Snippet: ours.Snippet, Workers: ours.Workers, Identity: f.site}
		r := row{measure: "CPU per handshake on the proxy's host, " + key.name + " in a pool, nginx with 16 workers", unit: "µs",
			peer: "the proxy alone", lowerIsBetter: true, target: key.target}
		if err := b.compareProxy(r, client, "rsaprivate", ours, plain); err != nil {
			return err
		}
	}
	return nil
}

// nginx returns the set-up that the manual gives: the provider, and a reference to the pool's key.
func (f fleet) nginx(client *daemontest.Daemon, workers int) (proxytest.Options, error) {
	o := proxytest.Options{Snippet: "nginx-provider.conf", OpenSSLConf: "openssl-provider.cnf", Workers: workers, Identity: f.site}
	o.Identity.KeyFile = filepath.Join(client.Dir, "www.ref")
	return o, client.Run("key", "ref", keyName, "-o", o.Identity.KeyFile).Err
}

// compareHop sets a client and a server beside one daemon that has the key.
func compareHop(b *bench) error {
	f, err := b.fleet(proxytest.RSA2048)
	if err != nil {
		return err
	}
	server, client, err := f.pair()
	if err != nil {
		return err
	}
	lone, err := b.daemon(fmt.Sprintf("keys: [{name: %s, file: %q}]", keyName, f.site.KeyFile))
	if err != nil {
		return err
	}
	far, errFar := b.signers(client, 2*saturating, openNamedKey)
	near, errNear := b.signers(lone, 2*saturating, openNamedKey)
	if err := cmp.Or(errFar, errNear); err != nil {
		return err
	}
	cost := row{measure: "A server's processor time for each of those signatures", unit: "µs"}
	if err := b.versus(row{measure: "RSA-2048 through two daemons", unit: signatures, peer: "one daemon", target: 0.7}, func() (float64, error) {
		before, errBefore := meter.CPU(server.PID())
		timing, err := meter.Run(b.ctx, b.period, far...)
		after, errAfter := meter.CPU(server.PID())
		cost.ours = append(cost.ours, micros(after-before)/float64(timing.Operations))
		return timing.Rate(), cmp.Or(err, errBefore, errAfter)
	}, b.rate(near...)); err != nil {
		return err
	}
	b.add(cost)

	median := func(call meter.Call) sampler {
		return func() (float64, error) {
			timing, err := meter.Run(b.ctx, b.period, call)
			if err != nil {
				return 0, err
			}
			return micros(timing.Latency(0.5)) / 1000, nil
		}
	}
	whole := row{measure: "RSA-2048 latency through two daemons, one request at a time: median", unit: "ms", peer: "one daemon", lowerIsBetter: true}
	if err := b.versus(whole, median(far[0]), median(near[0])); err != nil {
		return err
	}
	added := row{measure: "Latency that the second daemon adds, on loopback: median", unit: "ms", lowerIsBetter: true, target: 0.5}
	whole = b.rows[len(b.rows)-1]
	for i := range whole.ours {
		added.ours = append(added.ours, whole.ours[i]-whole.theirs[i])
	}
	b.add(added)
	return nil
}

func compareServers(b *bench) error {
	// Slow enough that the cards are the limit, and not this machine's cores.
	const latency, engines = 40 * time.Millisecond, 2
	f, err := b.fleet(proxytest.RSA2048)
	if err != nil {
		return err
	}
	var addresses []string
	for i := range 4 {
		card, err := b.card(fmt.Sprint("card", i), latency, engines)
		if err != nil {
			return err
		}
		server, err := f.server("providers:\n" + tokenEntry(card.Token))
		if err != nil {
			return err
		}
		addresses = append(addresses, server.Address)
	}
	var rates []sampler
	for _, servers := range [][]string{addresses, addresses[:1]} {
		client, err := f.client(servers...)
		if err != nil {
			return err
		}
		calls, err := b.signers(client, 4*4*engines, openNamedKey)
		if err != nil {
			return err
		}
		rates = append(rates, b.rate(calls...))
	}
	r := row{measure: "RSA-2048, four servers with a simulated slow card each", unit: signatures, peer: "one such server", target: 3.6}
	return b.versusFor(4*shortPeriod, r, rates[0], rates[1])
}

// measureIdleClients runs the clients' own code in this process, each with an identity and a connection of its own.
func measureIdleClients(b *bench) error {
	const clients = 1000
	f, err := b.fleet(proxytest.RSA2048)
	if err != nil {
		return err
	}
	server, err := f.server("")
	if err != nil {
		return err
	}
	var pools []*remote.Pool
	defer func() {
		var closing sync.WaitGroup
		for _, pool := range pools {
			closing.Go(func() { _ = pool.Close() }) // it cannot fail
		}
		closing.Wait()
	}()
	for i := range clients {
		dir, err := os.MkdirTemp(b.dir, "client")
		if err != nil {
			return err
		}
		files, err := f.pool.CA.Issue(clientName(i)).Write(dir)
		if err != nil {
			return err
		}
		pool := remote.Open(remote.Settings{Name: "pool", Servers: []string{server.Address}, Files: files}, hclog.NewNullLogger(), func() {})
		pools = append(pools, pool)
		if err := cmp.Or(b.ctx.Err(), pool.State().Down); err != nil {
			return err
		}
	}
	before, errBefore := meter.CPU(server.PID())
	start := time.Now()
	// Long enough for the garbage of their polls to fill the heap.
	err = b.sleep(30 * b.period)
	elapsed := time.Since(start)
	after, errAfter := meter.CPU(server.PID())
	memory, errMemory := peakMemory(server.Daemon)
	status, errStatus := b.status(server.Daemon)
	if err := cmp.Or(err, errBefore, errAfter, errMemory, errStatus); err != nil {
		return err
	}
	if n := len(status.Remote.Clients); n != clients {
		return fmt.Errorf("the server has %d of the %d clients", n, clients)
	}
	b.add(row{measure: "A server with 1,000 idle clients: peak memory", unit: "MB", lowerIsBetter: true, target: 200, ours: memory})
	b.add(row{measure: "A server with 1,000 idle clients: processor use", unit: "% of a core",
		ours: samples{100 * float64(after-before) / float64(elapsed)}})
	return nil
}

// compareDistance shows what a round trip costs a worker that waits for each signature.
func compareDistance(b *bench) error {
	const roundTrip = 10 * time.Millisecond
	f, err := b.fleet(proxytest.RSA2048)
	if err != nil {
		return err
	}
	server, err := f.server("")
	if err != nil {
		return err
	}
	far, err := b.relay(server.Address, roundTrip)
	if err != nil {
		return err
	}
	var rates []sampler
	for _, address := range []string{far, server.Address} {
		client, err := f.client(address)
		if err != nil {
			return err
		}
		options, err := f.nginx(client, 1)
		if err != nil {
			return err
		}
		nginx, err := b.proxy(client, options)
		if err != nil {
			return err
		}
		rates = append(rates, b.handshakeRate(nginx, client, "rsaprivate"))
	}
	r := row{measure: "One nginx worker, RSA-2048 in a pool, with 10 ms added to each round trip", unit: handshakes, peer: "the pool on loopback"}
	return b.versus(r, rates[0], rates[1])
}
