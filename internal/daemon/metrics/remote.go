package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/kstat"
)

var (
	serverUp         = describe("remote_server_up", "1 if a server of a pool takes calls.", "provider", "server")
	serverOperations = describe("remote_server_operations_total", "Calls that a server answered.", "provider", "server")
	serverFailures   = describe("remote_server_failures_total", "Calls that a server failed, whether or not another then did them.", "provider", "server")
	serverVerdict    = describe("remote_server_verdict", "1 for the server's own verdict, the worst among its keys, and 0 for the others.",
		"provider", "server", "algorithm", "verdict", "simulated")
	serverKeyVerdict = describe("remote_server_key_verdict", "1, with the server's own verdict on a named key.", "provider", "server", "key", "verdict", "simulated")

	clients           = describe("remote_clients", "Identities of other hosts that are connected.")
	clientConnections = describe("remote_connections", "Open connections from other hosts.")
	certificateExpiry = describe("remote_certificate_expiry_timestamp_seconds", "When the certificate that other hosts are served with expires.")
)

func (e emitter) remote(s control.DaemonStatus, namesKeys bool) {
	if s.Remote != nil {
		e.gauge(clients, len(s.Remote.Clients))
		e.gauge(clientConnections, s.Remote.Connections)
		e.emit(certificateExpiry, prometheus.GaugeValue, float64(s.Remote.Expires.Unix()), nil)
	}
	for _, p := range s.Providers {
		for _, server := range p.Servers {
			e.flag(serverUp, server.State == control.Up, p.Name, server.Address)
			e.counter(serverOperations, server.Operations, p.Name, server.Address)
			e.counter(serverFailures, server.Failures, p.Name, server.Address)
			for _, v := range server.Verdicts {
				for _, each := range []kstat.Verdict{kstat.Hardware, kstat.Software, kstat.Partial, kstat.Unknown} {
					e.flag(serverVerdict, v.Verdict == string(each), p.Name, server.Address, v.Algorithm, string(each), strconv.FormatBool(v.Simulated))
				}
			}
		}
		for _, v := range p.KeyVerdicts {
			if namesKeys && v.Server != "" {
				e.gauge(serverKeyVerdict, 1, p.Name, v.Server, v.Key, v.Verdict, strconv.FormatBool(v.Simulated))
			}
		}
	}
}
