package service

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const someone = 54321

// openFolder is a temporary folder that every user can reach.
func openFolder(t *testing.T) string {
	if os.Geteuid() != 0 {
		t.Skip("only root can take another user's rights")
	}
	dir := t.TempDir()
	t.Chdir(dir)
	run(t, "chmod 755 . ..; touch empty")
	return dir
}

func run(t *testing.T, line string) {
	t.Helper()
	if out, err := exec.Command("sh", "-ec", line).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
}

func as(cmd *exec.Cmd, groups ...uint32) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: someone, Gid: someone, Groups: groups}}
	return cmd
}

func command(err error) string {
	return regexp.MustCompile("`(.*)`").FindStringSubmatch(err.Error())[1]
}

func TestTheAdviceGivesAccess(t *testing.T) {
	openFolder(t)
	d, _ := ForUser("54321")
	for _, c := range []struct{ path, layout string }{
		{"root's key", `install -m 600 empty "root's key"`},
		{"own", "install -m 0 -o 54321 empty own"},
		{"grouped", "install -m 600 -g 54321 empty grouped"},
		{"live/key", "mkdir -m 700 live archive archive/www; install -m 600 empty archive/www/1; ln -s ../archive/www/1 live/key"},
	} {
		run(t, c.layout)
		err := d.Reads(c.path, Secret)
		if err == nil || as(exec.Command("cat", c.path)).Run() == nil {
			t.Fatalf("%s: %v", c.path, err)
		}
		run(t, command(err))
		proxy := &Daemon{uid: someone + 1, groups: d.groups}
		if proxy.Reads(c.path, Secret) == nil {
			t.Errorf("%s: the advice gave it to the daemon's group", c.path)
		}
		if err, actual := d.Reads(c.path, Secret), as(exec.Command("cat", c.path)).Run(); err != nil || actual != nil {
			t.Errorf("%s after the advice: %v, %v", c.path, err, actual)
		}
	}

	run(t, "install -m 640 -g 54322 empty shared; install -m 644 empty open; mkdir state")
	if err := d.Reads("shared", Secret); err == nil || command(err) != "usermod -aG 54322 54321" {
		t.Errorf("a group that others need: %v", err)
	}
	run(t, d.Conceal("open"))
	if other, _ := ForUser("54322"); d.Reads("open", Secret) != nil || other.Reads("open", Secret) == nil {
		t.Error("a concealed file is not the daemon's alone")
	}
	if err := d.Owns("archive"); err == nil || strings.Contains(err.Error(), "chown") {
		t.Errorf("a folder that is not the daemon's to take: %v", err)
	}
	run(t, command(d.Owns("state")))
	if err := d.Owns("state"); err != nil {
		t.Error(err)
	}
	run(t, "mkdir -m 700 closed; install -m 644 own closed/file; mkdir closed/b; echo other > closed/b/file")
	path := os.Getenv("PATH")
	t.Setenv("PATH", "") // a host without setfacl
	secret, public := d.Reads("closed/file", Secret), d.Reads("closed/file", Public)
	namesake := d.Reads("closed/b/file", Secret)
	t.Setenv("PATH", path)
	run(t, strings.ReplaceAll(command(secret)+" && "+command(namesake), "/etc/p11accel/", "")+" && "+command(public))
	run(t, `cmp closed/file "copies$PWD/closed/file" && cmp closed/b/file "copies$PWD/closed/b/file"`)
	if err := errors.Join(d.Reads("copies"+os.Getenv("PWD")+"/closed/file", Secret), d.Reads("closed/file", Public)); err != nil {
		t.Error(err)
	}
	if groups, _ := os.Getgroups(); os.Getuid() != 0 || slices.Contains(groups, someone) {
		t.Error("the daemon's identity has leaked")
	}
}

func TestWhoTheDaemonIs(t *testing.T) {
	dir := openFolder(t)
	config := filepath.Join(dir, "etc/c.yaml")
	run(t, "mkdir -p etc/systemd/system/p11accel.service.d state; touch etc/c.yaml serve; chown 54323 state")
	if d := find(dir, config, ""); d != nil {
		t.Errorf("with nothing to go by: %+v", d)
	}
	if d := find(dir, config, "state"); d.uid != 54323 {
		t.Errorf("by the state folder: %+v", d)
	}

	run(t, `printf '[Service]\nExecStart=/usr/bin/p11accel serve --config `+dir+`/etc/other.yaml\nUser=54324\nInaccessiblePaths=-`+dir+`/serve\n' > etc/systemd/system/p11accel.service
		printf '[Service]\nSupplementaryGroups=54325\nProtectHome=yes\n' > etc/systemd/system/p11accel.service.d/more.conf`)
	d := find(dir, config, "state")
	if d.uid != 54324 || !slices.Contains(d.groups, 54325) || !strings.Contains(d.hides("/etc/link", "/home/key"), "ProtectHome") {
		t.Errorf("by the service: %+v", d)
	}
	if err := d.Reads("serve", Secret); err == nil || !strings.Contains(err.Error(), "InaccessiblePaths") {
		t.Error(err)
	}

	// A shell under the daemon's name stands in for it, and waits for its input to end.
	run(t, "cp /bin/sh p11accel; echo 'echo up; read line' > serve")
	process := as(exec.Command("./p11accel", "serve", "--config=etc/c.yaml"), 54326)
	input, _ := process.StdinPipe()
	output, _ := process.StdoutPipe()
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { input.Close(); _ = process.Wait() }()
	if _, err := output.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	if d := find(dir, config, "state"); d.uid != someone || !slices.Equal(d.groups, []int{someone, 54326}) || d.Reads(config, Secret) != nil {
		t.Errorf("by its process: %+v", d)
	}
}
