package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/link"
)

// TestScripts runs the scenarios in testdata against the built program. $LIB holds
// the libraries. Besides testscript's own commands they have:
//
//	token LABEL      make a SoftHSM token, and set $MODULE, $PIN and $PIN_FILE
//	expand FILE      replace $NAME in a file
//	ready            wait for the daemon that `exec p11accel serve &` started
//	exits N ARG...   run p11accel, which must exit with N
func TestScripts(t *testing.T) {
	binary, err := daemontest.Binary()
	if err != nil {
		t.Fatal(err)
	}
	lib, err := daemontest.Libs()
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			short, err := os.MkdirTemp("", "p11accel") // $WORK is too long for a socket
			env.Defer(func() { os.RemoveAll(short) })
			env.Setenv("P11ACCEL_SOCKET", filepath.Join(short, "s"))
			env.Setenv("STATE_DIRECTORY", filepath.Join(env.WorkDir, "state"))
			env.Setenv("PATH", filepath.Dir(binary)+":"+os.Getenv("PATH"))
			env.Setenv("LIB", lib)
			env.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0")
			return err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"token": makeToken, "expand": expandFile, "ready": awaitDaemon, "exits": expectExit,
		},
	})
}

func makeToken(ts *testscript.TestScript, _ bool, args []string) {
	store, err := hsmtest.NewStore(ts.MkAbs("tokens"))
	ts.Check(err)
	token, err := store.NewToken(args[0])
	ts.Check(err)
	ts.Setenv("SOFTHSM2_CONF", token.Config)
	ts.Setenv("MODULE", token.Module)
	ts.Setenv("PIN_FILE", token.PINFile)
	ts.Setenv("PIN", hsmtest.PIN)
}

func expandFile(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(os.Expand(ts.ReadFile(args[0]), ts.Getenv)), 0o600))
}

func awaitDaemon(ts *testscript.TestScript, _ bool, _ []string) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for {
		l, err := link.Dial(ctx, ts.Getenv("P11ACCEL_SOCKET"), "test")
		if err == nil {
			l.Close()
			return
		}
		ts.Check(ctx.Err())
		time.Sleep(10 * time.Millisecond)
	}
}

func expectExit(ts *testscript.TestScript, _ bool, args []string) {
	code, err := 0, ts.Exec("p11accel", args[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	if ts.Check(err); strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}
