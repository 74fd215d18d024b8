package doctor

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/osslconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyrun"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/rehearse"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc"
)

// A proxy is a configuration with the service that runs it.
type proxy struct {
	*proxyconf.Config
	service *proxyrun.Service
	stage   rehearse.Stage
	openssl openssl // as its own environment has it
	cnf     osslconf.Config

	provider, engine bool // it loads that library, in whichever way
	toldOfReferences bool // once is enough, however many sites it has
}

// setup returns the fix for most of what a proxy can lack.
func (p *proxy) setup() string { return "run `p11accel setup " + string(p.Program) + "`" }

// setting returns one of the libraries' settings, which the environment overrides.
func (p *proxy) setting(name string) string {
	variable := "P11ACCEL_" + strings.ToUpper(name)
	section := p.cnf[cmp.Or(p.cnf.Provider(), p.cnf.Engine(), "\x00")]
	return cmp.Or(p.service.Getenv(variable), section[name], section[variable])
}

var looksLikeCnf = regexp.MustCompile(`(?m)^\s*(openssl_conf|default_properties)\s*=`)

func (e *exam) checkProxy(path string) {
	e.check = "proxy"
	text, err := regular.ReadFile(path, 64<<20)
	if err != nil {
		e.report(Failure, "name the proxy's main configuration file, and run doctor as root", "%v", err)
		return
	}
	if looksLikeCnf.Match(text) {
		e.check = "openssl"
		e.checkCnfFile(path, osslconf.Parse(string(text)))
		return
	}
	program := proxyconf.Detect(text)
	if program == "" {
		e.report(Failure, "name the program's main configuration file", "%s is no configuration of nginx, HAProxy, Apache, stunnel or OpenSSL", path)
		return
	}
	e.check = string(program)
	p := &proxy{service: proxyrun.Find(e.ctx, program, path)}
	if p.Config, err = p.service.Read(); err != nil {
		e.report(Failure, "run doctor as root", "%v", err)
		return
	}
	for _, problem := range p.Problems {
		e.report(Warning, "correct the path at "+problem.Place.String()+", or run doctor as root", "%v", problem)
	}
	p.stage, _ = rehearse.For(p.service, p.Config, e.namedSocket) // checkUser reports an unknown user
	e.readEnvironment(p)
	map[proxyconf.Program]func(*proxy){
		proxyconf.Nginx: e.checkNginx, proxyconf.HAProxy: e.checkHAProxy, proxyconf.Apache: e.checkApache, proxyconf.Stunnel: e.checkStunnel,
	}[program](p)
	e.checkRunning(p)
	if !e.checkUser(p) { // which would be said again of every key
		p.stage.Account, p.stage.Chroot = nil, ""
	}
	e.checkKeys(p)
}

// readEnvironment finds the OpenSSL configuration that the service starts with, which need not be the one in this shell.
func (e *exam) readEnvironment(p *proxy) {
	own := func(variable, ours, usual string) string {
		if value := p.service.Getenv(variable); value != os.Getenv(variable) {
			return cmp.Or(value, usual)
		}
		return ours
	}
	p.openssl = openssl{
		conf:    own("OPENSSL_CONF", e.openssl.conf, e.usualOpenSSL.conf),
		engines: own("OPENSSL_ENGINES", e.openssl.engines, e.usualOpenSSL.engines),
		modules: own("OPENSSL_MODULES", e.openssl.modules, e.usualOpenSSL.modules),
	}
	if from := p.service.EnvFrom; from != "" {
		e.report(OK, "", "%s: its environment is that of %s, in which OpenSSL reads %s", p.Path, from, p.openssl.conf)
	} else if p.service.PID != 0 {
		e.report(Note, "run doctor with the OPENSSL_CONF and other settings that it was started with",
			"%s: the environment of process %d cannot be known, so this shell's stands in", p.Path, p.service.PID)
	}
	p.cnf, _ = osslconf.Read(p.openssl.conf) // a missing file turns nothing on
	if p.openssl != e.openssl {
		e.checkCnf(p.openssl, p.openssl.conf, p.cnf)
	}
	p.provider, p.engine = p.cnf.Provider() != "" || p.stage.Borrowed, p.cnf.Engine() != ""
	e.checkPrograms(p)
}

