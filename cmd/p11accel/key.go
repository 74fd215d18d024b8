package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/named"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

func newKeyCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{Use: "key", Short: "Manage named keys"}
	cmd.AddCommand(newKeyListCommand(g), newKeyGenerateCommand(g), newKeyImportCommand(g),
		newKeyShowCommand(g), newKeySetCommand(g), newKeyRenewCommand(g),
		newKeyBackupCommand(g), newKeyRestoreCommand(g), newKeyAdoptCommand(g),
		newKeyDeleteCommand(g), newKeyCSRCommand(g), newKeyRefCommand(g))
	return cmd
}

func newKeyListCommand(g *globals) *cobra.Command {
	return g.reports(&cobra.Command{
		Use:   "list",
		Short: "List the named keys that you may use",
		Args:  argsAsInUse,
		RunE: func(cmd *cobra.Command, _ []string) error {
			keys, err := ask(cmd.Context(), g, control.ListKeys, control.None{})
			if err != nil {
				return err
			}
			if g.json {
				return printJSON(cmd.OutOrStdout(), keys)
			}
			return printKeys(cmd.OutOrStdout(), keys)
		},
	})
}

func printKeys(w io.Writer, keys []control.Key) error {
	rows := [][]string{{"NAME", "TYPE", "USES", "LOCATION"}}
	for _, k := range keys {
		if k.Can == nil { // from a daemon that does not tell
			k.Can = k.Uses
		}
		rows = append(rows, []string{k.Name, cmp.Or(k.Type, "?"), cmp.Or(strings.Join(k.Can, ","), "-"), cmp.Or(k.Location, "-")})
	}
	err := printTable(w, rows)
	for _, k := range keys {
		if k.Problem != "" {
			fmt.Fprintln(w, "problem:", plain.Text(k.Problem))
		}
	}
	return err
}

// withKeys runs a command that has to do with files as well as the daemon.
func (g *globals) withKeys(cmd *cobra.Command, run func(context.Context, named.Keys) error) error {
	l, err := g.dial(cmd.Context())
	if err != nil {
		return err
	}
	defer l.Close()
	return run(cmd.Context(), named.Keys{Link: l})
}

func (g *globals) printKey(cmd *cobra.Command, key control.Key) error {
	if g.json {
		return printJSON(cmd.OutOrStdout(), key)
	}
	return printKeys(cmd.OutOrStdout(), []control.Key{key})
}

// say prints a line of which any part may be foreign text.
func say(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, plain.Text(fmt.Sprintf(format, args...)))
}

// checkSigningKey refuses a key that a TLS proxy could not use.
func checkSigningKey(name string, key op.Key) error {
	if a := key.Type.Algorithm(); a.Info().Private != op.Sign || a == op.DSA {
		return fmt.Errorf("key %q is %s, and this needs an RSA, ECDSA, Ed25519 or ML-DSA key", name, key)
	}
	return nil
}

// inDoubt is for a change to the keys, which the daemon may have made before it went away.
func inDoubt(err error) error {
	if errors.Is(err, link.ErrBroken) {
		return fmt.Errorf("%w; the change is whole or absent: once the daemon is back, `p11accel key list` shows which", err)
	}
	return err
}
