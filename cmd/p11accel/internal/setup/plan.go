package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyrun"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/whole"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/internal/regular"
)

const (
	maxFile = 64 << 20
	// patience bounds a command, which may wait for a daemon to open thousands of keys.
	patience = 3 * time.Minute
)

// A plan is the changes of one run. Making it changes nothing.
type plan struct {
	Options
	record   *record
	entry    *entry // the program's, in the record
	services []*proxyrun.Service

	drafts         []*draft
	joins, leaves  []membership
	restartsDaemon bool                // to give it a new socket
	touched        []*proxyrun.Service // those that a rollback must start afresh
	notes          []string
}

func (p *plan) note(format string, args ...any) { p.notes = add(p.notes, fmt.Sprintf(format, args...)) }

func (p *plan) say(format string, args ...any) {
	fmt.Fprintln(p.Out, plain.Text(fmt.Sprintf(format, args...)))
}

// open returns the one draft of a file, which need not exist.
func (p *plan) open(path string) (*draft, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if i := slices.IndexFunc(p.drafts, func(d *draft) bool { return d.path == path }); i >= 0 {
		return p.drafts[i], nil
	}
	text, err := regular.ReadFile(path, maxFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if p.record.Files[path] == nil {
		p.record.Files[path] = new(written)
	}
	d := &draft{path: path, existed: err == nil, before: string(text), after: string(text), written: p.record.Files[path]}
	if d.isTorn() {
		return nil, fmt.Errorf("%s has only one of the two comments around setup's lines: put the other back, as %q or %q", path, beginMark, endMark)
	}
	p.drafts = append(p.drafts, d)
	return d, nil
}

// edit is open for a file that only this proxy needs changed.
func (p *plan) edit(path string) (*draft, error) {
	d, err := p.open(path)
	if err == nil {
		p.entry.Files = add(p.entry.Files, d.path)
	}
	return d, err
}

func (p *plan) changed() []*draft {
	return slices.DeleteFunc(slices.Clone(p.drafts), func(d *draft) bool { return !d.changes() })
}

func (p *plan) isEmpty() bool {
	return len(p.changed())+len(p.joins)+len(p.leaves) == 0 && !p.restartsDaemon
}

func (p *plan) show() {
	for _, d := range p.changed() {
		switch {
		case d.removes():
			p.say("Delete %s", d.path)
			continue
		case d.existed:
			p.say("Edit %s", d.path)
		default:
			p.say("Create %s", d.path)
		}
		for _, line := range difference(d.before, d.after) {
			p.say("  %s", strings.ReplaceAll(line, "\t", "    "))
		}
	}
	for _, m := range p.joins {
		p.say("Add the user %s to the group %s", m.User, m.Group)
	}
	for _, m := range p.leaves {
		p.say("Take the user %s out of the group %s", m.User, m.Group)
	}
	if p.restartsDaemon && hasSystemd() {
		p.say("Restart p11accel.service for its change of sockets; callers wait meanwhile")
	}
	for _, s := range p.running() {
		p.say("%s", takeUpText(s))
	}
}

// difference lists the lines that go and come, so that none of the operator's others is shown: it may hold a password.
func difference(before, after string) (lines []string) {
	split := func(text string) []string {
		return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	}
	only := func(sign string, these, others []string) {
		count := map[string]int{}
		for _, line := range others {
			count[line]++
		}
		// The lines outside blocks are the same on both sides, so they are matched first.
		inside := blocksIn(these)
		for _, turn := range []bool{false, true} {
			for i, line := range these {
				if inside[i] != turn {
					continue
				}
				if count[line]--; count[line] < 0 {
					lines = append(lines, sign+line)
				}
			}
		}
	}
	only("- ", split(before), split(after))
	only("+ ", split(after), split(before))
	return lines
}

// inverse is the plan that puts everything back as this one found it.
func (p *plan) inverse() *plan {
	back := &plan{Options: p.Options, joins: p.leaves, leaves: p.joins, restartsDaemon: p.restartsDaemon}
	for _, d := range slices.Backward(p.changed()) {
		back.drafts = append(back.drafts, &draft{path: d.path, before: d.after, after: d.before, written: &written{Created: !d.existed}})
	}
	return back
}

// write makes the changes that no running program notices. It goes on after a
// failure, so that the inverse of a plan that was half made does all that it can.
func (p *plan) write(ctx context.Context) (err error) {
	for _, d := range p.changed() {
		if now, _ := os.ReadFile(d.path); string(now) == d.after { // a missing file is an empty one
			continue
		}
		if d.removes() {
			err = errors.Join(err, removeFile(d.path))
			if filepath.Ext(filepath.Dir(d.path)) == ".d" {
				_ = os.Remove(filepath.Dir(d.path)) // unless it has other drop-ins
			}
		} else {
			err = errors.Join(err, writeFile(d.path, d.after))
		}
	}
	for _, m := range p.joins {
		err = errors.Join(err, run(ctx, "gpasswd", "--add", m.User, m.Group))
	}
	for _, m := range p.leaves {
		if m.holds() {
			err = errors.Join(err, run(ctx, "gpasswd", "--delete", m.User, m.Group))
		}
	}
	return err
}

// renewSockets has systemd open and close the sockets in chroots, and gives the daemon those that there now are.
func (p *plan) renewSockets(ctx context.Context) error {
	if !p.restartsDaemon || !hasSystemd() {
		return nil
	}
	// A socket is stopped while systemd still knows its unit, which removes the file.
	for _, d := range p.changed() {
		if filepath.Dir(d.path) == unitFolder && !d.hasBlock() {
			_ = run(ctx, "systemctl", "stop", "--", filepath.Base(d.path)) // it may never have started
			_ = run(ctx, "systemctl", "reset-failed", "--", filepath.Base(d.path))
		}
	}
	if err := run(ctx, "systemctl", "daemon-reload"); err != nil {
		return err
	}
	if run(ctx, "systemctl", "is-active", "--quiet", "p11accel.socket") != nil {
		return nil //nolint:nilerr // the operator has stopped it, and its start will bring the other sockets
	}
	return run(ctx, "systemctl", "restart", "p11accel.service")
}

func hasSystemd() bool { return exists("/run/systemd/system") }

func run(ctx context.Context, program string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if out, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("`%s %s` failed: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}

func writeFile(path, text string) error {
	if folder := filepath.Dir(path); !exists(folder) {
		if err := errors.Join(os.Mkdir(folder, 0o755), os.Chmod(folder, 0o755)); err != nil {
			return err
		}
	}
	return whole.Write(path, []byte(text), whole.Mine(0o644))
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func add[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
