package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/setup"
)

func newSetupCommand(g *globals) *cobra.Command {
	var dryRun, undo bool
	programs := []string{string(proxyconf.Nginx), string(proxyconf.HAProxy), string(proxyconf.Apache), string(proxyconf.Stunnel)}
	cmd := &cobra.Command{
		Use:   "setup nginx|haproxy|apache|stunnel",
		Short: "Turn offload on for the distribution's package of a proxy",
		Long: `Load p11accel's provider from the system's openssl.cnf, let the proxy's workers
open the daemon's socket, also in a chroot, and have the running proxy take that
up. nginx and HAProxy keep their connections. Apache and stunnel are restarted.

Each change is shown. If the proxy's own test or its restart fails, everything
is put back. Run it again after changing the proxy's user, chroot or maxconn:
it changes only what is missing.

--undo takes out what setup added, and keeps your own edits. It refuses while
the proxy uses keys that are in the daemon.`,
		Example:   "  p11accel setup haproxy --dry-run\n  sudo p11accel setup nginx",
		ValidArgs: programs,
		Args: func(cmd *cobra.Command, args []string) error {
			if err := argsAsInUse(cmd, args); err != nil || slices.Contains(programs, args[0]) {
				return err
			}
			return fmt.Errorf("setup knows nginx, haproxy, apache and stunnel, and not %q: proxies.md says which other programs work, and how", args[0])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			options := setup.Options{Program: proxyconf.Program(args[0]), Socket: g.socketPath(), DryRun: dryRun, Out: cmd.OutOrStdout()}
			if undo {
				return setup.Undo(cmd.Context(), options)
			}
			return setup.Do(cmd.Context(), options)
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the changes, and make none")
	cmd.Flags().BoolVar(&undo, "undo", false, "take out what setup added for this proxy")
	return cmd
}

func newExplainRemovalCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "explain-removal",
		Short:  "Say what removing the package does to this host's proxies, for its preremove script",
		Hidden: true,
		Args:   argsAsInUse,
		Run:    func(cmd *cobra.Command, _ []string) { setup.ExplainRemoval(cmd.Context(), cmd.OutOrStdout()) },
	}
}
