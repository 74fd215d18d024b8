package doctor

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/rehearse"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc/control"
)

// A proxyKey is a key that is worth trying.
type proxyKey struct {
	proxyconf.Key
	name string // in the daemon; empty for a key that the proxy holds itself
}

func (k proxyKey) String() string {
	if k.Form == proxyconf.Reference {
		return fmt.Sprintf("key %q (%s)", k.name, k.Path)
	} else if k.name != "" {
		return fmt.Sprintf("key %q", k.name)
	}
	return k.Path
}

// checkKeys follows each key that a proxy names, and signs with it as the proxy will.
func (e *exam) checkKeys(p *proxy) {
	var keys []proxyKey
	var script []rehearse.Key
	followed := map[string]proxyKey{}
	tried := map[rehearse.Key]bool{}
	for _, named := range p.Keys {
		k, seen := followed[named.String()]
		if !seen {
			k = e.followKey(p, named)
			followed[named.String()] = k
		}
		if k.Form == "" {
			continue
		}
		k.Key = named
		trial := rehearse.Key{File: k.Path, Certificate: k.Certificate}
		switch k.Form {
		case proxyconf.Engine:
			trial.EngineName = k.Name
		case proxyconf.URI:
			trial.URI = k.Name
		}
		if !tried[trial] {
			tried[trial], keys, script = true, append(keys, k), append(script, trial)
		}
	}
	if e.status == nil || len(keys) == 0 {
		return
	}
	outcome, err := p.stage.Run(e.ctx, script)
	if err != nil {
		e.report(Failure, "correct "+p.openssl.conf+" or "+p.Path+" as the message says, or "+p.setup(), "%s: it would not start: %v", p.Path, err)
		return
	}
	e.reportTrials(p, keys, outcome.Results)
}

// followKey returns the zero key for one that cannot be tried, and says why.
func (e *exam) followKey(p *proxy, k proxyconf.Key) proxyKey {
	where := k.Word.Place
	name, ours := k.Named()
	switch {
	case k.Path != "":
		return e.followFile(p, k)
	case k.Form == proxyconf.Variable:
		e.report(Note, "try a site with `openssl s_client -connect HOST:443 -servername NAME`", "%s: a variable chooses the key %s, so it was not tried", where, k)
	case k.Form == proxyconf.Inline:
		e.report(Note, "", "%s: the key is given as data, so it was not tried", where)
	case !ours:
		e.report(Note, "", "%s: %s is not p11accel's, and was not tried, since that could spend a PIN", where, k)
	case e.status != nil && e.keyNamed(name) == nil:
		e.report(Failure, "write a name that `p11accel key list` shows, or run `p11accel key import "+shellWord(name)+" FILE`", "%s: the daemon shows you no key named %q", where, name)
	case k.Form == proxyconf.URI && !p.provider:
		e.report(Failure, p.setup(), "%s: only the provider opens a key such as %s", where, k)
	case k.Form == proxyconf.URI || p.engine: // the lack of an ENGINE has been reported
		return proxyKey{k, name}
	}
	return proxyKey{}
}

func (e *exam) keyNamed(name string) *op.KeyInfo {
	if i := slices.IndexFunc(e.keys, func(k op.KeyInfo) bool { return k.Name == name }); i >= 0 {
		return &e.keys[i]
	}
	return nil
}

func (e *exam) followFile(p *proxy, k proxyconf.Key) proxyKey {
	where := k.Word.Place
	text, err := regular.ReadFile(k.Path, 4<<20)
	defer clear(text)
	// nginx leaves a key that a variable chooses for its workers to load.
	if a := p.stage.Account; a != nil && k.Listed && p.Program == proxyconf.Nginx {
		if allowed, _ := may(*a, k.Path, 0o4); !allowed {
			e.report(Failure, "run `chown "+shellWord(a.Name)+" "+shellWord(k.Path)+"`", "%s: a variable chooses %s, and user %s may not read it", where, k.Path, a.Name)
			return proxyKey{}
		}
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		e.report(Warning, "run doctor as root", "%s: you may not read %s, so it was not tried", where, k.Path)
	case errors.Is(err, fs.ErrNotExist) && k.Conditional:
	case k.Form == proxyconf.Reference:
		return e.followReference(p, k, text)
	case k.NoReferences && err == nil, bytes.Contains(text, []byte("ENCRYPTED")):
		e.report(Note, "", "%s: %s needs a passphrase or a reader of the proxy's own, so it was not tried", where, k.Path)
	default:
		return proxyKey{Key: k}
	}
	return proxyKey{}
}

