package release

import (
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

// commandFacts runs each command, for its exit code and the shape of its JSON.
func commandFacts(t *testing.T, caller, daemon build) facts {
	s, f := newShowcase(t, caller, daemon), facts{}
	note := func(when, command string, r daemontest.Result) {
		// Whether doctor finds a fault depends on the host.
		if !strings.HasPrefix(command, "doctor") {
			f.add("%s%s: exits %d", when, command, r.Code)
		}
		if words := strings.Fields(command); slices.Contains(words, "--json") {
			report, _, _ := strings.Cut(command, " --json")
			f.addShape(report+" --json: ", "", decode[any](t, r))
		}
	}
	run := func(when string, commands ...string) {
		for _, command := range commands {
			note(when, command, s.Run(strings.Fields(command)...))
		}
	}
	// A machine too busy to time a probe gets "could not tell", and may be asked again.
	probe := func(when, command string) {
		r := s.Run(strings.Fields(command)...)
		for tries := 0; r.Code == 3 && tries < 8; tries++ {
			r = s.Run(strings.Fields(command)...)
		}
		note(when, command, r)
	}
	check(t, s.WriteFile("bad.yaml", []byte("polcy: ordered\n")))
	check(t, s.WriteFile("nginx.conf", []byte("events {}\nhttp { server { listen 443 ssl; ssl_certificate_key rsa.key; } }\n")))

	run("",
		"--version", "version --json", "frobnicate", "key", "status --frobnicate", "status --socket absent",
		"status --json", "top --json --interval 100ms", "top --count 1 --interval 100ms",
		"engine --json -c -t -v cpu card", "engine -ctv cpu", "engine absent",
		"kstat --json", "kstat -p -m p11accel -i 0 -n cpu -s rsaprivate", "kstat -c bridge :::/^rsa/", "kstat -n cpu -s absent -m p11accel", "kstat -s x :::y",
		"kstat -m n2cp",
		"key generate --json made --type p256 --uses sign --allow-user nobody", "key generate made", "key generate other --type rot13", "key generate",
		"key import --json brought rsa.key --certificate rsa.crt --provider card", "key import other absent.key",
		"key list --json", "key ref made", "key ref absent", "key csr made --subject /CN=a --dns a.example --ip 192.0.2.1", "key csr absent",
		"key delete made", "key delete absent", "key delete www", "key delete brought --forget",
		"config check --json --config p11accel.yaml", "config check --json --config bad.yaml", "config check --config absent.yaml",
		"doctor --json --config p11accel.yaml --user nobody nginx.conf",
		"serve --config bad.yaml", "serve --socket-mode 999", "serve",
		"verify --json --provider cpu rsa2048", "verify --json --provider blind aes-128-cbc", "verify --json -- true", "verify rot13",
		"speed --json -seconds 0.02 -provider card rsa2048 aes-128-gcm -bytes 1024", "speed -mr -elapsed -seconds 0.02 -multi 2 -provider cpu -evp sha256 -bytes 64",
		"speed --json --advise -seconds 0.02 -provider cpu -bytes 1024 aes-128-gcm", "speed -seconds 0",
		"provider retry cpu", "provider disable absent",
	)
	probe("", "verify --json --provider card rsa2048")
	s.card.Set(hsmtest.AllSoftware, 1)
	probe("the card idles: ", "verify --json --provider card rsa2048")

	run("", "provider disable card")
	run("the card is disabled: ", "status --json", "engine --json -t card", "speed --json -seconds 0.02 -provider card rsa2048")
	run("", "provider enable card")

	check(t, s.Configure(strings.Replace(string(readFile(t, s.ConfigFile)), "file: rsa.key", `uri: "pkcs11:object=absent"`, 1)))
	s.Binary = daemon.binary
	check(t, s.Restart(t.Context()))
	s.Binary = caller.binary
	run("a key is missing: ", "key list --json", "status --json")
	return f
}

// addShape notes the path and type of everything in a JSON value.
func (f facts) addShape(prefix, path string, value any) {
	kind := "null"
	switch value := value.(type) {
	case map[string]any:
		kind = "object"
		for name, field := range value {
			switch {
			// These are keyed by statistic.
			case strings.HasSuffix(path, ".operations"), strings.HasSuffix(path, ".fallbacks"):
				name = "*"
			// This is null unless offload wins on this machine.
			case name == "wins_from_bytes" && field == nil:
				field = 0.0
			// speed gives this only on a busy machine.
			case name == "warning" && path == "":
				continue
			}
			f.addShape(prefix, path+"."+name, field)
		}
	case []any:
		kind = "array"
		for _, element := range value {
			f.addShape(prefix, path+"[]", element)
		}
	case string:
		kind = "string"
	case float64:
		kind = "number"
	case bool:
		kind = "boolean"
	}
	f.add("%s$%s %s", prefix, path, kind)
}
