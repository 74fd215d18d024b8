package config

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
)

// The rules for the service to other hosts, for a provider of type remote, and for the keys that it holds.

// EveryKey is the [Key.Remote] that stands for all that the key's pools offer.
const EveryKey = "*"

// Remote says where, and as whom, the daemon serves other hosts.
type Remote struct {
	Listen      string `mapstructure:"listen"` // HOST:PORT; empty means nowhere
	Certificate string `mapstructure:"certificate"`
	Key         string `mapstructure:"key"`
	ClientCA    string `mapstructure:"client_ca"`
}

// Files returns the server's identity.
func (r Remote) Files() mtls.Files {
	return mtls.Files{Certificate: r.Certificate, Key: r.Key, CA: r.ClientCA}
}

// Files returns the identity of a provider of type remote.
func (p Provider) Files() mtls.Files {
	return mtls.Files{Certificate: p.Certificate, Key: p.Key, CA: p.CA}
}

func (v validator) service(c *Config) {
	r, s := &c.Remote, setting("remote")
	v.address(s.field("listen"), r.Listen, 9612)
	if r.Listen != "" {
		v.require(s.field("certificate"), r.Certificate, "name this server's certificate, which `p11accel ca` can make")
		v.require(s.field("key"), r.Key, "name the private key of this server's certificate")
		v.require(s.field("client_ca"), r.ClientCA, "name the certificate of the CA that issues the clients' certificates")
	} else if *r != (Remote{}) && !v.faulty[s.field("listen")] {
		v.warnf(s, "nothing is served to other hosts until listen is set, as to \":9612\"")
	}
	v.path(s.field("certificate"), &r.Certificate)
	v.path(s.field("key"), &r.Key)
	v.path(s.field("client_ca"), &r.ClientCA)
}

func (v validator) pool(p *Provider, s setting) {
	if len(p.Servers) == 0 && !v.faultyBelow(s.field("servers")) {
		v.errorf(s.field("servers"), "missing: list the servers, as in [\"signer.example.net:9612\"]")
	}
	seen := map[string]setting{}
	for i, server := range p.Servers {
		at := s.field("servers").index(i)
		host, port, err := net.SplitHostPort(server)
		if n, _ := strconv.ParseUint(port, 10, 32); err != nil || n == 0 || n > 65535 || host == "" || plain.Text(host) != host || strings.ContainsAny(host, "/ ") {
			v.errorf(at, "%.70q is not HOST:PORT: write it as signer.example.net:9612, 192.0.2.7:9612 or [2001:db8::7]:9612", server)
		}
		v.unique(at, server, seen)
	}
	v.require(s.field("certificate"), p.Certificate, "name this host's certificate, which `p11accel ca` can make")
	v.require(s.field("key"), p.Key, "name the private key of this host's certificate")
	v.require(s.field("ca"), p.CA, "name the certificate of the CA that issues the servers' certificates")
	v.path(s.field("certificate"), &p.Certificate)
	v.path(s.field("key"), &p.Key)
	v.path(s.field("ca"), &p.CA)
	v.onlyFor(s, "a provider of type pkcs11 or openssl", "pin_file", "user", "env", "sessions", "workers", "hang_timeout")
	v.onlyFor(s, "a provider on the device's own host", "profile", "counters")
}

// namePooled fills in what a key that a pool holds may leave out, and reports whether it stands for all of them.
func (v validator) namePooled(k *Key, s setting) (every bool) {
	if k.Remote != EveryKey {
		k.Name = cmp.Or(k.Name, k.Remote)
		return false
	}
	if k.Name == EveryKey {
		k.Name = ""
	}
	if k.Name != "" {
		v.errorf(s.field("name"), "the keys of remote: \"*\" keep their own names: remove this one, or name one key in remote")
	}
	v.onlyFor(s, "a single key", "certificate")
	k.Uses = cmp.Or(k.Uses, op.AllUses) // as far as the servers allow
	return true
}

func (v validator) pooledKey(c *Config, k *Key, s setting) {
	v.onlyFor(s, "a key in a file", "passphrase_file", "type")
	switch at := s.field("remote"); {
	case k.URI != "" || k.File != "" || k.Load != "":
		v.errorf(at, "the key also has a uri, a load or a file: keep one")
	case len(k.Remote) > maxKeyName || plain.Text(k.Remote) != k.Remote || strings.TrimSpace(k.Remote) != k.Remote:
		v.errorf(at, "%.70q cannot be a key's name: give the name that it has on the servers, or \"*\" for all", k.Remote)
	case c.Pools(*k) == nil && !v.faultyBelow(s.field("providers")):
		v.errorf(at, "none of the key's providers has type remote: add one")
	case k.Allow != nil && len(k.Allow.Clients) > 0:
		v.errorf(s.field("allow").field("clients"), "a daemon does not pass on other hosts' work: list these clients on the servers that hold the key")
	}
}

// Pools names the key's providers that have type remote.
func (c *Config) Pools(k Key) (names []string) {
	for _, p := range c.Providers {
		if p.Type == TypeRemote && (len(k.Providers) == 0 || slices.Contains(k.Providers, p.Name)) {
			names = append(names, p.Name)
		}
	}
	return names
}

// setWildcardsApart leaves in Keys only those that have a name.
func (c *Config) setWildcardsApart() {
	c.Keys = slices.DeleteFunc(c.Keys, func(k Key) bool {
		if k.Remote == EveryKey {
			c.Wildcards = append(c.Wildcards, k)
		}
		return k.Remote == EveryKey
	})
}

// identity checks the three files of one end, whose CA is in the setting of that name.
func (k checker) identity(s setting, files mtls.Files, ca string) {
	certificate, key := k.readable(s.field("certificate"), files.Certificate), k.readable(s.field("key"), files.Key)
	if !k.readable(s.field(ca), files.CA) || !certificate || !key {
		return
	}
	k.faults(s, exposure("key", files.Key, k.daemon))
	own, err := mtls.Load(files)
	if err == nil {
		err = own.Valid(time.Now())
	}
	if err != nil {
		k.errorf(s.field("certificate"), "%v", err)
	}
}
