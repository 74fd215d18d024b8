package config

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func keyFolder(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for _, args := range []string{
		"req -x509 -subj /CN=a -newkey ec -pkeyopt group:P-256 -noenc -keyout a.key -out a.crt",
		"genpkey -algorithm ec -pkeyopt group:P-256 -out b.key",
		"genrsa -out small.key 512",
	} {
		cmd := exec.Command("openssl", strings.Fields(args)...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	return dir
}

func TestCheckPassesASoundConfiguration(t *testing.T) {
	token := hsmtest.SoftHSM(t, "web")
	problems := Check(write(t, keyFolder(t), "c.yaml", `
legacy: true
socket_group: root
providers:
  - {name: a, type: pkcs11, module: `+token.Module+`, token: web, pin_file: `+token.PINFile+`, user: nobody}
keys:
  - {name: a, file: a.key, certificate: a.crt, allow: {users: [root, 54321], groups: root}}
  - {name: b, uri: "pkcs11:token=web;object=b"}
  - {name: c, file: small.key}`))
	if len(problems) > 0 {
		t.Error(problems)
	}
}

func TestCheckKnowsWhetherTheCPUHasTheKernel(t *testing.T) {
	problems := Check(write(t, t.TempDir(), "c.yaml", "providers: [{name: cpu, type: cpu, kernel: ifma}]"))
	if warned := strings.Contains(fmt.Sprint(problems), "no AVX-512 IFMA"); warned == cpu.HasIFMA() {
		t.Errorf("with IFMA %t: %v", cpu.HasIFMA(), problems)
	}
}

func TestCheckFindsEverythingAtOnce(t *testing.T) {
	t.Setenv("CREDENTIALS_DIRECTORY", "")
	dir := keyFolder(t)
	write(t, dir, "empty.pin", "\r\n")
	if err := os.Chmod(write(t, dir, "open.pin", "1234\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	lines := [][2]string{
		{"polcy: ordered", "did you mean"},
		{"socket_group: no-such-group", `no group "no-such-group"`},
		{"state_dir: a.key", "not a folder"},
		{"providers:"},
		{"  - name: a"},
		{"    type: pkcs11"},
		{"    token: web"},
		{"    module: none.so", "none.so: no such file"},
		{"    pin_file: empty.pin", "is empty"},
		{"    user: no-such-user", `no user "no-such-user"`},
		{"  - {name: b, type: pkcs11, token: web, module: a.crt,", "not a shared library"},
		{"     pin_file: open.pin}", "warning: providers[1].pin_file: every user"},
		{"  - {name: c, type: pkcs11, token: web, module: /bin/sh,", "warning: providers[2].module: /bin/sh has no C_GetFunctionList"},
		{"     pin_file: $CREDENTIALS_DIRECTORY/c.pin}", "warning: providers[2].pin_file: /run/credentials/p11accel.service/c.pin was not checked"},
		{"keys:"},
		{"  - {name: a, file: a.crt}", "this is a certificate"},
		{"  - {name: b, file: b.key, certificate: a.crt}", "is for another key"},
		{"  - {name: c, file: small.key}", "legacy: true"},
		{"  - {name: d, file: .}", "not a regular file"},
		{"  - {name: e, file: a.key, passphrase_file: none}", "none: no such file"},
		{"  - {name: f, file: a.key, allow: {users: no-such-user}}", "no user"},
		{`  - {name: g, uri: "pkcs11:token=webb;object=g"}`, "none of the key's providers"},
	}
	var content string
	for _, line := range lines {
		content += line[0] + "\n"
	}
	got := map[int]string{}
	for _, p := range Check(write(t, dir, "c.yaml", content)) {
		if got[p.Line] != "" {
			t.Errorf("a second problem on one line: %s", p)
		}
		got[p.Line] = p.String()
	}
	for i, line := range lines {
		if !strings.Contains(got[i+1], line[1]) || line[1] == "" && got[i+1] != "" {
			t.Errorf("line %d: got %q, want %q", i+1, got[i+1], line[1])
		}
	}
}

// Manifests and alert rules are YAML too, and live in folders of their own.
func TestEveryExampleLoads(t *testing.T) {
	var examples []string
	for _, pattern := range []string{"*.yaml", "devices/*.yaml", "package/p11accel.yaml"} {
		found, _ := filepath.Glob("../../configs/" + pattern)
		examples = append(examples, found...)
	}
	if len(examples) == 0 {
		t.Fatal("no examples found")
	}
	for _, path := range examples {
		if c, err := Load(path); err != nil {
			t.Error(err)
		} else if len(c.Warnings) > 0 {
			t.Error(c.Warnings)
		}
	}
}

func TestHolders(t *testing.T) {
	for _, c := range []struct {
		locator, token string
		want           bool
	}{
		{"pkcs11:token=web;object=www", "web", true},
		{"pkcs11:token=my;object=www", "my token", false},
		{"pkcs11:object=www", "web", true},
		{"pkcs11:serial=1;object=www", "web", true},
		{"pkcs11:token=web;serial=1;object=www", "pkcs11:token=web;serial=2", false},
	} {
		loader := Loader{Config: &Config{Providers: []Provider{{Name: "cpu", Type: TypeCPU}, {Name: "card", Type: TypePKCS11, Token: c.token}}}}
		if got, err := loader.Holders(c.locator, nil); slices.Equal(got, []string{"card"}) != c.want || (err == nil) != c.want {
			t.Errorf("%s on %s: got %v, %v", c.locator, c.token, got, err)
		}
	}
}

func TestCheckAsRootJudgesByTheDaemonsRights(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can take another user's rights")
	}
	dir := keyFolder(t)
	write(t, dir, "pin", "1234")
	path := write(t, dir, "c.yaml", `state_dir: state
providers: [{name: a, type: pkcs11, module: `+hsmtest.SoftHSM(t, "web").Module+`, token: web, pin_file: pin}]
keys: [{name: a, file: a.key, certificate: a.crt}, {name: b, file: b.key}]`)
	run := func(line string) {
		if out, err := exec.Command("sh", "-ec", "cd "+dir+"; "+line).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", line, err, out)
		}
	}
	run("chmod 755 . ..; chmod 600 *; chmod 644 b.key; install -d -o 54321 state")
	problems := Check(path)
	for _, want := range []string{"c.yaml: the daemon's user, 54321,", "pin_file: the daemon's", "keys[0].file: the daemon's", "certificate: the daemon's", "keys[1].file: every user"} {
		if !strings.Contains(problems.Error(), want) {
			t.Errorf("no %q in\n%v", want, problems)
		}
	}
	for _, p := range problems {
		run(strings.Split(p.Message, "`")[1])
	}
	if problems = Check(path); len(problems) > 0 {
		t.Errorf("after every advised command:\n%v", problems)
	}
}

func TestCheckReadsCertificatesAndPINsAsTheDaemonDoes(t *testing.T) {
	dir := keyFolder(t)
	other, _ := os.ReadFile(dir + "/b.key")
	certificate, _ := os.ReadFile(dir + "/a.crt")
	write(t, dir, "mixed.pem", string(other)+string(certificate))
	write(t, dir, "pin", "\uFEFF1234 \r\n\r\n")
	problems := Check(write(t, dir, "c.yaml", `providers: [{name: a, type: pkcs11, module: `+hsmtest.SoftHSM(t, "web").Module+`, token: web, pin_file: pin}]
keys: [{name: a, file: mixed.pem}]`))
	if len(problems) != 2 || !strings.Contains(problems[0].String(), "warning: providers[0].pin_file: the PIN") ||
		!problems[1].Warning || !strings.Contains(problems[1].Message, "is for another key") {
		t.Error(problems)
	}
}
