package daemon

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/metrics"
	"github.com/p11accel/p11accel/ipc/remote"
	"github.com/p11accel/p11accel/ipc/server"
)

// Descriptors that callers' connections may not take.
const (
	// ownDescriptors is for listeners, key files, the state folder, and memory on its way to being shared.
	ownDescriptors = 192
	// workerDescriptors is for a worker, its successor and a counter command.
	workerDescriptors = 16
)

func reservedDescriptors(cfg *config.Config) int {
	reserved := ownDescriptors + metrics.MaxConnections
	for _, p := range cfg.Providers {
		reserved += workerDescriptors * max(p.Workers, len(p.Servers), 1)
	}
	return reserved
}

// callerDescriptors is how many descriptors this host's callers may take, or zero if that is unknown.
func callerDescriptors(cfg *config.Config) int {
	shared := sharedDescriptors(cfg)
	return max(shared-serviceDescriptors(cfg), (shared+2)/3)
}

func serviceDescriptors(cfg *config.Config) int {
	if cfg.Remote.Listen == "" {
		return 0
	}
	clients := clientConnections(cfg).Total
	return clients + remote.Handshakes(clients)
}

// sharedDescriptors is how many all connections may take, or zero if that is unknown.
//
// Go has raised the soft limit to the hard one, and gives each child the old
// one back. Setting the limit here would end that, and break a module that uses select.
func sharedDescriptors(cfg *config.Config) int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return 0
	}
	open := int(min(limit.Cur, math.MaxInt32))
	return max(open-reservedDescriptors(cfg), open/2)
}

// descriptorWarnings says so if there are too few for limits.connections.
func (d *daemon) descriptorWarnings(cfg *config.Config) []string {
	limits := d.server.Limits()
	admitted, handshakes := limits.Admitted(), 0
	if cfg.Remote.Listen != "" {
		admitted, handshakes = admitted+clientConnections(cfg).Total, remote.Handshakes(limits.Connections)
	}
	if admitted >= limits.Connections {
		return nil
	}
	needed := limits.Connections + handshakes + server.RefusalDescriptors + reservedDescriptors(cfg) + 1 // Go stops one short of the hard limit
	return []string{fmt.Sprintf("the limit of open files allows %d connections, and limits.connections is %d: raise LimitNOFILE or `ulimit -Hn` to %d, or lower the setting",
		admitted, limits.Connections, needed)}
}
