package main

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/doctor"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/rehearse"
	"github.com/p11accel/p11accel/internal/plain"
)

func newDoctorCommand(g *globals) *cobra.Command {
	var options doctor.Options
	cmd := g.reports(&cobra.Command{
		Use:   "doctor [PROXY-CONFIGURATION...]",
		Short: "Find what keeps this host from offloading, and print the fix",
		Long: `Check the socket, the configuration, modules, tokens, PIN state, pools, counters, the
systemd sandbox, the CPU, OpenSSL and p11accel's own PKCS#11 module, and print
the fix for each fault. The module signs one test message with a named key.

Given the configuration of nginx, HAProxy, Apache, stunnel or OpenSSL, also look
there for the mistakes that turn offload off in silence. Each key that a proxy
names is loaded as it would load it, and signs as its user, inside its chroot,
against its certificate. The proxy's environment comes from systemd or from its
running process; where neither tells, this shell's stands in.

It changes nothing and tries no PIN. It exits 1 if there is a failure.`,
		Example: "  sudo p11accel doctor /etc/nginx/nginx.conf\n  p11accel doctor --user haproxy",
		RunE: func(cmd *cobra.Command, proxies []string) (err error) {
			options.Socket, options.Proxies, options.Notices = g.socket, proxies, cmd.ErrOrStderr()
			findings := doctor.Examine(cmd.Context(), options)
			if g.json {
				err = printJSON(cmd.OutOrStdout(), findings)
			} else {
				printFindings(cmd.OutOrStdout(), findings)
			}
			if err == nil && slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Failure }) {
				return &exitError{code: exitFailure}
			}
			return err
		},
	})
	cmd.Flags().StringVar(&options.Config, "config", "", "the daemon's configuration `FILE` (default: the running daemon's)")
	cmd.Flags().StringArrayVar(&options.Users, "user", nil, "a `USER` who must be able to open the socket")
	return cmd
}

func printFindings(w io.Writer, findings []doctor.Finding) {
	totals := map[doctor.Status]int{}
	for _, f := range findings {
		totals[f.Status]++
		fmt.Fprintf(w, "%-8s %s: %s\n", f.Status, f.Check, plain.Text(f.Message))
		if f.Fix != "" {
			fmt.Fprintf(w, "%-8s fix: %s\n", "", plain.Text(f.Fix))
		}
	}
	fmt.Fprintf(w, "%s, %s\n", count(totals[doctor.Failure], "failure"), count(totals[doctor.Warning], "warning"))
}

func newListTokensCommand() *cobra.Command {
	return &cobra.Command{
		Use:    doctor.ListCommand,
		Short:  "List a module's tokens for doctor and config init, which start this themselves",
		Hidden: true,
		Args:   argsAsInUse,
		RunE:   func(*cobra.Command, []string) error { return doctor.ListTokens() },
	}
}

func newTryModuleCommand() *cobra.Command {
	return &cobra.Command{
		Use:    doctor.TryCommand,
		Short:  "Use the PKCS#11 module through crypto11 for doctor, which starts this itself",
		Hidden: true,
		Args:   argsAsInUse,
		RunE:   func(*cobra.Command, []string) error { return doctor.TryModule() },
	}
}

func newRehearseCommand() *cobra.Command {
	return &cobra.Command{
		Use:    rehearse.Command,
		Short:  "Use keys as a proxy would for doctor and key adopt, which start this themselves",
		Hidden: true,
		Args:   argsAsInUse,
		RunE:   func(*cobra.Command, []string) error { return rehearse.Act() },
	}
}
