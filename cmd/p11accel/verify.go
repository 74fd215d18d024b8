package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/control/evidence"
	"github.com/p11accel/p11accel/ipc/link"
	"github.com/p11accel/p11accel/kstat"
)

// exitUnknown says that no row was software or partial, but not all were hardware.
const exitUnknown = 3

// noWork is the algorithm of the row that says that a command sent nothing.
const noWork = "none"

func newVerifyCommand(g *globals) *cobra.Command {
	var scope evidence.Scope
	cmd := g.reports(&cobra.Command{
		Use:   "verify [--provider NAME] [--key NAME] [ALG...] [-- COMMAND...]",
		Short: "Check from the device's own counters that hardware does the work",
		Long: `Check from the device's own counters that hardware does the work.

Each provider gets known work, and a verdict for each algorithm and key size:
hardware, software, partial or unknown. With a COMMAND, the work is whatever
reaches the daemon while that runs, and it is a failure if nothing does.

An ALG is a name such as rsa2048, ecdsap256, aes-128-cbc or sha256, a family such
as rsa or aes, or all. Without one, the usual algorithms are checked.

A key that a provider stores has a verdict of its own, and is probed as itself.
It signs only text that starts "p11accel probe", and the result is thrown away.

Exit 0 if every row is hardware, 1 if any is software or partial, and otherwise 3.
Exit 2 on a usage error or an unreachable daemon.`,
		Example: `  p11accel verify rsa2048 rsa4096
  p11accel verify --key www
  p11accel verify -- curl -so /dev/null https://localhost/`,
		RunE: func(cmd *cobra.Command, args []string) error {
			var command []string
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				if args, command = args[:dash], args[dash:]; len(command) == 0 {
					return usageError("give a command after --")
				}
			}
			if cmd.Flags().Changed("key") && scope.Key == "" {
				return usageError("give a key's name after --key")
			}
			scope.Algorithms = args
			return verify(cmd, g, scope, command)
		},
	})
	cmd.Flags().StringVar(&scope.Provider, "provider", "", "check only the provider with this `NAME`")
	cmd.Flags().StringVar(&scope.Key, "key", "", "check the key with this `NAME` itself")
	return cmd
}

func verify(cmd *cobra.Command, g *globals, scope evidence.Scope, command []string) error {
	l, err := g.dial(cmd.Context())
	if err != nil {
		return err
	}
	defer l.Close()
	var results []audit.Result
	var commandFailure error
	if command == nil {
		results, err = probeEach(cmd, l, scope)
	} else {
		results, err = observeCommand(cmd, l, scope, func() error {
			err := runObserved(cmd, g, command)
			if _, ran := errors.AsType[*exec.ExitError](err); ran {
				commandFailure = &exitError{exitFailure, fmt.Errorf("%s failed: %w", command[0], err)}
			} else if err != nil {
				return usageError("cannot run the command: %w", err)
			}
			return nil
		})
	}
	switch {
	case errors.Is(err, op.ErrInvalid), errors.Is(err, op.ErrUnknownKey), errors.Is(err, op.ErrDenied):
		return usageError("%w", err)
	case err != nil:
		return err
	case g.json:
		err = printJSON(cmd.OutOrStdout(), results)
	case results[0].Algorithm == noWork:
		_, err = fmt.Fprintln(cmd.OutOrStdout(), results[0].Reason)
	default:
		err = printResults(cmd.OutOrStdout(), results)
	}
	return cmp.Or(err, commandFailure, verdictExit(results))
}

// plan says of a key that cannot be reached that its verdict is unknown.
func plan(cmd *cobra.Command, l *link.Link, scope evidence.Scope) ([]audit.Check, error) {
	checks, err := evidence.VerifyPlan.Call(cmd.Context(), l, scope)
	switch code := op.CodeOf(err); {
	case scope.Key == "":
	case err == nil && slices.ContainsFunc(checks, func(c audit.Check) bool { return c.Key != scope.Key }):
		return nil, evidence.ErrNoKeyProbes
	case code == op.ErrUnavailable, code == op.ErrDeadline, code == op.ErrFailed, code == op.ErrUnsupported:
		return nil, &exitError{exitUnknown, fmt.Errorf("the verdict is unknown: %w", err)}
	}
	return checks, err
}