func (e *exam) followReference(p *proxy, k proxyconf.Key, text []byte) proxyKey {
	where, file := k.Word.Place, shellWord(k.Path)
	if !p.provider && !p.toldOfReferences {
		p.toldOfReferences = true
		e.report(Failure, p.setup(), "%s: only the provider reads a reference file such as %s", where, k.Path)
	}
	reference, err := keyfile.ParseReference(text)
	switch now := e.keyNamed(reference.Name); {
	case e.status == nil:
	case errors.Is(err, keyfile.ErrPrivateKey):
		e.report(Warning, "run `p11accel key adopt "+file+" --backup FOLDER`", "%s: %s holds a private key after its reference", where, k.Path)
	case err != nil:
		e.report(Failure, e.rewriteFix(k, text), "%s: %s refers to no key that the daemon has now: %v", where, k.Path, err)
	case now == nil:
		e.report(Failure, "run `p11accel key restore BACKUP --identity FILE`; or copy the original over it, and run `p11accel key adopt "+file+" --backup FOLDER`",
			"%s: %s refers to no key that the daemon has now: it shows you none named %q", where, k.Path, reference.Name)
	case !bytes.Equal(now.SPKI, reference.SPKI):
		e.report(Failure, "run `p11accel key ref "+shellWord(reference.Name)+" -o "+file+"`, and give the proxy that key's certificate",
			"%s: %s refers to no key that the daemon has now: the name %q belongs to another", where, k.Path, reference.Name)
	case p.provider:
		return proxyKey{k, reference.Name}
	}
	return proxyKey{}
}

func (e *exam) reportTrials(p *proxy, keys []proxyKey, results []rehearse.Result) {
	who := "you"
	if p.stage.Account != nil {
		if who = "user " + p.stage.Account.Name; p.stage.Chroot != "" {
			who += " inside " + p.stage.Chroot
		}
	}
	good, private := 0, 0
	said := map[string]bool{} // a key that fails with one certificate fails with all
	for i, k := range keys {
		where, r := k.Word.Place, results[i]
		if r.Failed == rehearse.Load || r.Failed == rehearse.Sign {
			if said[k.String()] {
				continue
			}
			said[k.String()] = true
		}
		switch r.Failed {
		case rehearse.Load:
			e.report(Failure, e.loadFix(p, k, r.Reason), "%s: %s does not load: %s", where, k, r.Reason)
		case rehearse.ReadCertificate:
			e.report(Failure, e.certificateFix(k), "%s: the certificate %s does not load: %s", where, k.Certificate, r.Reason)
		case rehearse.Match:
			e.report(Failure, e.matchFix(k), "%s: the certificate %s is for another key than %s", where, k.Certificate, k)
		case rehearse.Sign:
			e.report(Failure, e.signFix(p, k, r.Reason), "%s: %s cannot sign with %s: %s", where, who, k, r.Reason)
		default:
			if good++; k.name == "" {
				private++
			}
		}
	}
	if good > 0 {
		e.report(OK, "", "%s: %d of %d keys load, match their certificates and sign for %s", p.Path, good, len(keys), who)
	}
	if private > 0 {
		e.report(Note, "to take them out of it, run `p11accel key adopt "+shellWord(p.Path)+" --backup FOLDER`", "%s: the proxy holds %d of its private keys itself", p.Path, private)
	}
	if os.Geteuid() != 0 && p.User != "" {
		e.report(Note, "run doctor as root", "%s: only root can try the keys as user %s", p.Path, p.User)
	}
}

// rememberedBy returns the key that has a file among its references, or nil.
func (e *exam) rememberedBy(path string) *op.KeyInfo {
	if e.references == nil {
		e.references = map[string]string{}
		all, _ := control.KeyPaths.Call(e.ctx, e.link, control.None{}) // only root and the daemon's user are told
		for name, paths := range all {
			for _, reference := range paths.References {
				e.references[resolve(reference)] = name
			}
		}
	}
	return e.keyNamed(e.references[resolve(path)])
}

// resolve returns a path without links, even if its file is gone.
func resolve(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if folder, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(folder, filepath.Base(path))
	}
	return path
}

