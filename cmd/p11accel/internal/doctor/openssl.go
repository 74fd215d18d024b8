package doctor

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/osslconf"
)

const (
	id          = "p11accel" // of the ENGINE and the provider
	libraryFile = id + ".so"
	query       = "?p11accel.offload=yes"

	reinstallFix = "run `apt install --reinstall p11accel`, or `make clean install` on this host"
)

// openssl is where the host's OpenSSL looks for things.
type openssl struct{ conf, engines, modules string }

// run leaves the host's configuration out, so that a fault there is not blamed on a library.
func (e *exam) run(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "openssl", args...)
	cmd.Env = append(os.Environ(), "OPENSSL_CONF="+os.DevNull, "P11ACCEL_SOCKET="+e.socket)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (e *exam) checkOpenSSL() {
	e.check = "openssl"
	version, err := e.run("version", "-a")
	folder := func(name string) string {
		if match := regexp.MustCompile(`(?m)^` + name + `: "(.+)"`).FindStringSubmatch(version); match != nil {
			return match[1]
		}
		return ""
	}
	e.usualOpenSSL = openssl{filepath.Join(folder("OPENSSLDIR"), "openssl.cnf"), folder("ENGINESDIR"), folder("MODULESDIR")}
	e.openssl = openssl{
		conf:    cmp.Or(os.Getenv("OPENSSL_CONF"), e.usualOpenSSL.conf),
		engines: cmp.Or(os.Getenv("OPENSSL_ENGINES"), e.usualOpenSSL.engines),
		modules: cmp.Or(os.Getenv("OPENSSL_MODULES"), e.usualOpenSSL.modules),
	}
	if err != nil {
		e.report(Warning, "run `apt install openssl`", "cannot check the libraries: %v", err)
		return
	}
	release, _, _ := strings.Cut(version, "\n")
	e.report(OK, "", "%s", release)
	if e.openssl.engines != "" { // OpenSSL 4 has no ENGINE
		e.checkLibrary("ENGINE", e.openssl.engines, "OPENSSL_ENGINES", "[ available ]", "engine", "-tt", id)
	}
	e.checkLibrary("provider", e.openssl.modules, "OPENSSL_MODULES", "status: active", "list", "-providers", "-provider", id)
	if conf, err := osslconf.Read(e.openssl.conf); err == nil {
		e.checkCnf(e.openssl, e.openssl.conf, conf)
	}
}

func (e *exam) checkLibrary(kind, folder, variable, success string, args ...string) {
	path := filepath.Join(folder, libraryFile)
	if _, err := os.Stat(path); err != nil {
		e.report(Warning, "install the package or run `make install`, or name its folder in "+variable, "the %s is not at %s", kind, path)
		return
	}
	if e.status == nil {
		e.report(OK, "", "the %s is at %s", kind, path)
		return
	}
	if out, _ := e.run(args...); !strings.Contains(out, success) { // the output says more than the exit code
		e.report(Failure, reinstallFix, "the %s at %s does not load: %s", kind, path, strings.Join(strings.Fields(out), " "))
		return
	}
	e.report(OK, "", "the %s at %s loads, and reaches the daemon", kind, path)
}

// checkQuery judges the property query that is meant to prefer the provider.
func (e *exam) checkQuery(where, got, setting string) {
	fix := "write `" + setting + query + "`"
	clauses := "," + strings.Join(strings.Fields(got), "") + ","
	switch {
	case strings.Contains(clauses, ","+query+",") || strings.Contains(clauses, ",?p11accel.offload,"):
		e.report(OK, "", "%s: the property query prefers the provider", where)
	case strings.Contains(clauses, ",p11accel.offload") || strings.Contains(clauses, ",provider=p11accel"):
		e.report(Failure, fix, "%s: without its ?, the query %q forbids all that p11accel does not offer", where, got)
	case strings.Contains(clauses, ",?provider=p11accel"):
		e.report(Warning, fix, "%s: the query %q fails in some programs, such as stunnel", where, got)
	case got == "":
		e.report(Failure, fix, "%s: there is no property query, so PEM keys are silently not offloaded", where)
	default:
		e.report(Failure, fix, "%s: the query %q does not name p11accel's property, with its dot, so PEM keys are silently not offloaded", where, got)
	}
}

// checkFile reports a library that a configuration needs and that is not there.
func (e *exam) checkFile(where, kind, path string) {
	if _, err := os.Stat(path); err != nil {
		e.report(Failure, "install the package or run `make install`, or correct the path", "%s: the %s's file %s is missing, and some programs start without it", where, kind, path)
	}
}