func probeEach(cmd *cobra.Command, l *link.Link, scope evidence.Scope) (results []audit.Result, err error) {
	checks, err := plan(cmd, l, scope)
	if err != nil {
		return nil, err
	}
	line := newProgressLine(cmd.ErrOrStderr())
	defer line.erase()
	for i, check := range checks {
		// A provider that takes no throwaway key has already been probed with a stored one.
		if check.Key != "" && slices.ContainsFunc(results, func(r audit.Result) bool {
			return r.Provider == check.Provider && r.Algorithm == check.Kind.String() && r.Key == check.Key && r.Server == check.Server
		}) {
			continue
		}
		what := fmt.Sprintf("verifying %s on %s (%d of %d)", workName(check.Kind.String(), check.Key), check.Provider, i+1, len(checks))
		line.show(what, kstat.Progress{})
		result, err := evidence.Watch(cmd.Context(), l, check, func(p kstat.Progress) { line.show(what, p) })
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}

// workName labels a verdict that may be about one key.
func workName(algorithm, key string) string {
	if key == "" {
		return algorithm
	}
	return algorithm + "/" + key
}

// observeCommand keeps one connection throughout, so that a restart of the
// daemon, which zeroes its tallies, is an error and not a wrong answer.
func observeCommand(cmd *cobra.Command, l *link.Link, scope evidence.Scope, run func() error) ([]audit.Result, error) {
	if _, err := plan(cmd, l, scope); err != nil {
		return nil, err
	}
	baseline, err := evidence.VerifyBegin.Call(cmd.Context(), l, scope)
	if err != nil {
		return nil, err
	}
	if err := run(); err != nil {
		return nil, err
	}
	line := newProgressLine(cmd.ErrOrStderr())
	stop := evidence.Follow(cmd.Context(), l, func(provider string, p kstat.Progress) { line.show("probing "+provider, p) })
	results, err := evidence.VerifyEnd.Call(cmd.Context(), l, baseline)
	stop()
	line.erase()
	if err != nil || len(results) > 0 {
		return results, err
	}
	what := "nothing reached the daemon"
	if scope.Provider != "" || scope.Key != "" || len(scope.Algorithms) > 0 {
		what = "none of the chosen work reached the daemon"
	}
	return []audit.Result{{Provider: cmp.Or(scope.Provider, "none"), Algorithm: noWork, Finding: kstat.Finding{
		Verdict: kstat.Software,
		Reason: what + " while the command ran, so nothing was offloaded: check the spelling of the engine's or provider's name, " +
			"that the program uses this socket, that `programs` does not leave it out, and that P11ACCEL_OFFLOAD covers the algorithm" + keptWork(cmd, l),
	}}}, nil
}

// keptWork is a further clause on why work may not have reached the daemon, or empty.
func keptWork(cmd *cobra.Command, l *link.Link) string {
	status, err := control.Status.Call(cmd.Context(), l, control.None{})
	if err != nil || len(status.Kept) == 0 {
		return ""
	}
	return plain.Text(". Or it is as configured: " + status.Explanation() + "; " + control.SendKept)
}

func runObserved(cmd *cobra.Command, g *globals, command []string) error {
	socket, err := filepath.Abs(g.socketPath())
	if err != nil {
		return err
	}
	child := exec.Command(command[0], command[1:]...)
	child.Env = append(os.Environ(), "P11ACCEL_SOCKET="+socket)
	child.Stdin, child.Stdout, child.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	if g.json {
		child.Stdout = child.Stderr
	}
	// Control-C reaches the command too. Outlive it, to say what it did.
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	defer signal.Stop(interrupts)
	return child.Run()
}

func printResults(w io.Writer, results []audit.Result) error {
	reading := func(n *uint64) string {
		if n == nil {
			return "-"
		}
		return strconv.FormatUint(*n, 10)
	}
	rows := [][]string{{"PROVIDER", "ALGORITHM", "VERDICT", "OPERATIONS", "COUNTER", "BEFORE", "AFTER"}}
	for _, r := range results {
		row := []string{r.Provider, workName(r.Algorithm, r.Key), string(r.Verdict), reading(&r.Operations), cmp.Or(r.Counter, "-"), reading(r.Before), reading(r.After)}
		if r.Server != "" {
			row = append(row, "(server "+r.Server+")")
		}
		if r.Simulated {
			row = append(row, "(simulated)")
		}
		rows = append(rows, row)
	}
	if err := printTable(w, rows); err != nil {
		return err
	}
	fmt.Fprintln(w)
	// Rows in a run with one reason, such as all of cpu's, share a line.
	for i := 0; i < len(results); {
		first := results[i]
		names := workName(first.Algorithm, first.Key)
		for i++; i < len(results) && results[i].Provider == first.Provider && results[i].Reason == first.Reason; i++ {
			names += ", " + workName(results[i].Algorithm, results[i].Key)
		}
		if _, err := fmt.Fprintln(w, plain.Text(fmt.Sprintf("%s %s: %s", first.Provider, names, first.Reason))); err != nil {
			return err
		}
	}
	return nil
}

func verdictExit(results []audit.Result) error {
	has := func(v kstat.Verdict) bool {
		return slices.ContainsFunc(results, func(r audit.Result) bool { return r.Verdict == v })
	}
	switch {
	case has(kstat.Software) || has(kstat.Partial):
		return &exitError{code: exitFailure}
	case has(kstat.Unknown):
		return &exitError{code: exitUnknown}
	}
	return nil
}
