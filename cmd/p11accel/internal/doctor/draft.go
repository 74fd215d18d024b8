package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/hsm/ossl"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/internal/plain"
)

// usualModules are where accelerators' modules install themselves without telling p11-kit.
var usualModules = []string{
	"/usr/lib/64/libpkcs11.so.1", "/opt/cloudhsm/lib/libcloudhsm_pkcs11.so",
	"/usr/lib/softhsm/libsofthsm2.so", "/usr/lib64/pkcs11/libsofthsm2.so",
	"/usr/lib/*/pkcs11/libopencryptoki.so", "/usr/lib64/opencryptoki/libopencryptoki.so",
}

// notAccelerators are registered modules that hold certificates or a person's keys, or are our own.
var notAccelerators = regexp.MustCompile(`p11-kit-(trust|proxy|client)|gnome-keyring|opensc|` + id)

// DraftOptions say where to look.
type DraftOptions struct {
	Modules []string      // in place of those that are found
	OpenSSL []ossl.Module // likewise
	// PINFiles are by token label. The label "" serves if only one token needs a PIN.
	PINFiles map[string]string
	Folder   string // where the configuration will be, and NAME.pin files are looked for
}

// A candidate is a token that could be a provider.
type candidate struct {
	token.Listing
	name, module, token, pinFile string
	profiles                     []string
}

// Draft returns a configuration that works as it stands, and what the operator
// should know. A token that lacks a PIN file is written as a comment.
func Draft(ctx context.Context, o DraftOptions) (config string, remarks []string, err error) {
	found, remarks, err := findTokens(ctx, o)
	if err == nil {
		err = assignPINs(found, o)
	}
	if err != nil {
		return "", nil, err
	}
	others, err := draftOpenSSL(ctx, o, found)
	if err != nil {
		return "", nil, err
	}
	remarks = append(remarks, others.remarks...)
	var devices, software []candidate
	for _, c := range found {
		if c.Software {
			software = append(software, c)
		} else {
			devices = append(devices, c)
		}
		if c.lacksPIN() {
			remarks = append(remarks, fmt.Sprintf("token %q needs a PIN, so its entry is a comment: pass --pin-file, or edit the entry", c.Label))
		}
	}
	remarks = append(remarks, pairCounters(ctx, devices)...)

	var b strings.Builder
	b.WriteString("# p11accel's configuration. `p11accel config check` checks it.\nversion: 1\n\n")
	b.WriteString("# Programs keep the work that they do faster themselves, unless it would reach a device.\noffload: when-faster\n\n")
	b.WriteString("# Work goes to the first provider that is healthy and can do it.\nproviders:\n")
	for _, c := range devices {
		c.write(&b)
	}
	b.WriteString(others.devices + "  - name: cpu\n    type: cpu\n" + others.software)
	for _, c := range software { // after cpu, which is faster
		c.write(&b)
	}
	return b.String(), remarks, nil
}

func (c candidate) lacksPIN() bool { return c.NeedsPIN && !c.Keypad && c.pinFile == "" }

func (c candidate) write(b *strings.Builder) {
	fmt.Fprintf(b, "  # %s\n", plain.Text(c.Description))
	lines := []string{"- name: " + c.name, "  type: pkcs11", fmt.Sprintf("  module: %+q", c.module), fmt.Sprintf("  token: %+q", c.token)}
	if c.NeedsPIN && !c.Keypad {
		lines = append(lines, fmt.Sprintf("  pin_file: %+q", cmp.Or(c.pinFile, c.name+".pin")))
	}
	if env := c.env(); env != nil {
		lines = append(lines, "  env: ["+strings.Join(env, ", ")+"]")
	}
	if len(c.profiles) > 0 {
		lines = append(lines, "  profile: ["+strings.Join(c.profiles, ", ")+"]")
	}
	for _, line := range lines {
		if c.lacksPIN() {
			line = "# " + line
		}
		fmt.Fprintln(b, " ", line)
	}
}

