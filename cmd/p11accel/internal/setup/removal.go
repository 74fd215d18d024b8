package setup

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyrun"
	"github.com/p11accel/p11accel/internal/plain"
)

// ExplainRemoval says what becomes of this host's proxies when the package is removed.
func ExplainRemoval(ctx context.Context, w io.Writer) {
	say := func(format string, args ...any) { fmt.Fprintln(w, plain.Text(fmt.Sprintf(format, args...))) }
	var stranded, unharmed []string
	r, _ := readRecord(recordPath) // the keys matter more, and are found without it
	for _, s := range proxyrun.All(ctx) {
		var keys []string
		if c, err := s.Read(); err == nil {
			keys = namedKeys(c)
		}
		libraries, _ := s.Libraries()
		switch {
		case len(keys) > 0:
			stranded = add(stranded, string(s.Program))
			say("WARNING: %s uses keys that only p11accel has: %s.", s.Program, some(keys))
		case namesUs(s):
			say("WARNING: the configuration of %s loads p11accel itself. It will not start or reload until you take that out.", s.Program)
		case r.Proxies[s.Program] != nil || len(libraries) > 0:
			unharmed = add(unharmed, string(s.Program))
		}
	}
	if len(stranded) > 0 {
		say("From now on every new TLS connection that needs one of those keys fails, and %s will not start or reload.", strings.Join(stranded, " and "))
		say("To serve them again, install the package again: the keys stay in /var/lib/p11accel. Or put ordinary key files in their place.")
	}
	if unharmed = slices.DeleteFunc(unharmed, func(name string) bool { return slices.Contains(stranded, name) }); len(unharmed) > 0 {
		say("With ordinary key files, %s will go on working, without offload. Under require_hardware or `fallback = no`, that takes a restart.", strings.Join(unharmed, " and "))
	}
	say("Any other program that uses a key in the daemon fails from now on.")
}

// namesUs reports whether the proxy was set up by hand, in a way that needs the library.
func namesUs(s *proxyrun.Service) bool {
	c, err := s.Read()
	return err == nil && slices.ContainsFunc(c.Directives.Named("ssl_engine", "ssl-engine", "ssl-provider", "SSLCryptoDevice", "engine"),
		func(d proxyconf.Directive) bool { return d.Arg(1) == id })
}
