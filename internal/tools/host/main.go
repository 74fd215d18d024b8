// Command host boots a throwaway Debian 12 under systemd, and runs a shell or
// the given command in it. The checkout's build folder is at /mnt/build, so
// after `make package` the packages are in /mnt/build/dist. It needs root.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hosttest"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "host:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	checkout, err := daemontest.Root()
	if err != nil {
		return err
	}
	h, err := hosttest.Boot(ctx, map[string]string{"/mnt/build": filepath.Join(checkout, "build")})
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "The host is up until this command ends. From another terminal: nsenter -t %d -m -p -n -u -i -C\n", h.PID)
	if len(args) == 0 {
		args = []string{"bash"}
		signal.Ignore(syscall.SIGINT) // it is meant for a program in the shell
	}
	cmd := h.Command(args...)
	cmd.Env = append(cmd.Env, "TERM="+os.Getenv("TERM"))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	ended := make(chan error, 1)
	go func() { ended <- cmd.Run() }()
	select {
	case err = <-ended:
	case <-ctx.Done():
	}
	return errors.Join(err, h.Close())
}
