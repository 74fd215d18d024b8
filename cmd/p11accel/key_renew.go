package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/named"
	"github.com/p11accel/p11accel/ipc/link"
)

func newKeyRenewCommand(g *globals) *cobra.Command {
	return g.reports(&cobra.Command{
		Use:   "renew FOLDER",
		Short: "Import again the keys that came from a folder, and rewrite their references",
		Long: `Import again the keys that came from a folder, or from one file, and rewrite their references.

This is for an ACME client's hook, which then reloads the proxies. It prints a line for each
such key. With none, it prints nothing and succeeds. It is always safe to run again.`,
		Example: "  p11accel key renew /etc/letsencrypt/live/www.example.com",
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "" {
				return usageError("FOLDER is empty: name the folder that the keys were imported from")
			}
			return g.withKeys(cmd, func(ctx context.Context, keys named.Keys) error {
				outcomes, err := keys.Renew(ctx, args[0])
				renewed := []named.Outcome{}
				for _, out := range outcomes {
					if warn(cmd, out.Warnings); out.Name != "" {
						renewed = append(renewed, out)
					}
				}
				if g.json {
					return cmp.Or(printJSON(cmd.OutOrStdout(), renewed), unfinished(err))
				}
				for _, out := range renewed {
					if out.Same {
						say(cmd.OutOrStdout(), "key %s is up to date", out.Name)
					} else {
						say(cmd.OutOrStdout(), "key %s has a new version, %s", out.Name, out.Type)
					}
					for _, path := range out.Written { // an ACME client takes standard error for a fault
						say(cmd.OutOrStdout(), "rewrote %s", path)
					}
					if out.Problem != "" {
						say(cmd.ErrOrStderr(), "problem: %s", out.Problem)
					}
				}
				return unfinished(err)
			})
		},
	})
}

// reportFiles tells what a change did besides the key.
func reportFiles(cmd *cobra.Command, out named.Outcome) {
	for _, path := range out.Written {
		say(cmd.ErrOrStderr(), "rewrote %s", path)
	}
	warn(cmd, out.Warnings)
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		say(cmd.ErrOrStderr(), "warning: %s", warning)
	}
}

// unfinished is [inDoubt] for a command that has files to write after the daemon's part.
func unfinished(err error) error {
	if errors.Is(err, link.ErrBroken) {
		return fmt.Errorf("%w; once the daemon is back, run this again to finish it", err)
	}
	return err
}
