package config

import (
	"bytes"
	"debug/elf"
	"errors"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/uri"
)

// Check returns every problem that [Load] would, and also those of the files,
// users and groups that the configuration names, as the caller sees them. It
// loads no module and runs no command, so it cannot spend a PIN attempt.
func Check(path string) Problems {
	c, r := load(path)
	k := checker{r}
	k.group("socket_group", c.SocketGroup)
	for i, l := range c.Listeners {
		if s := setting("listeners").index(i).field("group"); r.has(s) {
			k.group(s, l.Group)
		}
	}
	if info, err := os.Stat(c.StateDir); err == nil && !info.IsDir() && r.has("state_dir") {
		r.errorf("state_dir", "%s is not a folder", c.StateDir)
	}
	for i, p := range c.Providers {
		if s := setting("providers").index(i); p.Type != TypeCPU {
			k.module(s.field("module"), p.Module)
			k.pin(s.field("pin_file"), p.PINFile)
			k.user(s.field("user"), p.User)
		}
	}
	for i, key := range c.Keys {
		k.key(c, key, setting("keys").index(i))
	}
	return r.sorted()
}

type checker struct{ *report }

// readable reports whether a setting names a file that can be looked into.
func (k checker) readable(s setting, path string) bool {
	if path == "" || k.faulty[s] {
		return false
	}
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("not a regular file")
	}
	if err == nil {
		var f *os.File
		if f, err = os.Open(path); err == nil {
			return f.Close() == nil
		}
	}
	switch {
	case strings.HasPrefix(path, unitCredentials+"/") && os.Getenv("CREDENTIALS_DIRECTORY") == "":
		k.warnf(s, "%s was not checked: systemd provides it to the running unit, from a LoadCredential line", path)
	case errors.Is(err, os.ErrPermission):
		k.errorf(s, "%s: %v: check as root or as the daemon's user, who must be able to read it", path, cause(err))
	default:
		k.errorf(s, "%s: %v", path, cause(err))
	}
	return false
}

// secret is readable, and warns of a file that is readable by too many.
func (k checker) secret(s setting, path string) bool {
	ok := k.readable(s, path)
	if ok {
		k.private(s, path)
	}
	return ok
}

func (k checker) private(s setting, path string) {
	if keyfile.Exposed(path) {
		k.warnf(s, "every user of this host can read %s: remove that right with chmod o-r", path)
	}
}

func (k checker) module(s setting, path string) {
	if !k.readable(s, path) {
		return
	}
	library, err := elf.Open(path)
	if err != nil {
		k.errorf(s, "%s is not a shared library: name the vendor's PKCS#11 .so file", path)
		return
	}
	defer library.Close()
	if self, err := elf.Open("/proc/self/exe"); err == nil {
		defer self.Close()
		if library.Machine != self.Machine || library.Class != self.Class {
			k.errorf(s, "%s is built for %s (%s), and p11accel for %s: install the matching build", path, library.Machine, library.Class, self.Machine)
		}
	}
	// A thin wrapper may leave the entry point to a library that it needs.
	symbols, err := library.DynamicSymbols()
	if err == nil && !slices.ContainsFunc(symbols, func(sym elf.Symbol) bool { return sym.Name == "C_GetFunctionList" }) {
		k.warnf(s, "%s has no C_GetFunctionList of its own, and is probably not a PKCS#11 module", path)
	}
}

func (k checker) pin(s setting, path string) {
	if !k.secret(s, path) {
		return
	}
	pin, err := read(path)
	defer clear(pin)
	if err != nil {
		k.errorf(s, "%s: %v", path, cause(err))
	} else if len(bytes.TrimRight(pin, "\r\n")) == 0 {
		k.errorf(s, "%s is empty: write the PIN in it, or remove the setting if the token needs none", path)
	}
}

func (k checker) key(c *Config, key Key, s setting) {
	if key.Allow != nil {
		for i, name := range key.Allow.Users {
			k.user(s.field("allow").field("users").index(i), name)
		}
		for i, name := range key.Allow.Groups {
			k.group(s.field("allow").field("groups").index(i), name)
		}
	}
	if wanted, err := uri.Parse(key.URI); err == nil && !slices.ContainsFunc(c.providersOf(key), func(p Provider) bool {
		token, err := uri.ParseToken(p.Token)
		return p.Type != TypeCPU && (err != nil || wanted.MayBeOn(token))
	}) {
		k.errorf(s.field("uri"), "%s names a token that none of the key's providers has: correct it, or leave the token out", wanted)
	}
	material, known := k.keyFile(key, s)
	defer material.Wipe()
	if known {
		checked, err := engine.CheckKey(material, c.Legacy)
		if checked.Wipe(); err != nil {
			k.errorf(s.field("file"), "%s: %v", key.File, err)
		}
	}
	if s := s.field("certificate"); k.readable(s, key.Certificate) {
		if der, err := keyfile.ReadCertificate(key.Certificate); err != nil {
			k.errorf(s, "%v", err)
		} else if known && !keyfile.Certifies(der, material) {
			k.errorf(s, "%s is for another key than %s", key.Certificate, key.File)
		}
	}
}

func (k checker) keyFile(key Key, s setting) (material op.Key, known bool) {
	secretType, err := keyfile.SecretType(key.Type)
	hasFile := k.readable(s.field("file"), key.File)
	hasPassphrase := key.PassphraseFile == "" || k.secret(s.field("passphrase_file"), key.PassphraseFile)
	if err != nil || !hasFile || !hasPassphrase {
		return op.Key{}, false
	}
	if material, err = keyfile.Read(key.File, keyfile.Options{PassphraseFile: key.PassphraseFile, Type: secretType}); err != nil {
		k.errorf(s.field("file"), "%v", err)
		return op.Key{}, false
	}
	k.private(s.field("file"), key.File)
	return material, true
}

func (k checker) user(s setting, name string) {
	if _, err := user.Lookup(name); err != nil && isName(name) {
		k.errorf(s, "this host has no user %.70q: give a name that `getent passwd` shows, or a number", name)
	}
}

func (k checker) group(s setting, name string) {
	if _, err := user.LookupGroup(name); err != nil && isName(name) {
		k.errorf(s, "this host has no group %.70q: give a name that `getent group` shows, or a number", name)
	}
}

// isName is false for a number, which needs no account: containers have their own.
func isName(name string) bool {
	_, err := strconv.ParseUint(name, 10, 32)
	return err != nil && name != ""
}
