package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/named"
	"github.com/p11accel/p11accel/ipc/control"
)

func newKeyDeleteCommand(g *globals) *cobra.Command {
	var r control.Removal
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Destroy a generated or imported key, with its retired versions",
		Args:  argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			r.Name = args[0]
			return g.withKeys(cmd, func(_ context.Context, keys named.Keys) error { return deleteKey(cmd, g, keys, r) })
		},
	}
	cmd.Flags().BoolVar(&r.Forget, "forget", false, "for a key on a token, drop its name but leave it there")
	cmd.Flags().BoolVar(&r.IfUnused, "if-unused", false, "fail, and delete nothing, if a program holds it or a running proxy names it")
	cmd.Flags().BoolVar(&r.Retired, "retired", false, "delete only the versions that have been replaced")
	return cmd
}

func deleteKey(cmd *cobra.Command, g *globals, keys named.Keys, r control.Removal) error {
	var idle []string
	// If it cannot be shown, the deletion says why or needs nothing of this.
	if key, err := control.ShowKey.Call(cmd.Context(), keys.Link, r.Name); err == nil && key.Managed && len(key.Holders) == 0 && !r.Retired {
		idle = named.RunningWith(cmd.Context(), key, g.socketPath())
	}
	if r.IfUnused && idle != nil {
		return fmt.Errorf("key %q is in use, so nothing was deleted: the configuration of %s names it", r.Name, strings.Join(idle, " and "))
	}
	command := control.DeleteKey
	if r.IfUnused || r.Retired {
		command = control.DeleteKeyIf
	}
	removed, err := command.Call(cmd.Context(), keys.Link, r)
	if err != nil {
		return inDoubt(err)
	}
	if r.Retired {
		say(cmd.OutOrStdout(), "deleted %s of key %s", count(removed.Retired, "retired version"), r.Name)
	} else {
		say(cmd.OutOrStdout(), "deleted key %s", r.Name)
	}
	for _, h := range removed.Holders {
		idle = append(idle, fmt.Sprintf("process %d of user %s", h.PID, h.User))
	}
	for _, holder := range idle {
		say(cmd.ErrOrStderr(), "warning: %s still holds it, and its requests now fail: give that program another key and reload it", holder)
	}
	if removed.References != nil {
		say(cmd.ErrOrStderr(), "warning: a proxy that reads %s can no longer use it, and will not start again with it", strings.Join(removed.References, " or "))
	}
	return nil
}
