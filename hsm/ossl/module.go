// Package ossl runs one OpenSSL ENGINE or provider, as the device of a worker
// process. Start at [Open]. It offers only what the module itself implements
// and gets right: see [Device.Examine].
//
// Each request takes a lane, and holds it for one call into OpenSSL on a thread
// of its own. Device.opening, Device.asking and a key's or stream's own lock come
// before a lane. Nothing is taken under Device.mu.
package ossl

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

// A Module names an ENGINE or a provider, by id or by path.
type Module struct {
	Engine, Provider string   // one is set
	Options          []string // NAME=value, in order
}

// Name returns the id or path.
func (m Module) Name() string { return m.Engine + m.Provider }

func (m Module) String() string {
	if m.Engine != "" {
		return fmt.Sprintf("ENGINE %q", m.Engine)
	}
	return fmt.Sprintf("provider %q", m.Provider)
}

// Folder returns where OpenSSL looks for m's kind of module, given these NAME=value settings of the environment.
func (m Module) Folder(env []string) string {
	if m.Engine != "" {
		return cmp.Or(last(env, "OPENSSL_ENGINES"), builtInFolder(true))
	}
	return cmp.Or(last(env, "OPENSSL_MODULES"), builtInFolder(false))
}

// File returns the library that OpenSSL would load for m, or "" if m may be part of libcrypto.
func (m Module) File(env []string) string {
	switch {
	case strings.Contains(m.Name(), "/"):
		return m.Name()
	case slices.Contains([]string{"rdrand", "devcrypto", "padlock", "dynamic"}, m.Engine), slices.Contains([]string{"default", "base", "null"}, m.Provider):
		return ""
	}
	return filepath.Join(m.Folder(env), m.Name()+".so")
}

// Token returns the PKCS#11 module that m is a bridge to, if its options or
// these NAME=value settings of the environment name one, and its init string.
func (m Module) Token(env []string) (module, initString string) {
	return cmp.Or(last(m.Options, "MODULE_PATH"), last(m.Options, "pkcs11-module-path"), last(m.Options, "pkcs11_module"),
			m.ifBridge(last(env, "PKCS11_MODULE_PATH")), m.ifBridge(last(env, "PKCS11_PROVIDER_MODULE"))),
		cmp.Or(last(m.Options, "INIT_ARGS"), last(m.Options, "pkcs11-module-init-args"))
}

// ifBridge keeps a variable that the daemon has inherited from applying to every module.
func (m Module) ifBridge(setting string) string {
	if strings.Contains(filepath.Base(m.Name()), "pkcs11") {
		return setting
	}
	return ""
}

func last(settings []string, name string) string {
	for _, setting := range slices.Backward(settings) {
		if value, ok := strings.CutPrefix(setting, name+"="); ok {
			return value
		}
	}
	return ""
}

var notInName = regexp.MustCompile(`[^\w.-]`)

// opening returns the call that opens m.
func (m Module) opening() *call {
	var text strings.Builder
	if m.Engine != "" {
		for _, option := range m.Options {
			name, value, _ := strings.Cut(option, "=")
			fmt.Fprintf(&text, "%s\x00%s\x00", name, value)
		}
		return &call{step: stepOpenEngine, name: m.Engine, in: []byte(text.String())}
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
	id, options := m.Provider, m.Options
	if strings.Contains(id, "/") {
		options = slices.Concat(options, []string{"module=" + id})
		id = notInName.ReplaceAllString(strings.TrimSuffix(filepath.Base(id), ".so"), "_")
	}
	// OpenSSL drops a provider's name up to the first dot, and takes a value that names a section for that section.
	// It forgets why a provider failed unless something after it fails too, as the missing section does.
	fmt.Fprintf(&text, "openssl_conf = p11o_all\n[p11o_all]\nproviders = p11o_list\n[p11o_list]\n1.%s = p11o_one\nend = p11o_missing\n[p11o_one]\n", id)
	for _, option := range slices.Concat(options, []string{"activate=1"}) {
		name, value, _ := strings.Cut(option, "=")
		fmt.Fprintf(&text, "%s = \"%s\"\n", name, quote(value))
	}
	return &call{step: stepOpenProvider, name: id, in: []byte(text.String())}
}

// open loads and starts m. A process can do that once.
func (m Module) open() (identity, error) {
	if err := m.Check(os.Environ()); err != nil {
		return identity{}, fmt.Errorf("cannot load OpenSSL %s: %w", m, err)
	}
	err := m.opening().run(nil)
	found := identify()
	if found.id == "p11accel" || strings.HasPrefix(found.name, "p11accel ") {
		err = errors.New("it is p11accel's own, which would send the work back to this daemon; name the device's")
	}
	if err != nil && m.Engine == "afalg" { // its own reason is unloaded with it
		if fd, refused := syscall.Socket(syscall.AF_ALG, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0); refused != nil {
			err = fmt.Errorf("%w: the kernel, or the service's sandbox, allows no AF_ALG socket: %w", err, refused)
		} else {
			_ = syscall.Close(fd)
		}
	}
	if err != nil {
		return found, fmt.Errorf("cannot load OpenSSL %s: %s", m, err.Error())
	}
	findCiphers()
	return found, nil
}

// pauses reports whether the module can pause an ASYNC job. Others are kept out
// of jobs, whose stacks of 32 KiB they were not written for.
func (i identity) pauses() bool {
	library, err := elf.Open(i.file)
	if err != nil {
		return false
	}
	defer library.Close()
	symbols, _ := library.DynamicSymbols() // with none, it imports nothing
	return slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == "ASYNC_pause_job" })
}

// isTPM tells the modules that share one unlocked connection among all threads.
func (i identity) isTPM() bool {
	return i.id == "tpm2tss" || strings.HasPrefix(i.name, "TPM 2.0 Provider")
}

var (
	softwareModule = regexp.MustCompile(`^(rdrand|padlock|openssl|dasync|ossltest|loader_attic|gost|gostprov) | OpenSSL \w+ Provider`)
	softwareTPM    = regexp.MustCompile(`^(libtss2-tcti-)?(swtpm|mssim|libtpms)`)
)

// computesOnHost tells the modules that are known to have no device behind them.
func (i identity) computesOnHost(token string, env []string) bool {
	return softwareModule.MatchString(i.id+" "+i.name) || strings.Contains(strings.ToLower(filepath.Base(token)), "softhsm") ||
		i.isTPM() && softwareTPM.MatchString(cmp.Or(last(env, "TPM2OPENSSL_TCTI"), last(env, "TPM2TSSENGINE_TCTI")))
}