// checkPrograms sees that a setting which limits offload to some programs names this one.
func (e *exam) checkPrograms(p *proxy) {
	listed := strings.FieldsFunc(p.setting("programs"), func(c rune) bool { return c == ',' || c == ' ' || c == '\t' })
	binary := cmp.Or(p.service.Binary, string(p.Program))
	resolved, _ := filepath.EvalSymlinks(binary) // one that is not installed has only its name
	if len(listed) > 0 && !slices.ContainsFunc(listed, func(name string) bool {
		target, err := filepath.EvalSymlinks(name)
		return name == filepath.Base(binary) || name == filepath.Base(resolved) || filepath.IsAbs(name) && err == nil && target == resolved
	}) {
		e.report(Failure, p.setup()+", or add "+filepath.Base(binary)+" to `programs`", "%s: `programs` does not name %s, so its PEM keys are silently not offloaded", p.openssl.conf, p.Program)
	}
}

// checkOn checks the directive that names an ENGINE or, without one, that OpenSSL's configuration does the job.
func (e *exam) checkOn(p *proxy, named proxyconf.Directives, line string) {
	for _, d := range named {
		if d.Arg(1) != id {
			e.report(Failure, "write `"+line+"`", "%s: the ENGINE is %q, not %s", d.Place, d.Arg(1), id)
			return
		}
		if !p.engine {
			e.checkFile(d.Place.String(), "ENGINE", filepath.Join(p.openssl.engines, libraryFile))
		}
		p.engine = true
		e.report(OK, "", "%s: it loads the ENGINE", d.Place)
	}
	switch {
	case len(named) > 0:
	case p.stage.Borrowed:
		e.report(OK, "", "%s: process %d has the provider loaded", p.Path, p.service.PID)
	case (p.engine || p.provider) && p.service.EnvFrom == "" && os.Getenv("OPENSSL_CONF") != "":
		e.report(OK, "", "%s: it gets p11accel from %s, if it starts with that OPENSSL_CONF", p.Path, p.openssl.conf)
	case p.engine || p.provider:
		e.report(OK, "", "%s: it gets p11accel from %s", p.Path, p.openssl.conf)
	default:
		e.report(Failure, p.setup()+"; or by hand, add `"+line+"`, or start it with OPENSSL_CONF naming a copy of "+exampleCnf, "%s: nothing turns offload on", p.Path)
	}
}

// checkRunning finds a proxy that has been set up since it started.
func (e *exam) checkRunning(p *proxy) {
	if libraries, known := p.service.Libraries(); known && len(libraries) == 0 && (p.provider || p.engine) {
		fix := "stop " + string(p.Program) + " and start it again: a reload is not enough"
		if p.service.Unit != "" {
			fix = "run `systemctl restart " + p.service.Unit + "`"
		}
		e.report(Failure, fix, "%s: process %d was started without p11accel's library", p.Path, p.service.PID)
	}
}

func (e *exam) checkNginx(p *proxy) {
	all, provider := p.Directives, p.provider
	named := len(all.Named("ssl_engine")) > 0
	e.checkOn(p, all.Named("ssl_engine"), "ssl_engine p11accel;")
	order := all.In("").Named("ssl_engine", "http", "stream", "mail")
	if i := slices.IndexFunc(order, func(d proxyconf.Directive) bool { return d.Is("ssl_engine") }); i > 0 {
		e.report(Failure, "move it to the top of "+p.Path, "%s: ssl_engine stands after `%s {}`, whose keys are then silently not offloaded", order[i].Place, order[0].Arg(0))
	}
	for _, variable := range []string{"OPENSSL_CONF", "OPENSSL_ENGINES", "OPENSSL_MODULES", "P11ACCEL_SOCKET"} {
		kept := slices.ContainsFunc(all.Named("env"), func(d proxyconf.Directive) bool { return strings.Split(d.Arg(1), "=")[0] == variable })
		matters := variable == "P11ACCEL_SOCKET" || variable == "OPENSSL_ENGINES" && named || variable != "OPENSSL_ENGINES" && provider
		if p.service.Getenv(variable) != "" && matters && !kept {
			e.report(Warning, "add `env "+variable+";`", "%s: a binary upgrade would lose %s, and offload with it", p.Path, variable)
		}
	}
	for _, k := range p.Keys {
		if k.Form == proxyconf.Engine && k.InDaemon() && !named {
			e.report(Failure, "add `ssl_engine p11accel;` above http", "%s: an engine: key needs ssl_engine too", k.Word.Place)
			break
		}
	}
}

