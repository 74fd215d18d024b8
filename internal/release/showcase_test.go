package release

import (
	"crypto"
	"net"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/client"
)

// showcaseConfig has something for every report to show: a device with
// counters, one whose counters cannot be read, speeds, and a warning.
const showcaseConfig = `
policy: fastest
metrics: {listen: "$ADDRESS"}
audit: {interval: 200ms}
providers:
  - {name: cpu, type: cpu}
  - {name: card, type: pkcs11, module: $MODULE, token: card, pin_file: $PIN, profile: ncp, counters: {path: $COUNTERS}}
  - {name: blind, type: pkcs11, module: $MODULE, token: card, pin_file: $PIN, profile: n2cp, counters: {path: $DIR/absent}}
keys:
  - {name: www, file: rsa.key}
`

// A showcase is a daemon that has done some of every kind of work that is reported.
type showcase struct {
	*daemontest.Daemon
	card    *hsmtest.TestCard
	address string // of its metrics
}

func newShowcase(t *testing.T, caller, daemon build) showcase {
	card, address := hsmtest.Simulated(t, "card", "ncp"), freeAddress(t)
	host := strings.NewReplacer("$ADDRESS", address, "$MODULE", card.Module, "$PIN", card.PINFile, "$COUNTERS", card.CounterPath("ncp"))
	d := daemontest.New(t, daemontest.Options{Binary: daemon.binary, Config: host.Replace(showcaseConfig), Files: map[string][]byte{
		"rsa.key": readFile(t, "testdata/stored/files/rsa.key"),
		"rsa.crt": readFile(t, "testdata/stored/files/rsa.crt"),
	}})
	d.Binary = caller.binary

	// These clients stay connected, so that there are callers to list.
	for _, provider := range []string{"", "cpu", "card"} {
		c, err := client.Dial(t.Context(), client.Options{Socket: d.Socket, Provider: provider})
		check(t, err)
		t.Cleanup(func() { _ = c.Close() })
		key, err := c.OpenKey(t.Context(), "www")
		check(t, err)
		for range 20 {
			_, err := key.Sign(nil, digest[:], crypto.SHA256)
			check(t, err)
		}
	}
	w := dialWire(t, d)
	w.call(frameHello, helloBody)
	w.call(frameFallbacks, "01 01 00000009")

	type status struct {
		Providers []struct{ Verdicts []any }
	}
	check(t, d.Await(t.Context(), func() bool { return len(decode[status](t, d.Run("status", "--json")).Providers[1].Verdicts) > 0 }))
	return showcase{d, card, address}
}

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	return listener.Addr().String()
}
