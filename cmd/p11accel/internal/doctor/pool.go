package doctor

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/remote"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
)

const (
	renewFix = "renew it, as with `p11accel ca FOLDER --renew`, and copy the new files over the old; if the date is wrong, set the clock"
	// longestNotice is how long before its end a long-lived certificate is warned of.
	longestNotice = 30 * 24 * time.Hour
)

// poolFaults gives each fault the word that a finding starts with, and its fix.
var poolFaults = map[control.Fault]struct{ word, fix string }{
	control.FaultFiles:      {"files", "copy tls.crt, tls.key and ca.crt from one identity's folder, and let the daemon's user read them"},
	control.FaultLookup:     {"name", "correct `servers`, or add the name to DNS; `getent ahosts NAME` shows what this host finds"},
	control.FaultName:       {"name", "issue the server's certificate with the name in `servers`, as with `p11accel ca FOLDER --server NAMES`, or set `server_name`"},
	control.FaultRoute:      {"route", "run `p11accel doctor` on the server, and open its port to this host in any firewall or network policy"},
	control.FaultCA:         {"CA", "this host's `ca` must have the CA that issued the server's certificate, and the server's `client_ca` the one that issued this host's"},
	control.FaultExpiry:     {"expiry", renewFix},
	control.FaultClock:      {"clock", "compare `date -u` on both hosts and where the certificate was made, and run `timedatectl set-ntp true` on the one that is wrong"},
	control.FaultNotListed:  {"not listed", "on each server, add this host to the key's `allow.clients` and reload, or for a stored key use `p11accel key set`"},
	control.FaultNotServing: {"not serving", "run `p11accel doctor` on the server"},
	control.FaultProtocol:   {"protocol", "check that the port in `servers` is the server's `remote.listen`, and that any balancer passes TCP through; then see the server's log"},
}

func (e *exam) reportFault(status Status, fault control.Fault, about, reason string) {
	f := poolFaults[fault]
	e.report(status, f.fix, "%s: %s: %s", about, cmp.Or(f.word, string(fault)), reason)
	if e.status != nil { // so that the daemon's own warning of it is not repeated
		e.status.Warnings = slices.DeleteFunc(e.status.Warnings, func(w string) bool { return strings.HasSuffix(w, reason) })
	}
}

func (e *exam) pools() (pools []config.Provider) {
	if e.cfg != nil {
		pools = slices.DeleteFunc(slices.Clone(e.cfg.Providers), func(p config.Provider) bool { return p.Type != config.TypeRemote })
	}
	return pools
}

// poolNeeds lists what takes a daemon's service or pools beyond loopback.
func (e *exam) poolNeeds() (needs []need) {
	if e.cfg != nil && e.cfg.Remote.Listen != "" && !onLoopback(e.cfg.Remote.Listen) {
		needs = append(needs, need{"remote", "other hosts are served", Failure})
	}
	for _, p := range e.pools() {
		if slices.ContainsFunc(p.Servers, func(s string) bool { return !onLoopback(s) }) {
			needs = append(needs, need{"remote", p.Name + " calls other hosts", Failure})
		}
	}
	return needs
}