func (e *exam) checkApache(p *proxy) {
	named := slices.DeleteFunc(p.Directives.Named("SSLCryptoDevice"), func(d proxyconf.Directive) bool { return d.Arg(1) == "builtin" })
	e.checkOn(p, named, "SSLCryptoDevice p11accel")
}

var signingMethods = regexp.MustCompile(`(?i)\b(ALL|RSA|EC|ECDSA|PKEY)\b`)

func (e *exam) checkStunnel(p *proxy) {
	all := p.Directives
	engine := all.Named("engine")
	defaults := slices.ContainsFunc(all.Named("engineDefault"), func(d proxyconf.Directive) bool { return signingMethods.MatchString(d.Arg(1)) })
	if e.checkOn(p, engine, "engine = p11accel"); p.stage.Engine && !defaults && len(all.Named("engineId", "engineNum")) == 0 {
		e.report(Failure, "add `engineDefault = RSA,EC` after it", "%s: without engineDefault, nothing is offloaded", engine[0].Place)
	}
}

func (e *exam) checkHAProxy(p *proxy) {
	global := p.Directives.In("global")
	loads := func(name string) bool { return slices.Contains(p.stage.Providers, name) && !p.stage.Borrowed }
	if engine := global.Named("ssl-engine"); len(engine) > 0 {
		e.report(Warning, "use `ssl-provider p11accel` instead", "%s: Debian's HAProxy is built without ssl-engine", engine[0].Place)
	} else if !loads(id) {
		e.checkOn(p, nil, "ssl-provider p11accel")
	}
	if loads(id) {
		e.checkFile(p.Path, "provider", filepath.Join(cmp.Or(p.stage.ProviderPath, p.openssl.modules), libraryFile))
		if !loads("default") && !loads("fips") {
			e.report(Failure, "add `ssl-provider default`", "%s: loading p11accel alone turns OpenSSL's default provider off", p.Path)
		}
		if !p.provider || p.stage.Query != "" {
			e.checkQuery(p.Path, p.stage.Query, "ssl-propquery ")
		}
		p.provider = true
	}
	number := func(name string) int {
		n, _ := strconv.Atoi(global.Value(name)) // what is no number, HAProxy refuses
		return n
	}
	if len(global.Named("ssl-mode-async")) == 0 {
		e.report(Warning, "add `ssl-mode-async` to global", "%s: each thread stops while it waits for a signature", p.Path)
	} else if limit := global.Named("maxconn"); len(limit) > 0 && number("maxconn") < 100 && number("maxpipes") < number("maxconn")/2 {
		e.report(Warning, fmt.Sprintf("add `maxpipes %d` to global, which makes room for them", number("maxconn")),
			"%s: HAProxy does not count a provider's descriptors, and would run out", limit[0].Place)
	}
}

// checkUser reports whether a proxy's workers can reach the daemon, from inside their jail if they have one.
func (e *exam) checkUser(p *proxy) bool {
	socket := e.socket
	if p.service.EnvFrom != "" || e.namedSocket == "" && p.setting("socket") != "" {
		first, _, _ := strings.Cut(p.setting("socket"), ":")
		socket = cmp.Or(first, ipc.DefaultSocket)
	}
	jailed := filepath.Join(p.Chroot, socket)
	if info, err := os.Stat(jailed); p.Chroot != "" && (err != nil || info.Mode().Type() != os.ModeSocket) {
		e.report(Failure, fmt.Sprintf("%s; or by hand, add `listeners: [{path: %s}]` to the daemon's configuration, and let the daemon write in that folder", p.setup(), jailed),
			"there is no socket inside the chroot %s", p.Chroot)
		return false
	}
	who, err := p.service.Account(p.Config)
	if err != nil {
		e.report(Failure, "correct the name in "+p.Path+", or add it with `useradd --system` or `groupadd --system`", "%v", err)
		return false
	}
	return p.User == "" || e.checkReach(jailed, who, p)
}