// env returns, quoted, the variables by which the module found this token. A service would lack them.
func (c candidate) env() (settings []string) {
	isTPM := strings.Contains(filepath.Base(c.module), "tpm2_pkcs11")
	for _, v := range []struct {
		name            string
		applies, isPath bool
	}{
		{"SOFTHSM2_CONF", strings.Contains(c.Description, "SoftHSM"), true},
		{"TPM2_PKCS11_STORE", isTPM, true},
		{"TPM2_PKCS11_TCTI", isTPM, false},
		{"TPM2_PKCS11_BACKEND", isTPM, false},
	} {
		value := os.Getenv(v.name)
		if value == "" || !v.applies {
			continue
		}
		if v.isPath {
			value, _ = filepath.Abs(value) // it was just used, so there is a working directory
		}
		settings = append(settings, fmt.Sprintf("%+q", v.name+"="+value))
	}
	return settings
}

func findTokens(ctx context.Context, o DraftOptions) (found []candidate, remarks []string, err error) {
	modules, asked := o.Modules, len(o.Modules)+len(o.OpenSSL) > 0
	if !asked {
		modules = findModules()
	}
	taken := map[string]bool{"cpu": true, "fallback": true}
	for _, module := range modules {
		if module, err = filepath.Abs(module); err != nil {
			return nil, nil, err
		}
		tokens, err := listTokens(ctx, moduleSettings{Module: module}, nil)
		if err != nil && strings.HasSuffix(err.Error(), "init_string") { // only the text comes back from the child
			err = fmt.Errorf("%w, which `config init` cannot guess: write this provider's entry yourself, as tokens.md shows for NSS", err)
		}
		if err != nil && asked {
			return nil, nil, err
		}
		if err != nil {
			remarks = append(remarks, "left out: "+err.Error())
		} else if len(tokens) == 0 {
			remarks = append(remarks, module+" shows you no initialised token")
		}
		for _, t := range tokens {
			stem := strings.Trim(regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(t.Label), "-"), "-")
			if stem == "" || stem[0] <= '9' {
				stem = "token" + stem
			}
			name := stem
			for n := 2; taken[name]; n++ {
				name = fmt.Sprintf("%s-%d", stem, n)
			}
			taken[name] = true
			found = append(found, candidate{Listing: t, name: name, module: module, token: tokenSetting(t, tokens)})
		}
	}
	return found, remarks, nil
}

// assignPINs never guesses between tokens, since a wrong PIN costs one of their tries.
func assignPINs(found []candidate, o DraftOptions) error {
	for i := range found {
		if _, err := os.Stat(filepath.Join(o.Folder, found[i].name+".pin")); err == nil && o.Folder != "" {
			found[i].pinFile = found[i].name + ".pin"
		}
	}
	for label, file := range o.PINFiles {
		var matches []*candidate
		for i, c := range found {
			if c.NeedsPIN && (label == "" || label == c.Label) {
				matches = append(matches, &found[i])
			}
		}
		if len(matches) == 0 {
			return noTokenFor(file, found)
		}
		if len(matches) > 1 {
			return fmt.Errorf("%d tokens could take the PIN in %s: name one by its label, as in --pin-file LABEL=%[2]s", len(matches), file)
		}
		path, err := filepath.Abs(file)
		if err == nil {
			_, err = os.Stat(path)
		}
		if err != nil {
			return fmt.Errorf("--pin-file: %w", err)
		}
		matches[0].pinFile = path
	}
	return nil
}

func noTokenFor(pinFile string, found []candidate) error {
	var labels []string
	for _, c := range found {
		if c.NeedsPIN {
			labels = append(labels, c.Label)
		}
	}
	if labels == nil {
		return fmt.Errorf("no token needs a PIN: leave out --pin-file %s", pinFile)
	}
	return fmt.Errorf("no token that needs a PIN has the label given for %s: the labels are %q", pinFile, labels)
}

// findModules returns each module that p11-kit knows or that is in a usual place, once.
func findModules() (modules []string) {
	patterns := slices.Clone(usualModules)
	for _, folder := range p11KitFolders {
		files, _ := filepath.Glob(folder + "/*.module") // the pattern is sound
		for _, file := range files {
			if module := registeredModule(file); filepath.IsAbs(module) {
				patterns = append(patterns, module)
			} else if module != "" {
				patterns = append(patterns, "/usr/lib/*/pkcs11/"+module, "/usr/lib64/pkcs11/"+module)
			}
		}
	}
	seen := map[string]bool{}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern) // a bad pattern matches nothing
		for _, path := range paths {
			if target, err := filepath.EvalSymlinks(path); err == nil && !seen[target] && !notAccelerators.MatchString(filepath.Base(target)) {
				seen[target], modules = true, append(modules, path)
			}
		}
	}
	return modules
}
