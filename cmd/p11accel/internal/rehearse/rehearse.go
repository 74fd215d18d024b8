// Package rehearse does with keys what a proxy will do, without starting one.
// A child process takes the proxy's environment, loads its OpenSSL
// configuration and its keys, enters its chroot, becomes its user, and signs.
// Start at [For].
package rehearse

import (
	"context"
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/apart"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyrun"
)

// Command is the hidden command that runs [Act].
const Command = "rehearse"

const id = "p11accel" // of the ENGINE and the provider

// A Stage is how a proxy sets OpenSSL up, and who it is when it signs.
type Stage struct {
	ProviderPath string // with Providers and Query, what HAProxy's own file says
	Providers    []string
	Query        string
	Engine       bool // the program loads our ENGINE itself

	Account *proxyrun.Account // nil to stay as we are
	Chroot  string

	// Borrowed says that the provider was taken from the running process, whose environment is not known.
	Borrowed bool

	env       []string
	libcrypto string
}

// A Key is in a file, or has a name in our ENGINE, or has a URI.
type Key struct {
	File, EngineName, URI string
	Certificate           string // a file; may be empty
}

// A Step is where a key failed.
type Step string

// The steps, in order.
const (
	Load            Step = "load"
	ReadCertificate Step = "certificate"
	Match           Step = "match"
	Sign            Step = "sign"
)

// A Result is empty for a key that signed, and whose signature its certificate verified.
type Result struct {
	Failed Step
	Reason string // OpenSSL's
}

// An Outcome is what became of a rehearsal.
type Outcome struct {
	Provider bool     // ours is loaded, so references can be read
	Results  []Result // one for each key
}

// For returns the stage of a service. socket is the one that the operator named,
// if any, and stands in only where the service's environment is not known.
func For(s *proxyrun.Service, c *proxyconf.Config, socket string) (Stage, error) {
	stage := Stage{env: slices.Clone(s.Env), libcrypto: ownLibcrypto(s.Binary)}
	if socket != "" && s.EnvFrom == "" {
		stage.env = append(stage.env, "P11ACCEL_SOCKET="+socket)
	}
	global := c.Directives.In("global")
	stage.ProviderPath, stage.Query = global.Value("ssl-provider-path"), global.Value("ssl-propquery")
	for _, d := range global.Named("ssl-provider") {
		stage.Providers = append(stage.Providers, d.Arg(1))
	}
	stage.Engine = slices.ContainsFunc(c.Directives.Named("ssl_engine", "ssl-engine", "SSLCryptoDevice", "engine"),
		func(d proxyconf.Directive) bool { return d.Arg(1) == id })
	if path, _ := RunningProvider(s); path != "" && s.EnvFrom == "" && s.Getenv("OPENSSL_CONF") == "" && len(stage.Providers) == 0 {
		stage.ProviderPath, stage.Providers, stage.Borrowed = filepath.Dir(path), []string{"default", id}, true
	}
	account, err := s.Account(c)
	if os.Geteuid() == 0 {
		stage.Account, stage.Chroot = &account, c.Chroot
	}
	return stage, err
}

// Env returns the environment in which the proxy is taken to start.
func (stage Stage) Env() []string { return stage.env }

// RunningProvider returns the file of our provider in the running proxy, or "". known is false if there is none to look into.
func RunningProvider(s *proxyrun.Service) (path string, known bool) {
	libraries, known := s.Libraries()
	for _, library := range libraries {
		if folder := filepath.Base(filepath.Dir(library)); !strings.HasPrefix(folder, "engines") && folder != "pkcs11" {
			return library, true
		}
	}
	return "", known
}

// ownLibcrypto finds the OpenSSL that a proxy brought with it, if that can stand in for ours.
func ownLibcrypto(binary string) string {
	file, err := elf.Open(binary)
	if err != nil {
		return ""
	}
	defer file.Close()
	binary, _ = filepath.EvalSymlinks(binary) // it has just been opened
	for _, tag := range []elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
		lists, _ := file.DynString(tag) // a static program has none
		for _, folder := range filepath.SplitList(strings.Join(lists, ":")) {
			path := filepath.Join(strings.ReplaceAll(folder, "$ORIGIN", filepath.Dir(binary)), "libcrypto.so.3")
			if _, err := os.Stat(path); err == nil && filepath.IsAbs(path) {
				return path
			}
		}
	}
	return ""
}

type script struct {
	Stage Stage
	Keys  []Key
}

// Run tries the keys. It fails if the proxy would not get as far as any key. It asks for no passphrase and gives no PIN.
func (stage Stage) Run(ctx context.Context, keys []Key) (Outcome, error) {
	limit := time.Minute + time.Duration(len(keys))*time.Second // a token may be that slow
	env := stage.env
	if stage.libcrypto != "" {
		env = append(slices.Clip(env), "LD_PRELOAD="+stage.libcrypto)
	}
	return apart.Ask[script, Outcome](ctx, limit, Command, "OpenSSL", script{stage, keys}, env)
}
