package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	features "golang.org/x/sys/cpu"

	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/control/evidence"
	"github.com/p11accel/p11accel/kstat"
)

func (e *exam) moduleProviders() (providers []config.Provider) {
	if e.cfg != nil {
		providers = slices.DeleteFunc(slices.Clone(e.cfg.Providers), func(p config.Provider) bool {
			return p.Type == config.TypeCPU || p.Type == config.TypeRemote
		})
	}
	return providers
}

// checkProviders believes the daemon about what works, and loads a module
// itself only for a token that the daemon does not have open.
func (e *exam) checkProviders() {
	e.check = "providers"
	working := map[string]bool{}
	if e.status != nil {
		for _, p := range e.status.Providers {
			e.inSoftware[p.Name] = p.Software || p.Simulated
			if working[p.Name] = p.State != control.Down; p.State == control.Up {
				e.report(OK, "", "%s is up: %s", p.Name, p.Description)
			}
			for _, warning := range p.Warnings {
				e.report(Warning, e.remedy("provider "+p.Name+": "+warning), "%s: %s", p.Name, warning)
			}
		}
		for _, problem := range e.status.Problems {
			e.relay(Failure, problem)
		}
	}
	for _, p := range e.moduleProviders() {
		switch {
		case working[p.Name]:
		case p.Type == config.TypeOpenSSL:
			e.checkOpenSSLModule(p)
		default:
			e.checkToken(p)
		}
	}
}

func (e *exam) checkToken(p config.Provider) {
	tokens, err := listTokens(e.ctx, moduleSettings{Module: p.Module, InitString: p.InitString}, p.Env)
	if err != nil {
		e.report(Failure, "set `module` in "+e.configFile()+" to the vendor's library, with any `env` and `init_string` that it needs", "%s: %v", p.Name, err)
		return
	}
	selector, _ := uri.ParseToken(p.Token) // the configuration loaded, so it parses
	matches := slices.DeleteFunc(slices.Clone(tokens), func(t token.Listing) bool { return !selector.MayBeOn(t.URI) })
	if len(matches) != 1 {
		fix := "initialise a token with the vendor's tool, or with `pkcs11-tool --module " + shellWord(p.Module) + " --init-token --label LABEL`; if there is one, run doctor as root"
		if len(tokens) > 0 {
			fix = "set `token` to one of:"
		}
		for _, t := range tokens {
			fix += fmt.Sprintf(" %q", tokenSetting(t, tokens))
		}
		e.report(Failure, fix, "%s: %d of the module's tokens match %q", p.Name, len(matches), p.Token)
		return
	}
	t := matches[0]
	e.inSoftware[p.Name] = t.Software
	switch retry := "`p11accel provider retry " + p.Name + "`"; {
	case t.Locked:
		e.report(Failure, "unlock it with the vendor's tool, then run "+retry, "%s: the token's PIN is locked", p.Name)
	case t.FinalTry:
		e.report(Failure, "write the right PIN in its `pin_file`, then run "+retry, "%s: one more wrong PIN locks the token, so the daemon will not try unasked", p.Name)
	case t.NeedsPIN && t.PINUnset:
		e.report(Warning, "set it (on Solaris, with `pktool setpin`), and name it in `pin_file`", "%s: the token's PIN must be set or changed before its private keys can be used", p.Name)
	case t.NeedsPIN && !t.Keypad && p.PINFile == "":
		e.report(Failure, "put the PIN in a file of mode 0600, and name it in `pin_file`", "%s: the token needs a PIN", p.Name)
	case t.Failures:
		e.report(Warning, "write the right PIN in "+p.PINFile+", then run "+retry, "%s: the token has had a wrong PIN since the last right one", p.Name)
	default:
		e.report(OK, "", "%s: the module shows %s, with no wrong PIN on record", p.Name, t.Description)
	}
}

func (e *exam) checkCounters() {
	e.check = "counters"
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	defer cancel()
	const fix = "set the provider's `profile`, and `counters.path` to a file that the daemon may read, until `p11accel kstat` shows them; meanwhile its verdict is unknown"
	counted := false
	for _, p := range e.moduleProviders() {
		if counted = counted || len(p.Counters) > 0; len(p.Counters) == 0 && !e.inSoftware[p.Name] {
			e.report(Warning, "set its `profile` to one of "+strings.Join(kstat.Profiles(), ", "), "%s has no counters, so nothing can prove that it does the work", p.Name)
		}
		if len(p.Counters) == 0 || e.status != nil {
			continue
		}
		if _, err := kstat.Open(p.Counters).Read(ctx).Rows(); err != nil {
			e.report(Failure, fix, "%s: %v", p.Name, err)
		} else {
			e.report(OK, "", "%s: you can read its counters", p.Name)
		}
	}
	if e.status == nil {
		return
	}
	report, err := evidence.Kstat.Call(ctx, e.link, evidence.KstatRequest{Devices: true})
	if err != nil {
		report.Problems = []string{err.Error()}
	}
	for _, problem := range report.Problems {
		e.report(Failure, fix, "%s", problem)
	}
	if counted && len(report.Problems) == 0 {
		e.report(OK, "", "the daemon can read every provider's counters; `p11accel verify` tests them")
		e.checkForeignTraffic(ctx)
	}
}

func (e *exam) checkCPU() {
	e.check = "cpu"
	if cpu.HasIFMA() {
		e.report(OK, "", "it has AVX-512 IFMA, which the cpu provider uses for RSA where it is fastest; `p11accel engine -v` shows the choice")
	} else {
		e.report(Note, "", "it has no AVX-512 IFMA, which is the fastest way to do RSA; `p11accel engine -v` shows what the cpu provider uses")
	}
	if !features.X86.HasAES && !features.ARM64.HasAES {
		e.report(Warning, "in a virtual machine, pass the host's CPU through, as with QEMU's `-cpu host`; otherwise leave `ciphers` out of P11ACCEL_OFFLOAD", "it has no AES instructions, so the cpu provider's AES is slow and not constant-time")
	}
}
