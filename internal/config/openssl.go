package config

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/p11accel/p11accel/hsm/ossl"
)

// The rules for a provider of type openssl, and for the keys that it holds.

var (
	moduleID   = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)
	optionName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*=`)
	// A module would try such a PIN again at every start, and with every key that it looks for.
	pinOption = regexp.MustCompile(`(?i)^(.*[-_])?pin=`)
	pinInName = regexp.MustCompile(`(?i)pin-(value|source)=`)
	// These tell OpenSSL how to load a provider, and never reach it.
	loaderOption = regexp.MustCompile(`^(module|identity|activate|soft_load)=`)
)

// OpenSSL returns the module of a provider of that type.
func (p Provider) OpenSSL() ossl.Module {
	return ossl.Module{Engine: p.Engine, Provider: p.Provider, Options: p.Options}
}

func (p Provider) moduleSetting() string {
	if p.Engine != "" {
		return "engine"
	}
	return "provider"
}

func (v validator) openSSL(p *Provider, s setting) {
	name, at := &p.Engine, s.field(p.moduleSetting())
	if p.Engine == "" {
		name = &p.Provider
	}
	switch {
	case p.Engine != "" && p.Provider != "":
		v.errorf(s.field("provider"), "engine is set too, and an entry loads one module: keep one")
	case *name == "" && !v.faulty[s.field("engine")]:
		v.errorf(at, "missing: give the id or path of an OpenSSL ENGINE as engine, or of an OpenSSL provider as provider")
	case strings.TrimSuffix(filepath.Base(*name), ".so") == "p11accel":
		v.errorf(at, "that is p11accel's own, which would send the work back to this daemon: name the device's")
	case strings.ContainsFunc(*name, unicode.IsControl):
		v.errorf(at, "it holds a control character: remove it")
	case strings.Contains(*name, "/") || strings.HasSuffix(*name, ".so"):
		v.path(at, name)
	case !moduleID.MatchString(*name) && *name != "":
		v.errorf(at, "%.70q is neither an id, such as qatengine, nor the path of a library", *name)
	}
	for i, option := range p.Options {
		label, _, _ := strings.Cut(option, "=")
		if at = s.field("options").field(label); !v.has(at) {
			at = s.field("options").index(i)
		}
		switch {
		case !optionName.MatchString(option):
			v.errorf(at, "expected NAME: VALUE, where NAME has only letters, digits, dots, hyphens and underscores")
		case strings.ContainsFunc(option, unicode.IsControl):
			v.errorf(at, "the value holds a control character: remove it")
		case pinOption.MatchString(option):
			v.errorf(at, "a wrong PIN here would be tried until it locked: put it in a file, and name that in pin_file")
		case p.Provider != "" && loaderOption.MatchString(option):
			v.errorf(at, "p11accel sets this itself: remove it, and name the library in provider")
		}
	}
	v.worker(p, s)
}

// heldKey checks a key's load setting, and tells the providers that may hold it.
func (v validator) heldKey(c *Config, k *Key, s setting) {
	v.onlyFor(s, "a key in a file", "passphrase_file", "type")
	switch at := s.field("load"); {
	case k.URI != "" || k.File != "":
		v.errorf(at, "the key also has a uri or a file: keep one")
	case pinInName.MatchString(k.Load):
		v.errorf(at, "put the PIN in a file, and name it in the provider's pin_file")
	case strings.ContainsFunc(k.Load, unicode.IsControl):
		v.errorf(at, "it holds a control character: remove it")
	case c.loaders(*k) == nil && !v.faultyBelow(s.field("providers")):
		v.errorf(at, "none of the key's providers has type openssl: add one, or name a key in a PKCS#11 token with uri")
	}
	for i, p := range c.Providers {
		if p.loads(*k) {
			c.Providers[i].Held = append(c.Providers[i].Held, k.Load)
		}
	}
}

func (p Provider) loads(k Key) bool {
	return p.Type == TypeOpenSSL && (len(k.Providers) == 0 || slices.Contains(k.Providers, p.Name))
}

// loaders names the providers that are asked for a key's load.
func (c *Config) loaders(k Key) (names []string) {
	for _, p := range c.Providers {
		if p.loads(k) {
			names = append(names, p.Name)
		}
	}
	return names
}

func (k checker) openSSL(s setting, p Provider) {
	if (p.Engine == "") == (p.Provider == "") { // that has been reported
		return
	}
	s = s.field(p.moduleSetting())
	env, entry := slices.Concat(os.Environ(), p.Env), "OSSL_provider_init"
	if p.Engine != "" {
		entry = "bind_engine"
	}
	if library := k.library(s, p.OpenSSL().File(env), "an OpenSSL "+p.moduleSetting(), entry); library != nil {
		library.Close()
	}
	if err := p.OpenSSL().Check(env); err != nil {
		k.errorf(s, "%v", err)
	}
}
