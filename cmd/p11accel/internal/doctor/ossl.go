package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/ossl"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/plain"
)

// What doctor and `config init` know of providers of type openssl.

// An inspection is what an OpenSSL module does without a PIN or a key of its own.
type inspection struct {
	Description string
	Algorithms  []string
	Software    bool
}

// inspect loads the module into this process, which is one that [askModule] started.
func inspect(m ossl.Module) (*inspection, error) {
	device, err := ossl.Open(m, 1, 1, token.NewWitness("", new(token.Watch), nil, 0))
	if err != nil {
		return nil, err
	}
	device.Examine()
	state := device.State()
	found := &inspection{Description: state.Description, Software: state.Software}
	for _, a := range op.Algorithms() {
		if _, offered := state.Algorithms[a]; offered {
			found.Algorithms = append(found.Algorithms, a.String())
		}
	}
	return found, device.Barren()
}

func inspectApart(ctx context.Context, m ossl.Module, env []string) (*inspection, error) {
	list, err := askModule(ctx, moduleSettings{Module: m.Name(), OpenSSL: &m}, env, patience)
	if err == nil && list.OpenSSL == nil {
		err = fmt.Errorf("OpenSSL %s gave no answer", m)
	}
	return list.OpenSSL, err
}

func (e *exam) checkOpenSSLModule(p config.Provider) {
	found, err := inspectApart(e.ctx, p.OpenSSL(), p.Env)
	if err != nil {
		if e.status != nil && slices.ContainsFunc(e.status.Problems, func(problem string) bool { return strings.Contains(problem, err.Error()) }) {
			return // the daemon has said the same
		}
		e.report(Failure, "set `engine` or `provider` in "+e.configFile()+" to the library's id or path, with the `options` and `env` that it needs", "%s: %v", p.Name, err)
		return
	}
	switch e.inSoftware[p.Name] = found.Software; {
	case len(found.Algorithms) > 0:
		e.report(OK, "", "%s: %s loads, and does %s", p.Name, found.Description, strings.Join(found.Algorithms, ", "))
	case len(p.Held) > 0:
		e.report(OK, "", "%s: %s loads; its keys were not tried, since that could spend a PIN", p.Name, found.Description)
	default:
		e.report(Warning, "name one under `keys`, with `load`", "%s: %s works only with keys that it holds", p.Name, found.Description)
	}
}

// openSSLDropIn names the drop-in that a known module needs, or is empty.
func openSSLDropIn(p config.Provider) string {
	switch name := strings.TrimSuffix(filepath.Base(p.Engine+p.Provider), ".so"); name {
	case "qatengine", "qatprovider":
		return "qat"
	case "cavium":
		return "nitrox"
	case "afalg":
		return name
	}
	return ""
}

// unasked are the modules that a draft loads only if it is told to: OpenSSL's own, ours, and those that need a key or a token named.
var unasked = regexp.MustCompile(`^(legacy|fips|padlock|loader_attic|capi|afalg|dasync|ossltest|gost.*|oqs.*|(lib)?pkcs11.*|(lib)?tpm2.*|` + id + `)$`)

func findOpenSSLModules() (modules []ossl.Module) {
	for _, named := range []func(string) ossl.Module{
		func(id string) ossl.Module { return ossl.Module{Engine: id} },
		func(id string) ossl.Module { return ossl.Module{Provider: id} },
	} {
		files, _ := os.ReadDir(named(id).Folder(os.Environ())) // a missing folder has none
		for _, file := range files {
			if name, isLibrary := strings.CutSuffix(file.Name(), ".so"); isLibrary && !unasked.MatchString(name) {
				modules = append(modules, named(name))
			}
		}
	}
	return modules
}

// An openSSLDraft holds entries of providers: those that go before cpu, and those that go after.
type openSSLDraft struct {
	devices, software string
	remarks           []string
}

func draftOpenSSL(ctx context.Context, o DraftOptions, tokens []candidate) (d openSSLDraft, err error) {
	modules, names := o.OpenSSL, []string{"cpu", "fallback"}
	if len(o.Modules)+len(modules) == 0 {
		modules = findOpenSSLModules()
	}
	for _, c := range tokens {
		names = append(names, c.name)
	}
	for _, m := range modules {
		setting, value := "engine", &m.Engine
		if m.Engine == "" {
			setting, value = "provider", &m.Provider
		}
		if strings.Contains(*value, "/") || strings.HasSuffix(*value, ".so") {
			if *value, err = filepath.Abs(*value); err != nil {
				return d, err
			}
		} else if file := m.File(os.Environ()); file != m.File(nil) { // the daemon will not have this environment
			*value = file
		}
		found, err := inspectApart(ctx, m, nil)
		if err != nil && len(o.OpenSSL) > 0 {
			return d, err
		} else if err != nil {
			d.remarks = append(d.remarks, "left out: "+err.Error())
			continue
		}
		stem := regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(strings.TrimSuffix(filepath.Base(*value), ".so")), "_")
		name := stem
		for n := 2; slices.Contains(names, name); n++ {
			name = fmt.Sprintf("%s-%d", stem, n)
		}
		names = append(names, name)
		entry := fmt.Sprintf("  # %s\n  - name: %q\n    type: openssl\n    %s: %+q\n", plain.Text(found.Description), name, setting, *value)
		if len(found.Algorithms) == 0 {
			d.remarks = append(d.remarks, name+" works only with keys that it holds: name one under `keys` with `load`, and add any `options` and `pin_file` that it needs")
		}
		if found.Software {
			d.software += entry
		} else {
			d.devices += entry
			d.remarks = append(d.remarks, fmt.Sprintf("give %s the `profile` of its device, and check it with `p11accel verify`", name))
		}
	}
	return d, nil
}
