package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/kstat"
)

// The rules for the entries of providers and keys.

var (
	// A provider's name is part of kstat selectors, where : * ? [ and / are special.
	providerName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.-]{0,63}$`)
	envSetting   = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*=`)
)

const (
	maxKeyName = 255
	maxWorkers = 64
)

// ownSettings are those that only one type of provider has.
var ownSettings = []struct {
	kind  string
	names []string
}{{TypeCPU, []string{"kernel"}}, {TypePKCS11, []string{"module", "token", "init_string"}}, {TypeOpenSSL, []string{"engine", "provider", "options"}},
	{TypeRemote, []string{"servers", "server_name", "certificate", "key", "ca"}}}

func (v validator) providers(c *Config) {
	if len(c.Providers) == 0 {
		v.errorf("providers", "the list is empty: add a provider, or remove the setting to have just cpu")
	}
	seen := map[string]setting{}
	for i := 0; i < len(c.Providers) && !v.stopped; i++ {
		p, s := &c.Providers[i], setting("providers").index(i)
		v.require(s.field("name"), p.Name, "give the provider a name, such as card0")
		if !providerName.MatchString(p.Name) {
			v.errorf(s.field("name"), "%.70q cannot be a provider's name: use up to 64 letters, digits, dots, hyphens and underscores", p.Name)
		}
		if p.Name == "fallback" {
			v.errorf(s.field("name"), "kstat keeps the name fallback for work that the libraries did themselves: choose another")
		}
		v.unique(s.field("name"), p.Name, seen)
		v.require(s.field("type"), p.Type, "write pkcs11, openssl, remote or cpu")
		v.oneOf(s.field("type"), &p.Type, TypePKCS11, TypeOpenSSL, TypeRemote, TypeCPU)
		switch p.Type {
		case TypeCPU:
			p.Kernel = cmp.Or(p.Kernel, "auto")
			v.oneOf(s.field("kernel"), &p.Kernel, "auto", "ifma", "scalar")
			v.onlyFor(s, "a provider of type pkcs11 or openssl", "pin_file", "user", "env", "sessions", "workers", "hang_timeout")
		case TypePKCS11:
			v.token(p, s)
		case TypeOpenSSL:
			v.openSSL(p, s)
		case TypeRemote:
			v.pool(p, s)
		}
		for _, own := range ownSettings {
			if own.kind != p.Type && !v.faulty[s.field("type")] {
				v.onlyFor(s, "a provider of type "+own.kind, own.names...)
			}
		}
		v.counters(p, s)
	}
}

// onlyFor reports settings that would otherwise be ignored.
func (v validator) onlyFor(s setting, what string, names ...string) {
	for _, name := range names {
		if v.has(s.field(name)) {
			v.errorf(s.field(name), "only %s has this setting: remove it", what)
		}
	}
}

func (v validator) token(p *Provider, s setting) {
	v.require(s.field("module"), p.Module, "give the path of the PKCS#11 library")
	v.path(s.field("module"), &p.Module)
	v.require(s.field("token"), p.Token, "give the token's label, or its pkcs11: URI")
	if _, err := uri.ParseToken(p.Token); err != nil {
		v.errorf(s.field("token"), "%v", err)
	}
	v.worker(p, s)
}

// worker checks what all providers that run in one have in common.
func (v validator) worker(p *Provider, s setting) {
	v.path(s.field("pin_file"), &p.PINFile)
	if p.HangTimeout != 0 {
		v.duration(s.field("hang_timeout"), p.HangTimeout)
	}
	v.workers(p, s)
	for i, e := range p.Env {
		if !envSetting.MatchString(e) {
			v.errorf(s.field("env").index(i), "expected NAME=value, where NAME has only letters, digits and underscores")
		}
	}
}

func (v validator) workers(p *Provider, s setting) {
	switch at := s.field("workers"); {
	case !v.has(at):
	case p.Workers < 1 || p.Workers > maxWorkers:
		v.errorf(at, "%d is out of range: give from 1 to %d processes, one for each unit of the device", p.Workers, maxWorkers)
	case p.Sessions > 0 && p.Sessions < p.Workers:
		v.errorf(at, "%d workers cannot share %d sessions, since each needs one: lower workers, or raise sessions", p.Workers, p.Sessions)
	}
}

func (v validator) counters(p *Provider, s setting) {
	for i := range p.Profiles {
		v.oneOf(s.field("profile").index(i), &p.Profiles[i], kstat.Profiles()...)
	}
	for i := range p.Counters {
		spec, entry := &p.Counters[i], s.field("counters").index(i)
		if spec.Profile != "" {
			v.oneOf(entry.field("profile"), &spec.Profile, kstat.Profiles()...)
		}
	}
	at := s.field("counters")
	if !v.has(at) {
		at = s.field("profile")
	}
	if resolved, err := kstat.Resolve(p.Profiles, p.Counters, v.dir); err == nil {
		p.Counters = resolved
	} else if !v.faultyBelow(s.field("profile")) && !v.faultyBelow(s.field("counters")) {
		v.errorf(at, "%s", strings.TrimPrefix(err.Error(), "counters: "))
	}
}

