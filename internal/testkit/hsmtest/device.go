package hsmtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A Device is a token of any make, with all that a process needs to reach it.
// Its methods use software that is not ours, and fail the test on an error.
type Device struct {
	Module, Label, PINFile string
	InitString             string
	Env                    []string
	// Enter, if it is set, is a command that runs its arguments where the token can be seen.
	Enter []string

	t      testing.TB
	pin    string // as the tools take it
	addKey func(label string)
	labels func() []string
}

// AddKey has the token's own tools store an RSA-2048 key.
func (d *Device) AddKey(label string) { d.addKey(label) }

// Labels lists the label of each object that those tools see.
func (d *Device) Labels() []string { return d.labels() }

func newDevice(t testing.TB, module, label, pinFile string, env ...string) *Device {
	d := &Device{Module: module, Label: label, PINFile: pinFile, Env: env, t: t, pin: PIN}
	d.addKey = func(label string) {
		d.tool("--pin", d.pin, "--keypairgen", "--key-type", "rsa:2048", "--label", label, "--id", fmt.Sprintf("%x", label))
	}
	d.labels = func() []string { return matches(`(?m)^ *label: +(.*)$`, d.tool("--pin", d.pin, "--list-objects")) }
	return d
}

// Device returns the token as one. A card's keys are added and listed behind its rules.
func (token *Token) Device(t testing.TB) *Device {
	d := newDevice(t, token.softHSM, token.Label, token.PINFile, token.Env())
	front := *d
	front.Module = token.Module
	return &front
}

func (d *Device) tool(args ...string) string {
	d.t.Helper()
	return d.run(append([]string{"pkcs11-tool", "--module", d.Module, "--token-label", d.Label}, args...)...)
}

func (d *Device) command(args ...string) *exec.Cmd {
	args = slices.Concat(d.Enter, args)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), d.Env...)
	return cmd
}

func (d *Device) run(args ...string) string {
	d.t.Helper()
	text, err := output(d.command(args...))
	check(d.t, err)
	return text
}

// serve runs a server until the test ends, and waits until ready says that it answers.
func (d *Device) serve(ready func() bool, args ...string) (pid int) {
	d.t.Helper()
	var log strings.Builder
	cmd := d.command(args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &log, &log, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(d.t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // it is killed, or else its log says why it ended
		close(exited)
	}()
	stop := func() {
		_ = cmd.Process.Kill()
		<-exited
	}
	d.t.Cleanup(stop)
	for patience := time.After(time.Minute); !ready(); {
		select {
		case <-time.After(10 * time.Millisecond):
			continue
		case <-exited:
		case <-patience:
			stop()
		}
		d.t.Fatalf("%s did not start: %s", args[0], &log)
	}
	return cmd.Process.Pid
}

func exists(path string) func() bool {
	return func() bool {
		_, err := os.Stat(path)
		return err == nil
	}
}

func matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// inNewFolder returns a device whose module is a library of a Debian package, and a folder for its state.
func inNewFolder(t testing.TB, library, debianPackage, pin string) (*Device, string) {
	t.Helper()
	module, err := findLibrary(library, debianPackage)
	check(t, err)
	dir := tempDir(t)
	d := newDevice(t, module, "web", filepath.Join(dir, "pin"))
	check(t, os.Mkdir(dir, 0o755))
	check(t, os.WriteFile(d.PINFile, []byte(pin+"\n"), 0o600))
	d.pin = pin
	return d, dir
}
