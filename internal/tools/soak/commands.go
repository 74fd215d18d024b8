package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/p11accel/p11accel/ipc/control"
)

// scratch starts the name of each key whose command may be cut short.
const scratch = "scratch"

// A stock is what the card and the state folder hold.
type stock struct {
	objects int
	files   string
}

func (r *rig) stock() (s stock, err error) {
	for _, folder := range []string{"keys", "pending"} {
		files, err := os.ReadDir(filepath.Join(r.daemon.StateDir, folder))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return s, err
		}
		for _, file := range files {
			s.files += " " + filepath.Join(folder, file.Name())
		}
	}
	s.objects, err = r.card.StoredObjects()
	return s, err
}

func (r *rig) scratchName() string {
	r.scratchKeys++
	r.books.doubt++ // a new key's trial is no handshake
	return fmt.Sprint(scratch, r.scratchKeys)
}

// keyCommand returns a generate, an import or a delete that is ready to start.
func (r *rig) keyCommand(ctx context.Context, s step) (*exec.Cmd, error) {
	if err := r.settle(ctx); err != nil {
		return nil, err
	}
	switch s.variant % 3 {
	case 0:
		return r.daemon.Command("key", "generate", r.scratchName(), "--type", "p256"), nil
	case 1:
		return r.daemon.Command("key", "import", r.scratchName(), r.spare.KeyFile), nil
	}
	var err error
	for range 3 { // the daemon never repeats a key command that a recovery cuts short
		name := r.scratchName()
		if err = r.daemon.Run("key", "import", name, r.spare.KeyFile).Err; err == nil {
			return r.daemon.Command("key", "delete", name), nil
		}
		if err := r.settle(ctx); err != nil {
			return nil, err
		}
	}
	return nil, err
}

// interrupt starts a command, and calls kill a moment after the daemon has taken it up.
func (r *rig) interrupt(ctx context.Context, s step, command *exec.Cmd, kill func()) error {
	if err := command.Start(); err != nil {
		return err
	}
	running, ended := context.WithCancel(ctx)
	defer ended()
	exited := make(chan struct{})
	go func() {
		_ = command.Wait() // it is meant to fail
		ended()
		close(exited)
	}()
	for running.Err() == nil && !r.commandUnderWay() {
		pause(running, longestCut/20)
	}
	pause(running, s.cut)
	if r.commandUnderWay() {
		r.cutShort++
	}
	kill()
	_ = command.Process.Kill() // it may have ended
	<-exited
	return nil
}

func (r *rig) commandUnderWay() bool {
	pending, _ := os.ReadDir(filepath.Join(r.daemon.StateDir, "pending"))
	return len(pending) > 0
}

func (r *rig) killKeyCommand(ctx context.Context, s step) error {
	command, err := r.keyCommand(ctx, s)
	if err != nil {
		return err
	}
	return r.interrupt(ctx, s, command, func() {})
}

func (r *rig) killDaemonInKeyCommand(ctx context.Context, s step) error {
	command, err := r.keyCommand(ctx, s)
	if err != nil {
		return err
	}
	return r.replaceDaemon(ctx, s, func() error { return r.interrupt(ctx, s, command, r.daemon.Kill) })
}

// checkOrphans deletes the scratch keys that the daemon knows, which must all
// be whole, and wants nothing else of them left.
func (r *rig) checkOrphans(ctx context.Context) error {
	if r.daemon.Await(ctx, func() bool { return !r.commandUnderWay() }) != nil {
		return errors.New("a key command's record stays in pending/")
	}
	listed := r.daemon.Run("key", "list", "--json")
	if listed.Err != nil {
		return listed.Err
	}
	var keys []control.Key
	if err := json.Unmarshal([]byte(listed.Stdout), &keys); err != nil {
		return err
	}
	for _, k := range keys {
		if !strings.HasPrefix(k.Name, scratch) {
			continue
		}
		if err := errors.Join(r.daemon.Run("key", "ref", k.Name).Err, r.daemon.Run("key", "delete", k.Name).Err); err != nil {
			return fmt.Errorf("a key command was left half done: %w", err)
		}
	}
	now, err := r.stock()
	if err == nil && now != r.firstStock {
		err = fmt.Errorf("key commands left orphans: the card and the state folder had %+v, and have %+v", r.firstStock, now)
	}
	return err
}
