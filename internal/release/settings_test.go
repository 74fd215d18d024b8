package release

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// The examples name modules and PINs that only their own hosts have.
var (
	exampleModule = regexp.MustCompile(`(?m)^( +module:) /.*$`)
	examplePIN    = regexp.MustCompile(`(?m)^( +pin_file:) .*$`)
)

// settingFacts checks each configuration, and serves one to see that its settings take effect.
func settingFacts(t *testing.T, _, daemon build) facts {
	s, f := prepareSite(t, daemon, "testdata/stored"), facts{}
	check(t, s.WriteFile("count", []byte("5\n")))
	host := strings.NewReplacer("$SOFTHSM", s.store.Module, "$GROUP", strconv.Itoa(os.Getegid()), "$ADDRESS", freeAddress(t), "$DIR", s.Dir)
	configs := contents(t, "testdata/configs")
	for name, config := range configs {
		if strings.HasPrefix(name, "example-") {
			config = examplePIN.ReplaceAllString(exampleModule.ReplaceAllString(config, "$1 $$SOFTHSM"), "$1 files/web.pin")
		}
		config = host.Replace(config)
		for encoding, text := range map[string]string{"plain": config, "BOM and CRLF": "\ufeff" + strings.ReplaceAll(config, "\n", "\r\n")} {
			check(t, s.WriteFile(name, []byte(text)))
			if r := s.Run("config", "check", "--config", name); r.Err != nil {
				t.Errorf("%s: %v", encoding, r.Err)
			} else {
				f.add("%s is accepted as %s", name, encoding)
			}
		}
	}

	check(t, s.Configure(host.Replace(configs["served.yaml"])))
	check(t, s.Restart(t.Context()))
	status := decode[struct {
		Sockets, Problems []string
		Policy            string
		Legacy            bool
		RequireHardware   bool `json:"require_hardware"`
	}](t, s.Run("status", "--json"))
	f.add("served: policy %s, legacy %t, require_hardware %t", status.Policy, status.Legacy, status.RequireHardware)
	for _, socket := range status.Sockets {
		info, err := os.Stat(socket)
		check(t, err)
		f.add("served: %s has mode %o", filepath.Base(socket), info.Mode().Perm())
	}
	for _, provider := range []string{"card0", "cpu"} {
		f.add("served: %s is %s", provider, s.state(t, provider))
	}
	for _, k := range decode[[]listedKey](t, s.Run("key", "list", "--json")) {
		f.add("served: key %q is %s, uses %v", k.Name, k.Type, k.Uses)
	}
	for _, statistic := range []string{"count", "bulk"} {
		f.add("served: kstat prints %q", s.MustRun(t, "kstat", "-p", "-s", statistic))
	}
	_, err := os.Stat(filepath.Join(s.Dir, "kept", "state.json"))
	f.add("served: state_dir is used: %t", err == nil)
	first, _, _ := strings.Cut(s.Log(), "\n")
	var entry map[string]any
	check(t, json.Unmarshal([]byte(first), &entry))
	for name := range entry {
		if strings.HasPrefix(name, "@") {
			f.add("served: a log entry has %s", name)
		}
	}
	return f
}
