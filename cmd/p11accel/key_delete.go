package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/ipc/control"
)

func newKeyDeleteCommand(g *globals) *cobra.Command {
	var r control.Removal
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Destroy a generated or imported key, with its retired versions",
		Args:  argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			command := control.DeleteKey
			if r.Name = args[0]; r.IfUnused || r.Retired {
				command = control.DeleteKeyIf
			}
			removed, err := ask(cmd.Context(), g, command, r)
			if err != nil {
				return inDoubt(err)
			}
			if r.Retired {
				say(cmd.OutOrStdout(), "deleted %s of key %s", count(removed.Retired, "retired version"), r.Name)
			} else {
				say(cmd.OutOrStdout(), "deleted key %s", r.Name)
			}
			for _, h := range removed.Holders {
				say(cmd.ErrOrStderr(), "warning: process %d of user %s still holds it, and its requests now fail: give that program another key and reload it", h.PID, h.User)
			}
			if removed.References != nil {
				say(cmd.ErrOrStderr(), "warning: a proxy that reads %s can no longer use it, and will not start again with it", strings.Join(removed.References, " or "))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&r.Forget, "forget", false, "for a key on a token, drop its name but leave it there")
	cmd.Flags().BoolVar(&r.IfUnused, "if-unused", false, "fail, and delete nothing, if a program holds it")
	cmd.Flags().BoolVar(&r.Retired, "retired", false, "delete only the versions that have been replaced")
	return cmd
}
