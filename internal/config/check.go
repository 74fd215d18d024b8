package config

import (
	"debug/elf"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/internal/service"
)

// Check returns every problem that [Load] would, and also those of the files,
// users and groups that the configuration names. Root's check judges files by the
// daemon's rights, if it can tell who that is, and anyone else's by their own. It
// loads no module and runs no command, so it cannot spend a PIN attempt.
func Check(path string) Problems { return CheckFor(path, nil) }

// CheckFor is [Check] for a daemon that the caller knows.
func CheckFor(path string, daemon *service.Daemon) Problems {
	c, r := load(path)
	if daemon == nil && os.Geteuid() == 0 {
		stateDir := c.StateDir
		if !r.has("state_dir") && filepath.Dir(path) != filepath.Dir(DefaultFile) {
			stateDir = "" // the usual one says nothing of a file that is kept elsewhere
		}
		daemon = service.Find(path, stateDir)
	}
	k := checker{r, daemon}
	if err := k.reaches(path, service.Public); err != nil {
		r.errorAt(0, "%v", err)
	}
	k.account("socket_group", account{"group", c.SocketGroup})
	for i, l := range c.Listeners {
		if s := setting("listeners").index(i).field("group"); r.has(s) {
			k.account(s, account{"group", l.Group})
		}
	}
	if info, err := os.Stat(c.StateDir); err == nil && !info.IsDir() && r.has("state_dir") {
		r.errorf("state_dir", "%s is not a folder: name one, or move that file away", c.StateDir)
	} else if err == nil && daemon != nil && r.has("state_dir") {
		if err := daemon.Owns(c.StateDir); err != nil {
			r.errorf("state_dir", "%v", err)
		}
	}
	if c.Remote.Listen != "" {
		k.identity("remote", c.Remote.Files(), "client_ca")
	}
	for i, p := range c.Providers {
		if s := setting("providers").index(i); p.Type == TypeRemote {
			k.identity(s, p.Files(), "ca")
		} else if p.Type != TypeCPU {
			if p.Type == TypeOpenSSL {
				k.worker(p).openSSL(s, p)
			} else if library := k.worker(p).library(s.field("module"), p.Module, "a PKCS#11 module", "C_GetFunctionList"); library != nil {
				library.Close()
			}
			k.pin(s, p.PINFile)
			k.account(s.field("user"), account{"user", p.User})
		} else if p.Kernel == cpu.KernelIFMA && !cpu.HasIFMA() {
			k.warnf(s.field("kernel"), "this CPU has no AVX-512 IFMA, so on this host the provider would be down: use `kernel: auto`")
		}
	}
	loader := Loader{Config: c, Accounts: new(Accounts), Daemon: daemon}
	for i, key := range c.Keys {
		if r.stopped {
			break
		}
		def, faults := loader.Define(key)
		def.Wipe()
		s := setting("keys").index(i)
		k.faults(s, faults)
		k.reach(s.field("file"), key.File)
		k.reach(s.field("passphrase_file"), key.PassphraseFile)
		k.reach(s.field("certificate"), key.Certificate)
	}
	return r.sorted()
}

type checker struct {
	*report
	daemon *service.Daemon // nil if files are judged by the caller's rights alone
}

// worker judges files as the process that loads a provider's module would.
func (k checker) worker(p Provider) checker {
	if k.daemon != nil && p.User != "" {
		k.daemon, _ = k.daemon.Worker(p.User) // a missing user is reported apart
	}
	return k
}

func (k checker) reaches(path string, secrecy service.Secrecy) error {
	if k.daemon == nil || path == "" || strings.HasPrefix(path, unitCredentials+"/") {
		return nil
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		return k.daemon.Reads(path, secrecy)
	}
	return nil
}

// reach reports a file that the daemon could not read.
func (k checker) reach(s setting, path string) {
	secret := slices.Contains([]string{".file", ".passphrase_file", ".pin_file", ".key"}, filepath.Ext(string(s)))
	if err := k.reaches(path, service.Secrecy(secret)); err != nil {
		k.errorf(s, "%v", err)
	}
}

func (k checker) faults(within setting, faults []Fault) {
	for _, f := range faults {
		if s := within.field(string(f.setting)); f.Severity == Warning {
			k.warnf(s, "%v", f.Err)
		} else {
			k.fail(s, f.Err)
		}
	}
}

// fail reports an error, allowing for files that the daemon could open though this user cannot.
func (k checker) fail(s setting, err error) {
	switch file, ok := errors.AsType[*fs.PathError](err); {
	case !ok:
		k.errorf(s, "%v", err)
	case strings.HasPrefix(file.Path, unitCredentials+"/") && os.Getenv("CREDENTIALS_DIRECTORY") == "":
		k.warnf(s, "%s was not checked: systemd provides it to the running unit, from a LoadCredential line", file.Path)
	case errors.Is(err, os.ErrPermission):
		k.errorf(s, "%s: %v: run `sudo p11accel config check --config %s`, which judges it by the daemon's rights", file.Path, file.Err, plain.Shell(k.file))
	default:
		k.errorf(s, "%s: %v: correct the path, or put the file there", file.Path, file.Err)
	}
}

// readable reports whether a setting names a file that can be looked into.
func (k checker) readable(s setting, path string) bool {
	if path == "" || k.faulty[s] {
		return false
	}
	err := openable(path)
	if err != nil {
		k.fail(s, err)
	}
	k.reach(s, path)
	return err == nil
}

// library checks a module that should have this entry point. The caller closes it, if it could be opened.
func (k checker) library(s setting, path, kind, entry string) *elf.File {
	if !k.readable(s, path) {
		return nil
	}
	library, err := elf.Open(path)
	if err != nil {
		k.errorf(s, "%s is not a shared library: name the vendor's .so file", path)
		return nil
	}
	if self, err := elf.Open("/proc/self/exe"); err == nil {
		defer self.Close()
		if library.Machine != self.Machine || library.Class != self.Class {
			k.errorf(s, "%s is built for %s (%s), and p11accel for %s: install the matching build", path, library.Machine, library.Class, self.Machine)
		}
	}
	// A thin wrapper may leave the entry point to a library that it needs.
	symbols, err := library.DynamicSymbols()
	if err == nil && !slices.ContainsFunc(symbols, func(sym elf.Symbol) bool { return sym.Name == entry }) {
		k.warnf(s, "%s has no %s of its own, and is probably not %s: name the library that the vendor's manual gives", path, entry, kind)
	}
	return library
}

func (k checker) pin(entry setting, path string) {
	s := entry.field("pin_file")
	if !k.readable(s, path) {
		return
	}
	k.faults(entry, exposure("pin_file", path, k.daemon))
	data, err := read(path)
	defer clear(data)
	if err != nil {
		k.errorf(s, "%s: %v", path, cause(err))
		return
	}
	pin, err := keyfile.ParsePIN(data)
	defer clear(pin)
	if err != nil {
		k.errorf(s, "%s %v", path, err)
	} else if doubt := keyfile.DoubtPIN(pin); doubt != "" {
		k.warnf(s, "the PIN in %s has %s, and would be tried like that: unless that is meant, leave only the PIN in the file", path, doubt)
	}
}

func (k checker) account(s setting, a account) {
	if _, err := a.lookUp(); err != nil && a.name != "" {
		k.errorf(s, "%v", err)
	}
}
