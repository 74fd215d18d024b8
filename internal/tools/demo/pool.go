package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

const (
	serverConfig = `remote: {listen: "127.0.0.1:0", certificate: %[1]s/tls.crt, key: %[1]s/tls.key, client_ca: %[1]s/ca.crt}
keys: [{name: shop, file: %[2]q, allow: {clients: [edge.example.net]}}]`
	clientConfig = `providers:
  - {name: pool, type: remote, servers: ["%[2]s"], certificate: %[1]s/tls.crt, key: %[1]s/tls.key, ca: %[1]s/ca.crt}
keys: [{name: shop, remote: shop}]`
)

func (d *demo) failOver(ctx context.Context) (err error) {
	site, err := proxytest.NewIdentity(d.dir, "shop", proxytest.P256)
	if err != nil {
		return err
	}
	servers, edge, err := d.startPool(ctx, site.KeyFile)
	if err != nil {
		return err
	}
	site.KeyFile = filepath.Join(edge.Dir, "shop.ref")
	if _, err := d.show(ctx, edge, 0, "key", "ref", "shop", "-o", site.KeyFile); err != nil {
		return err
	}
	nginx, err := d.startNginx(ctx, edge, site)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, nginx.Stop()) }()

	fmt.Fprintf(d.out, "  ... TLS handshakes with nginx on %s, without a pause ...\n", nginx.Addr)
	load, stop := context.WithCancel(ctx)
	results := make(chan proxytest.Result)
	go func() { results <- nginx.Client().Handshakes(load, math.MaxInt32, 8) }()
	err = d.killOne(ctx, edge, servers[0])
	stop()
	result := <-results
	if err := errors.Join(err, result.Err()); err != nil {
		return err
	}
	fmt.Fprintf(d.out, "\nThe other server took over: %d handshakes, and %d failed.\n", result.Done, result.Failed)
	return nil
}

func (d *demo) startPool(ctx context.Context, keyFile string) (servers []*daemontest.Daemon, edge *daemontest.Daemon, err error) {
	ca := filepath.Join(d.dir, "fleet")
	args := []string{"ca", ca, "--server", "127.0.0.1", "--client", "edge.example.net"}
	fmt.Fprintln(d.out, "$ p11accel", strings.Join(args, " "))
	if err := daemontest.Run(command(ctx, d.daemon, d.daemon.Binary, args...)).Err; err != nil {
		return nil, nil, err
	}
	var addresses []string
	for range 2 {
		server, err := d.startDaemon(ctx, daemontest.Options{Config: fmt.Sprintf(serverConfig, ca+"/servers/127.0.0.1", keyFile)})
		if err != nil {
			return nil, nil, err
		}
		status, err := statusOf(ctx, server)
		if err != nil {
			return nil, nil, err
		}
		servers, addresses = append(servers, server), append(addresses, status.Remote.Listen)
	}
	fmt.Fprintf(d.out, "\nTwo more daemons, at %s, hold the key \"shop\".\nA third stands for a proxy's host. It has no key, and calls those two over TLS.\n\n",
		strings.Join(addresses, " and "))
	edge, err = d.startDaemon(ctx, daemontest.Options{Config: fmt.Sprintf(clientConfig, ca+"/clients/edge.example.net", strings.Join(addresses, `", "`))})
	if err != nil {
		return nil, nil, err
	}
	return servers, edge, edge.Await(ctx, func() bool { return edge.Run("key", "ref", "shop").Err == nil })
}

func statusOf(ctx context.Context, daemon *daemontest.Daemon) (control.DaemonStatus, error) {
	l, err := link.Dial(ctx, daemon.Socket, "demo")
	if err != nil {
		return control.DaemonStatus{}, err
	}
	defer l.Close()
	return control.Status.Call(ctx, l, control.None{})
}

func (d *demo) killOne(ctx context.Context, edge, victim *daemontest.Daemon) error {
	before, err := d.showServers(ctx, edge, 2, 0)
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "\n$ kill -KILL %d\n", victim.PID())
	victim.Kill()
	_, err = d.showServers(ctx, edge, 1, before)
	return err
}

// showServers waits until so many servers are up and the pool has signed some more, and returns its count.
func (d *demo) showServers(ctx context.Context, edge *daemontest.Daemon, wantUp int, since uint64) (signed uint64, err error) {
	var servers []control.Server
	if err := edge.Await(ctx, func() bool {
		status, err := statusOf(ctx, edge)
		if err != nil {
			return false
		}
		up := 0
		servers, signed = status.Providers[0].Servers, 0
		for _, s := range servers {
			if signed += s.Operations; s.State == control.Up {
				up++
			}
		}
		return up == wantUp && signed >= since+handshakes
	}); err != nil {
		return 0, err
	}
	for _, s := range servers {
		fmt.Fprintf(d.out, "  %s is %-4s after %d signatures\n", s.Address, s.State, s.Operations)
	}
	return signed, nil
}
