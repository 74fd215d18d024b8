// Command p11accel is the crypto offload daemon, and the commands that talk to it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/reach"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/client"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// version is set by the Makefile.
var version = "devel"

// Exit codes that every command shares.
const (
	exitFailure = 1
	exitUsage   = 2 // also a daemon that cannot be reached
)

func main() { os.Exit(run(os.Args[1:])) }

func newRootCommand() *cobra.Command {
	g := new(globals)
	root := &cobra.Command{
		Use:     "p11accel",
		Short:   "Offload RSA and ciphers to an accelerator, and prove that it did the work",
		Version: version,
		// run prints errors, so that it can keep foreign text harmless.
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVar(&g.socket, "socket", "", "the daemon's socket `PATH` (default $P11ACCEL_SOCKET, else "+ipc.DefaultSocket+")")
	root.AddCommand(
		newServeCommand(g),
		newEngineCommand(g),
		newKstatCommand(g),
		newVerifyCommand(g),
		newSpeedCommand(g),
		newStatusCommand(g),
		newTopCommand(g),
		newDoctorCommand(g),
		newSetupCommand(g), newExplainRemovalCommand(),
		newListTokensCommand(), newTryModuleCommand(), newRehearseCommand(),
		newKeyCommand(g),
		newProviderCommand(g),
		newConfigCommand(g),
		newCACommand(g),
		newVersionCommand(g),
		newManualCommand(),
		newWorkerCommand(),
	)
	return root
}

func run(args []string) int {
	root := newRootCommand()
	root.SetArgs(args)
	began := false
	noteBeginning(root, &began)
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	code := exitFailure
	if exit, ok := errors.AsType[*exitError](err); ok {
		code, err = exit.code, exit.err
	} else if !began {
		code, err = exitUsage, fmt.Errorf("%w\nRun '%s --help' for usage", err, cmd.CommandPath())
	} else if errors.Is(err, link.ErrBroken) {
		code = exitUsage
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "p11accel:", plain.Lines(err.Error()))
	}
	return code
}

// noteBeginning sets began once a command's own code runs, so that any error
// before that is one of usage. It also makes a group refuse unknown subcommands.
func noteBeginning(cmd *cobra.Command, began *bool) {
	if body := cmd.RunE; body != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*began = true
			return body(cmd, args)
		}
	} else if cmd.HasParent() && cmd.HasSubCommands() {
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(*cobra.Command, []string) error { return errors.New("a subcommand is needed") }
	}
	for _, child := range cmd.Commands() {
		noteBeginning(child, began)
	}
}

// argsAsInUse requires one argument for each word after the command's own in its Use.
func argsAsInUse(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	switch {
	case len(args) < len(names):
		return fmt.Errorf("missing %s: write %s %s", strings.Join(names[len(args):], " and "), cmd.CommandPath(), strings.Join(names, " "))
	case len(args) == len(names):
		return nil
	case cmd.Flags().Lookup("config") != nil:
		return fmt.Errorf("unexpected argument %q: a configuration file goes after --config", args[len(names)])
	}
	return fmt.Errorf("unexpected argument %q", args[len(names)])
}

// An exitError ends the program with a code, after printing err unless it is nil.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.code, e.err) }

func usageError(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

// globals are the flags that commands share.
type globals struct {
	socket string
	json   bool
	brief  bool // no flag: see [reach.Options]
}

// reports gives cmd the --json flag.
func (g *globals) reports(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&g.json, "json", false, "print JSON")
	return cmd
}

func (g *globals) socketPath() string { return ipc.SocketPath(g.socket, "") }

func (g *globals) dial(ctx context.Context) (*link.Link, error) {
	return connect(ctx, g, func(ctx context.Context, socket string) (*link.Link, error) {
		return link.Dial(ctx, socket, "cli")
	})
}

// client is dial for a command that uses a key.
func (g *globals) client(ctx context.Context) (*client.Client, error) {
	return connect(ctx, g, func(ctx context.Context, socket string) (*client.Client, error) {
		return client.Dial(ctx, client.Options{Socket: socket})
	})
}

// connect reaches the daemon, or fails with the exit code for that.
func connect[C any](ctx context.Context, g *globals, dial func(context.Context, string) (*C, error)) (*C, error) {
	c, err := reach.Dial(ctx, reach.Options{Socket: g.socketPath(), Brief: g.brief, Notices: os.Stderr}, dial)
	if err != nil {
		return nil, &exitError{exitUsage, err}
	}
	return c, nil
}

// ask runs one command on a connection of its own.
func ask[In, Out any](ctx context.Context, g *globals, c control.Command[In, Out], in In) (out Out, err error) {
	l, err := g.dial(ctx)
	if err != nil {
		return out, err
	}
	defer l.Close()
	return c.Call(ctx, l, in)
}