func (v validator) faultyBelow(s setting) bool {
	for faulty := range v.faulty {
		if strings.HasPrefix(string(faulty), string(s)) {
			return true
		}
	}
	return false
}

func (v validator) keys(c *Config) {
	seen := make(map[string]setting, len(c.Keys))
	all := c.providersThat(func(Provider) bool { return true })
	tokens := c.providersThat(func(p Provider) bool { return p.Type == TypePKCS11 })
	open := c.openToAll()
	for i := 0; i < len(c.Keys) && !v.stopped; i++ {
		k, s := &c.Keys[i], setting("keys").index(i)
		if !v.namePooled(k, s) {
			v.require(s.field("name"), k.Name, "give the key a name, such as www")
		}
		if len(k.Name) > maxKeyName || plain.Text(k.Name) != k.Name || strings.TrimSpace(k.Name) != k.Name {
			v.errorf(s.field("name"), "%.70q cannot be a key's name: use up to %d bytes of printable text, with no space at either end", k.Name, maxKeyName)
		}
		v.unique(s.field("name"), k.Name, seen)
		k.Uses = cmp.Or(k.Uses, op.DefaultUses)
		v.keyProviders(c, all, k, s)
		switch {
		case k.Remote != "":
			v.pooledKey(c, k, s)
		case k.Load != "":
			v.heldKey(c, k, s)
		default:
			v.keySource(tokens, k, s)
		}
		v.path(s.field("certificate"), &k.Certificate)
		if k.Allow == nil && open {
			v.warnf(s, "every user of this host may use key %q: give it an allow, or narrow the socket's mode", cmp.Or(k.Name, k.Remote))
		}
	}
}

func (v validator) keyProviders(c *Config, all providerSet, k *Key, s setting) {
	s = s.field("providers")
	if len(k.Providers) == 0 && v.has(s) {
		v.errorf(s, "the list is empty: name a provider, or remove the setting to use them all")
	}
	seen := map[string]setting{}
	for i, name := range k.Providers {
		if !all[name] && !v.stopped {
			var names []string
			for _, p := range c.Providers {
				names = append(names, p.Name)
			}
			v.errorf(s.index(i), "no provider is named %.70q: %s", name, choose(name, names))
		}
		v.unique(s.index(i), name, seen)
	}
}

func (v validator) keySource(tokens providerSet, k *Key, s setting) {
	switch {
	case k.URI != "" && k.File != "":
		v.errorf(s.field("file"), "the key has both uri and file: keep one")
		k.File = ""
	case k.File != "":
		v.path(s.field("file"), &k.File)
		v.path(s.field("passphrase_file"), &k.PassphraseFile)
		if _, err := keyfile.SecretType(k.Type); err != nil {
			v.errorf(s.field("type"), "%v", err)
		}
		k.Type = strings.ToLower(k.Type)
	case k.URI != "":
		v.onlyFor(s, "a key in a file", "passphrase_file", "type")
		if u, err := uri.Parse(k.URI); err != nil {
			v.errorf(s.field("uri"), "%v", err)
		} else if !u.NamesObject() {
			v.errorf(s.field("uri"), "it names no key: add object=LABEL or id=BYTES")
		}
		if !tokens.serves(*k) && !v.faultyBelow(s.field("providers")) {
			v.errorf(s.field("uri"), "the key is in a token, but none of its providers is one: add a provider of type pkcs11, or for one of type openssl write load in place of uri")
		}
	case !v.faulty[s.field("uri")] && !v.faulty[s.field("file")] && !v.faulty[s.field("load")] && !v.faulty[s.field("remote")]:
		v.errorf(s.field("file"), "missing: give the key's file, or its uri in a token, or its load in an OpenSSL module")
	}
}

// A providerSet holds names, so that checking a key does not mean searching the providers.
type providerSet map[string]bool

func (c *Config) providersThat(match func(Provider) bool) providerSet {
	set := providerSet{}
	for _, p := range c.Providers {
		if match(p) {
			set[p.Name] = true
		}
	}
	return set
}

// serves reports whether one of the set may use the key.
func (set providerSet) serves(k Key) bool {
	return len(k.Providers) == 0 && len(set) > 0 || slices.ContainsFunc(k.Providers, func(name string) bool { return set[name] })
}

func (c *Config) providersOf(k Key) []Provider {
	return slices.DeleteFunc(slices.Clone(c.Providers), func(p Provider) bool {
		return len(k.Providers) > 0 && !slices.Contains(k.Providers, p.Name)
	})
}

// openToAll reports whether anyone may connect, which takes write permission.
func (c *Config) openToAll() bool {
	return c.SocketMode&0o002 != 0 || slices.ContainsFunc(c.Listeners, func(l Listener) bool { return l.Mode&0o002 != 0 })
}
