// Package docs_test holds the manual to the product.
package docs_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func pages() []string         { return append(must(filepath.Glob("*.md")), "../README.md") }
func read(path string) string { return string(must(os.ReadFile(path))) }

func matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func blocks(language, page string) []string {
	return matches("(?ms)^```"+language+"\n(.*?)^```", read(page))
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages() {
		for _, link := range matches(`\]\(([^):]+)\)`, read(page)) {
			target, anchor, _ := strings.Cut(link, "#")
			if target = filepath.Join(filepath.Dir(page), target); strings.HasPrefix(link, "#") {
				target = page
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !regexp.MustCompile("(?mi)^#+ `?"+strings.ReplaceAll(anchor, "-", `\W+`)+`\W*$`).MatchString(read(target)) {
				t.Errorf("%s: %s has no such heading", page, link)
			}
		}
		if page != "../README.md" && !strings.Contains(read("../README.md"), "(docs/"+page+")") {
			t.Errorf("the README does not list %s", page)
		}
	}
}

func TestMakeTargetsExist(t *testing.T) {
	database, _ := exec.Command("make", "-C", "..", "-pq", "no-such-target").Output()
	for _, page := range pages() {
		for _, target := range matches("(?m)(?:`|^|sudo )make ([a-z0-9-]+)(?:`|$| +[#A-Z])", read(page)) {
			if !strings.Contains(string(database), "\n"+target+":") {
				t.Errorf("%s: there is no `make %s`", page, target)
			}
		}
	}
}

func TestEveryCommandIsListed(t *testing.T) {
	var walk func(path ...string)
	walk = func(path ...string) {
		help := string(must(exec.Command(must(daemontest.Binary()), append(path, "--help")...).Output()))
		lists := matches(`(?s)Available Commands:\n(.*?)\n\n`, help)
		if name := strings.Join(path, " "); len(lists) == 0 && !strings.Contains(read("commands.md"), "`"+name+"`") {
			t.Errorf("commands.md does not list %q", name)
		}
		for _, name := range matches(`(?m)^  (\S+)`, strings.Join(lists, "")) {
			if name != "help" && name != "completion" {
				walk(append(path, name)...)
			}
		}
	}
	walk()
}

func TestConfigurationsLoad(t *testing.T) {
	for _, page := range pages() {
		for _, text := range blocks("yaml", page) {
			// Some examples show only a provider's counters.
			if strings.HasPrefix(text, "    ") {
				text = "providers:\n  - name: card0\n" + text
			}
			if !strings.Contains(text, "type:") && strings.Contains(text, "profile:") {
				text = regexp.MustCompile(`(?m)^  - name: .*\n`).ReplaceAllString(text, "${0}    type: pkcs11\n    module: m.so\n    token: web\n")
			}
			path := filepath.Join(t.TempDir(), "p11accel.yaml")
			must(0, os.WriteFile(path, []byte(text), 0o600))
			if _, err := config.Load(path); err != nil {
				t.Errorf("%s: %v\n%s", page, err, text)
			}
		}
	}
}

// The pages' p11accel commands run in order, on a host that has the providers and files that they name.
func TestCommandsRun(t *testing.T) {
	for _, page := range pages() {
		var commands []string
		for _, block := range blocks("sh", page) {
			if !strings.HasPrefix(block, "#!") {
				commands = append(commands, matches(`(?m)^(?:sudo )?(p11accel .*?) *(?: #.*)?$`, block)...)
			}
		}
		if len(commands) > 0 {
			t.Run(filepath.Base(page), func(t *testing.T) {
				t.Parallel()
				runPage(t, commands)
			})
		}
	}
}

var (
	endless = regexp.MustCompile(`^(p11accel kstat .*\D) \d+( \d+)?$`)
	// These may rightly answer no.
	judges = regexp.MustCompile(`^p11accel (verify|doctor)`)
	// These would change this very host, so only their flags are tried. The package's system tests run them on another.
	changesHost = regexp.MustCompile(`^p11accel setup |^p11accel key (adopt|renew|import|ref|backup|restore) .*(/etc/(haproxy|apache2|stunnel|letsencrypt|lego)|/root/|/var/backups/)`)
)

func runPage(t *testing.T, commands []string) {
	id := must(proxytest.NewIdentity(t.TempDir(), "www", proxytest.RSA2048))
	cfg := "providers:\n"
	for _, device := range [][]string{{"card0", "ccp"}, {"t2", "ncp"}, {"nitrox", "nitrox-sdk"}} {
		name, profile := device[0], device[1]
		if regexp.MustCompile(`\b(` + name + `|` + profile + `0)\b`).MatchString(strings.Join(commands, " ")) {
			card := hsmtest.Simulated(t, name, profile)
			cfg += fmt.Sprintf("  - {name: %s, type: pkcs11, module: %q, token: %[1]s, pin_file: %[3]q, profile: %s, counters: {path: %q}}\n",
				name, card.Module, card.PINFile, profile, card.CounterPath(profile))
		}
	}
	lib := must(daemontest.Libs())
	d := daemontest.New(t, daemontest.Options{Config: cfg + "  - {name: cpu, type: cpu}\n", Files: map[string][]byte{"www.key": []byte(read(id.KeyFile))}})
	nginx := must(proxytest.Start(t.Context(), proxytest.Options{Snippet: "nginx-engine.conf", Identity: id, Lib: lib, Socket: d.Socket}))
	defer func() { must(0, nginx.Stop()) }()
	_, port, _ := strings.Cut(nginx.Addr, ":")
	local := strings.NewReplacer("https://localhost/", "--noproxy '*' --cacert "+id.CertFile+" https://localhost:"+port+"/",
		"/etc/nginx/nginx.conf", nginx.ConfigFile, "/etc/ssl/", "",
		"openssl speed", "openssl speed -seconds 1", "p11accel speed", "p11accel speed -seconds 0.05", "--json all", "--json --provider cpu all")

	for _, command := range commands {
		command = strings.ReplaceAll(command, "/etc/letsencrypt/live/www.example.com/privkey.pem", "www.key")
		if changesHost.MatchString(command) {
			command += " --help"
		}
		cmd := exec.Command("sh", "-c", local.Replace(endless.ReplaceAllString(command, "$1 1 2")))
		cmd.Dir, cmd.Env = d.Dir, append(d.Environ(), "PATH="+filepath.Dir(d.Binary)+":"+os.Getenv("PATH"), "OPENSSL_ENGINES="+lib+"/engines-3")
		r := daemontest.Run(cmd)
		if judged := judges.MatchString(command) && r.Code != 2 && r.Stdout != ""; r.Code != 0 && !judged {
			t.Errorf("%s: %v", command, r.Err)
		}
	}
}