// rewriteFix gives the command that writes a damaged or missing reference again, with any certificates that the proxy reads there.
func (e *exam) rewriteFix(k proxyconf.Key, text []byte) string {
	key, name, file := e.rememberedBy(k.Path), "NAME", shellWord(k.Path)
	if key != nil {
		name = shellWord(key.Name)
	}
	command := "p11accel key ref " + name + " -o " + file
	rest, err := keyfile.SalvageReference(text)
	switch {
	case rest.Certificates != nil || resolve(k.Certificate) != resolve(k.Path):
	case key != nil && len(key.Chain) > 0:
		command += " --chain"
	default:
		command += " --certificate CHAIN"
	}
	fix := "run `" + command + "`"
	if err != nil && len(bytes.TrimSpace(text)) > 0 {
		fix = "move it to another folder, and " + fix
	}
	if key == nil {
		fix += ", with the name that `p11accel key list` shows"
	}
	return fix
}

func (e *exam) loadFix(p *proxy, k proxyKey, reason string) string {
	if k.name == "" {
		text, _ := regular.ReadFile(k.Path, 4<<20) // it may be gone
		defer clear(text)
		if e.rememberedBy(k.Path) != nil && !bytes.Contains(text, []byte("PRIVATE KEY")) {
			return e.rewriteFix(k.Key, text)
		}
		// HAProxy looks beside a certificate that comes without a key.
		if k.Path += ".key"; p.Program == proxyconf.HAProxy && e.rememberedBy(k.Path) != nil {
			return e.rewriteFix(k.Key, nil)
		}
		return "put the PEM private key in that file, or correct its path"
	}
	return e.signFix(p, k, reason)
}

func (e *exam) certificateFix(k proxyKey) string {
	if key := e.keyNamed(k.name); key != nil && len(key.Chain) > 0 && resolve(k.Certificate) == resolve(k.Path) {
		return "run `p11accel key ref " + shellWord(k.name) + " -o " + shellWord(k.Path) + " --chain`"
	}
	return "put the PEM certificate in that file, or correct its path"
}

func (e *exam) matchFix(k proxyKey) string {
	if k.name == "" {
		return "name the key's own certificate, with the leaf first in its file"
	}
	detail, _ := control.ShowKey.Call(e.ctx, e.link, k.name) // an older daemon knows no source
	if source, err := keyfile.Read(detail.Paths.Source.Key, keyfile.Options{}); err == nil {
		defer source.Wipe()
		if !source.SamePublic(e.keyNamed(k.name).Key) {
			return "its source has been renewed: run `p11accel key renew " + shellWord(filepath.Dir(detail.Paths.Source.Key)) + "` and reload the proxy, and have the ACME client's hook do so"
		}
	}
	return "name the key's own certificate, with the leaf first in its file; or run `p11accel key import " + shellWord(k.name) + " NEW-KEY --replace`"
}

func (e *exam) signFix(p *proxy, k proxyKey, reason string) string {
	if k.name == "" {
		return "run `p11accel engine -t`, which tries each provider"
	}
	detail, _ := control.ShowKey.Call(e.ctx, e.link, k.name) // an older daemon does not say
	name := shellWord(k.name)
	switch a := p.stage.Account; {
	case a != nil && strings.Contains(reason, "may not use key") && detail.Managed && detail.Allow != nil:
		return "run `p11accel key set " + name + " --allow-user " + shellWord(strings.Join(append(detail.Allow.Users, a.Name), ",")) + "`"
	case a != nil && strings.Contains(reason, "may not use key"):
		return "add " + a.Name + " to the key's `allow.users` in " + e.configFile() + ", then " + reloadFix
	case !slices.Contains(detail.Uses, "sign") && detail.Managed:
		return "run `p11accel key set " + name + " --uses " + strings.Join(append(detail.Uses, "sign"), ",") + "`"
	case !slices.Contains(detail.Uses, "sign") && detail.Name != "":
		return "add sign to the key's `uses` in " + e.configFile() + ", then " + reloadFix
	case strings.Contains(reason, "rate_per_user"):
		return "raise `limits.rate_per_user` in " + e.configFile() + ", then " + reloadFix
	case strings.Contains(reason, "over its rate") && detail.Managed:
		return "run `p11accel key set " + name + " --unset rate`, or give it a higher --rate than " + detail.Rate
	case strings.Contains(reason, "over its rate"):
		return "raise the key's `rate` in " + e.configFile() + ", then " + reloadFix
	case strings.Contains(reason, "socket") || strings.Contains(reason, "cannot reach"):
		return p.setup() + ", or set P11ACCEL_SOCKET=" + shellWord(e.socket) + " in its environment"
	}
	return e.signingFix(k.name)
}