func onLoopback(hostPort string) bool {
	host, _, _ := net.SplitHostPort(hostPort) // the configuration loaded, so it splits
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

// checkPools examines both ends of a pool, as far as this host is either.
func (e *exam) checkPools() {
	e.check = "remote"
	if e.cfg == nil {
		return
	}
	if e.cfg.Remote.Listen != "" {
		e.checkService(e.cfg.Remote)
	}
	offered, heard := map[string]bool{}, false
	for _, p := range e.pools() {
		servers, offers := e.tryPool(p)
		e.reportServers(p.Name, servers)
		for name := range offers {
			offered[name], heard = true, true
		}
	}
	for _, k := range e.cfg.Keys {
		if heard && k.Remote != "" && !offered[k.Remote] {
			e.reportFault(Failure, control.FaultNotListed, "key "+k.Name,
				fmt.Sprintf("no server offers this host a key called %q: either none has it, or its allow.clients leaves this host out", k.Remote))
		}
	}
}

// tryPool calls each server with the files as they are now. If only the daemon may read them, it has the daemon's word.
func (e *exam) tryPool(p config.Provider) ([]control.Server, map[string]*remote.Offer) {
	var daemons []control.Server
	if e.status != nil {
		if i := slices.IndexFunc(e.status.Providers, func(s control.ProviderStatus) bool { return s.Name == p.Name }); i >= 0 {
			daemons = e.status.Providers[i].Servers
		}
	}
	settings := remote.Settings{Name: p.Name, Servers: p.Servers, ServerName: p.ServerName, Files: p.Files()}
	if !e.checkIdentity(p.Name, settings.Files, x509.ExtKeyUsageClientAuth) {
		return daemons, nil
	}
	pool := remote.Open(settings, hclog.NewNullLogger(), func() {})
	defer pool.Close()
	servers := pool.Servers()
	for _, theirs := range daemons {
		i := slices.IndexFunc(servers, func(s control.Server) bool { return s.Address == theirs.Address || s.Name == theirs.Address })
		switch {
		case i < 0 || servers[i].Fault != "" || theirs.Fault == "":
		case theirs.Fault == control.FaultRoute || theirs.Fault == control.FaultLookup:
			e.report(Warning, "under systemd, install the drop-in remote.conf, and have the servers and name servers in its IPAddressAllow; if the server has only just come back, run doctor again",
				"%s: server %s: route: you can reach it, and the daemon cannot: %s", p.Name, theirs.Address, theirs.Reason)
		default:
			servers[i] = theirs
		}
	}
	e.checkSpares(p.Name, pool, servers)
	return servers, pool.Offers()
}

// checkSpares finds the keys that one of several working servers has alone, which shows only when that server goes.
func (e *exam) checkSpares(name string, pool *remote.Pool, servers []control.Server) {
	if len(servers) < 2 || slices.ContainsFunc(servers, func(s control.Server) bool { return s.State != control.Up }) {
		return // one that is away may have them
	}
	alone := map[string][]string{}
	for key, offer := range pool.Offers() {
		if held := pool.Holdings(key, offer.Public); len(held) == 1 {
			alone[held[0].Server] = append(alone[held[0].Server], key)
		}
	}
	for _, s := range servers {
		if keys := alone[s.Address]; keys != nil {
			e.report(Warning, "import the same keys on another server, and list this host for them there",
				"%s: server %s is the only one with %d of this host's keys, such as %q, so their work stops when it does", name, s.Address, len(keys), slices.Min(keys))
		}
	}
}

func (e *exam) reportServers(pool string, servers []control.Server) {
	works := func(s control.Server) bool { return s.State == control.Up && s.Keys > 0 }
	for _, s := range servers {
		about := pool + ": server " + s.Address
		if s.Name != s.Address {
			about += " of " + s.Name
		}
		// A pool is meant to outlive a server's absence. Anything else is a mistake, which will not pass.
		absent := s.Fault == control.FaultRoute || s.Fault == control.FaultNotServing
		switch {
		case s.Fault == "":
			e.report(OK, "", "%s accepts this host, and lists it for %d of its keys", about, s.Keys)
		case works(s) || absent && slices.ContainsFunc(servers, works):
			e.reportFault(Warning, s.Fault, about, s.Reason)
		default:
			e.reportFault(Failure, s.Fault, about, s.Reason)
		}
	}
}

func (e *exam) checkService(r config.Remote) {
	e.checkIdentity("service", r.Files(), x509.ExtKeyUsageServerAuth)
	if onLoopback(r.Listen) {
		e.report(Note, "to serve other hosts, listen on this host's address, or on every one as in \":9612\"", "service: only this host can reach %s", r.Listen)
	}
	switch {
	case e.status == nil:
	case e.status.Remote == nil:
		e.report(Failure, "run `systemctl reload p11accel`, and see the daemon's log", "service: the daemon is not listening on %s", r.Listen)
	default:
		e.report(OK, "", "service: the daemon listens on %s; clients' connections: %d", e.status.Remote.Listen, e.status.Remote.Connections)
	}
}

// checkIdentity looks at this host's own files, and reports whether they are worth a handshake.
func (e *exam) checkIdentity(about string, files mtls.Files, usage x509.ExtKeyUsage) bool {
	own, err := mtls.Load(files)
	if err == nil {
		err = own.Valid(time.Now())
	}
	if err != nil {
		e.reportFault(Failure, mtls.FaultOf(err), about, err.Error())
		return false
	}
	leaf, names := own.Leaf(), mtls.Names(own.Leaf())
	role := "client"
	if usage == x509.ExtKeyUsageServerAuth {
		role = "server"
		for _, address := range leaf.IPAddresses {
			names = append(names, address.String())
		}
	}
	issueFix := fmt.Sprintf("issue another, as with `p11accel ca FOLDER --%s NAME`", role)
	switch {
	case len(leaf.ExtKeyUsage) > 0 && !slices.Contains(leaf.ExtKeyUsage, usage) && !slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny):
		e.report(Failure, issueFix, "%s: CA: %s was not issued for a TLS %s", about, files.Certificate, role)
		return false
	case len(names) == 0:
		e.report(Failure, issueFix, "%s: name: %s has no DNS or URI name, and its common name does not count", about, files.Certificate)
		return false
	case endsSoon(leaf):
		e.report(Warning, renewFix, "%s: expiry: %s expires at %s", about, files.Certificate, stamp(leaf.NotAfter))
	default:
		e.report(OK, "", "%s: this host is the %s %s until %s", about, role, strings.Join(names, ", "), stamp(leaf.NotAfter))
	}
	e.checkAuthority(about, files.CA)
	return true
}

// checkAuthority judges a file of CAs by the one that lasts longest, since an old one may stay beside its successor.
func (e *exam) checkAuthority(about, path string) {
	const fix = "make a new CA, and replace this one as fleet.md describes"
	text, _ := regular.ReadFile(path, 1<<20) // it has just been loaded
	var last *x509.Certificate
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if c, err := x509.ParseCertificate(block.Bytes); err == nil && (last == nil || c.NotAfter.After(last.NotAfter)) {
			last = c
		}
	}
	switch {
	case last == nil:
	case time.Now().After(last.NotAfter):
		e.report(Failure, fix, "%s: expiry: the CA in %s expired at %s", about, path, stamp(last.NotAfter))
	case endsSoon(last):
		e.report(Warning, fix, "%s: expiry: the CA in %s expires at %s", about, path, stamp(last.NotAfter))
	}
}

// endsSoon allows for short-lived certificates, which their issuers renew with a third or more of their life left.
func endsSoon(c *x509.Certificate) bool {
	return time.Until(c.NotAfter) < min(longestNotice, c.NotAfter.Sub(c.NotBefore)/5)
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
