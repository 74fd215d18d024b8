package config

import (
	"fmt"
	"slices"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/internal/service"
)

// A Fault is something wrong with one of a key's settings.
type Fault struct {
	Err      error
	Severity Severity
	setting  setting // within the key
}

// A Severity says what a Fault costs.
type Severity int

// The severities.
const (
	Mistake Severity = iota // the key cannot be defined as it is written
	Lapse                   // an account that it allows has been deleted; it can still serve
	Warning
)

// A Loader reads keys into definitions. The daemon and `config check` both
// use it, so that they cannot disagree.
type Loader struct {
	Config   *Config
	Accounts *Accounts
	Daemon   *service.Daemon // who will read the files, if that is not this process
}

// Location returns whichever setting says where the key is.
func (k Key) Location() string { return k.locator() + k.File }

func (k Key) locator() string {
	if k.Remote != "" {
		return provider.RemotePrefix + k.Remote
	}
	return k.URI + k.Load
}

// Define reads a configured key. Whatever the faults, the caller wipes the definition or hands it on.
func (l Loader) Define(k Key) (def keyring.Definition, faults []Fault) {
	def = keyring.Definition{Name: k.Name, Locator: k.locator(), Rules: keyring.Rules{Uses: k.Uses}, Origin: keyring.Origin{Location: k.Location()}}
	if len(k.Providers) > 0 {
		def.Providers = k.Providers
	}
	def.Allow, faults = l.Allow(k.Allow)
	sound := func(s setting, err error) bool {
		if err != nil {
			faults = append(faults, Fault{Err: err, setting: s})
		}
		return err == nil
	}
	var err error
	def.Rate, err = keyring.ParseRate(k.Rate)
	sound("rate", err)
	if k.Certificate != "" && sound("certificate", openable(k.Certificate)) {
		def.Certificates, err = keyfile.ReadCertificates(k.Certificate, keyfile.Options{PassphraseFile: k.PassphraseFile})
		sound("certificate", err)
	}
	if k.Remote != "" {
		def.Holders = l.Config.Pools(k)
		return def, faults
	}
	if k.Load != "" {
		def.Holders = l.Config.loaders(k)
		return def, faults
	}
	if k.URI != "" {
		def.Holders, err = l.Holders(k.URI, def.Providers)
		sound("uri", err)
		return def, faults
	}

	secretType, err := keyfile.SecretType(k.Type)
	readable := sound("type", err)
	for _, f := range []struct {
		setting setting
		path    string
	}{{"file", k.File}, {"passphrase_file", k.PassphraseFile}} {
		if f.path != "" && !sound(f.setting, openable(f.path)) {
			readable = false
		}
	}
	if !readable || k.File == "" {
		return def, faults
	}
	file, err := keyfile.Load(k.File, keyfile.Options{PassphraseFile: k.PassphraseFile, Type: secretType})
	if !sound("file", err) {
		return def, faults
	}
	if file.Caution != nil {
		faults = append(faults, Fault{Err: file.Caution, Severity: Warning, setting: "file"})
	}
	named := def.Certificates
	def.Certificates = nil // a wrong one is no fault of the key's
	if err := l.SetParsed(&def, file.Key); err != nil {
		sound("file", fmt.Errorf("%s: %w", k.File, err))
		return def, faults
	}
	if k.Certificate == "" {
		def.Certificates = file.Certificates
		if file.Flaw != nil { // the setting asked only for a key
			faults = append(faults, Fault{Err: fmt.Errorf("%w; the key serves without one until `certificate` names its own", file.Flaw), Severity: Warning, setting: "file"})
		}
	} else if def.Certificates, err = named.For(*def.Material); err != nil {
		sound("certificate", fmt.Errorf("%s is for another key than %s: name the key's own, or leave the setting out", k.Certificate, k.File))
	}
	return def, slices.Concat(faults, exposure("file", k.File, l.Daemon), exposure("passphrase_file", k.PassphraseFile, l.Daemon))
}

// SetMaterial gives def a checked copy of material, which it wipes.
func (l Loader) SetMaterial(def *keyring.Definition, material op.Key) error {
	return l.set(def, material, provider.CheckKey)
}

// SetParsed is SetMaterial for a key from package keyfile.
func (l Loader) SetParsed(def *keyring.Definition, material op.Key) error {
	return l.set(def, material, provider.CheckParsed)
}

func (l Loader) set(def *keyring.Definition, material op.Key, check func(op.Key, bool) (op.Key, error)) error {
	defer material.Wipe()
	checked, err := check(material, l.Config.Legacy)
	if err != nil {
		return err
	}
	if def.Certificates, err = def.Certificates.For(checked); err != nil {
		checked.Wipe()
		return err
	}
	def.Material = &checked
	return nil
}

// Allow resolves an allow list, leaving out those that it cannot. A deleted
// account keeps its place, since its programs may still run or the directory
// be only away, unless its number has gone to another.
func (l Loader) Allow(allow *Allow) (_ *keyring.Allow, faults []Fault) {
	if allow == nil {
		return nil, nil
	}
	resolve := func(kind string, names []string) (ids []uint32) {
		for i, name := range names {
			found := l.Accounts.resolve(account{kind, name})
			if found.err == nil || found.vacant {
				ids = append(ids, found.id)
			}
			if found.err != nil {
				fault := Fault{Err: found.err, setting: setting("allow").field(kind + "s").index(i)}
				if found.gone {
					fault.Severity = Lapse
				}
				faults = append(faults, fault)
			}
		}
		return ids
	}
	resolved := &keyring.Allow{Users: resolve("user", allow.Users), Groups: resolve("group", allow.Groups)}
	for i, text := range allow.Clients {
		if pattern, err := keyring.ParseClientPattern(text); err == nil {
			resolved.Clients = append(resolved.Clients, pattern)
		} else {
			faults = append(faults, Fault{Err: err, setting: setting("allow").field("clients").index(i)})
		}
	}
	return resolved, faults
}

// Holders returns which of some providers, or of all if among is nil, may have
// the key that a URI names. Each has the last word, since only it knows all of its token's attributes.
func (l Loader) Holders(locator string, among []string) (holders []string, err error) {
	wanted, err := uri.Parse(locator)
	if err != nil {
		return nil, err
	}
	for _, p := range l.Config.providersOf(Key{Providers: among}) {
		// A token that does not parse has been reported already.
		if token, err := uri.ParseToken(p.Token); p.Type == TypePKCS11 && (err != nil || wanted.MayBeOn(token)) {
			holders = append(holders, p.Name)
		}
	}
	if holders == nil {
		return nil, fmt.Errorf("%s names a token that none of the key's providers has: add a pkcs11 provider for that token, or correct the uri", wanted)
	}
	return holders, nil
}

// openable refuses a pipe, which package keyfile would wait for.
func openable(path string) error {
	file, err := regular.Open(path)
	if err == nil {
		file.Close()
	}
	return err
}

func exposure(s setting, path string, reader *service.Daemon) []Fault {
	if path == "" || !keyfile.Exposed(path) {
		return nil
	}
	if reader == nil {
		reader = service.Self()
	}
	return []Fault{{Err: fmt.Errorf("every user of this host can read %s: run `%s`", path, reader.Conceal(path)), Severity: Warning, setting: s}}
}
