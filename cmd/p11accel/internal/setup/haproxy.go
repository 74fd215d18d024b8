package setup

import (
	"fmt"
	"strconv"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
)

const (
	// mostInFlight is how many operations the library keeps in flight, each on a descriptor.
	mostInFlight = 256
	// Above this maxconn, more descriptors could pass the service's limit, and HAProxy would not start.
	mostToReserveFor = 150_000
)

// tuneHAProxy lets each thread go on serving while the daemon signs.
func (p *plan) tuneHAProxy(c *proxyconf.Config) error {
	global := c.Directives.In("global")
	var lines []string
	if len(global.Named("ssl-mode-async")) == 0 {
		lines = append(lines, "ssl-mode-async")
		p.note("With ssl-mode-async, a client that leaves during a signature costs HAProxy 2.6 about 15 kB until its next reload. See proxies.md for limiting that.")
	}
	// HAProxy sizes its table of descriptors for its own needs, and the provider's must fit too: one for
	// each TLS connection, and those in flight. Each pipe that it is allowed, and never opens, leaves room for two.
	maxconn, _ := strconv.Atoi(global.Value("maxconn")) // what is no number, HAProxy refuses
	if 0 < maxconn && maxconn <= mostToReserveFor && len(global.Named("maxpipes", "ulimit-n", "fd-hard-limit")) == 0 {
		lines = append(lines, "# This leaves room for the provider's descriptors. Keep it above half of maxconn.",
			fmt.Sprint("maxpipes ", (maxconn+min(maxconn, mostInFlight))/2+2))
	}
	if len(lines) == 0 {
		return nil
	}
	if len(global) == 0 {
		d, err := p.edit(c.Files[0])
		if err == nil {
			d.insert(0, "", append([]string{"global"}, lines...)...)
		}
		return err
	}
	d, err := p.edit(global[0].Place.File)
	if err != nil {
		return err
	}
	indent := "\t"
	if len(global) > 1 && global[1].Place.File == global[0].Place.File {
		indent = indentOf(d.lines()[global[1].Place.Line-1])
	}
	d.insert(global[0].Place.Line, indent, lines...)
	return nil
}
