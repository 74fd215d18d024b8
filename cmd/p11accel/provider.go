package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/control"
)

func newProviderCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{Use: "provider", Short: "Take a provider out of service, or return it"}
	for _, action := range []struct {
		name, short, outcome string
		command              control.Command[string, control.None]
	}{
		{"disable", "Drain a provider, and send it no work until it is enabled or the daemon restarts", "is drained and disabled", control.DisableProvider},
		{"enable", "Return a disabled provider to service", "is enabled", control.EnableProvider},
		{"retry", "Allow one more try of a PIN that the token rejected", "is logged in", control.RetryProvider},
	} {
		cmd.AddCommand(&cobra.Command{
			Use:   action.name + " NAME",
			Short: action.short,
			Args:  argsAsInUse,
			RunE: func(cmd *cobra.Command, args []string) error {
				_, err := ask(cmd.Context(), g, action.command, args[0])
				if err == nil {
					_, err = fmt.Fprintln(cmd.OutOrStdout(), plain.Text(args[0]), action.outcome)
				}
				return err
			},
		})
	}
	return cmd
}
