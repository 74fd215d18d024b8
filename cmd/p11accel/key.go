package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

func newKeyCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{Use: "key", Short: "Manage named keys"}
	cmd.AddCommand(newKeyListCommand(g), newKeyGenerateCommand(g), newKeyImportCommand(g),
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
		rows = append(rows, []string{k.Name, cmp.Or(k.Type, "?"), strings.Join(k.Uses, ","), cmp.Or(k.Location, "-")})
	}
	err := printTable(w, rows)
	for _, k := range keys {
		if k.Problem != "" {
			fmt.Fprintln(w, "problem:", plain.Text(k.Problem))
		}
	}
	return err
}

func newKeyDeleteCommand(g *globals) *cobra.Command {
	var forget bool
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Destroy a generated or imported key",
		Args:  argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			_, err := ask(cmd.Context(), g, control.DeleteKey, control.Removal{Name: args[0], Forget: forget})
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), "deleted key", plain.Text(args[0]))
			}
			return inDoubt(err)
		},
	}
	cmd.Flags().BoolVar(&forget, "forget", false, "for a key on a token, drop its name but leave it there")
	return cmd
}

func newKeyRefCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:     "ref NAME",
		Short:   "Print the PEM reference file that stands in for a key in a proxy",
		Example: "  p11accel key ref www > /etc/ssl/www.key",
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			l, err := g.dial(cmd.Context())
			if err != nil {
				return err
			}
			defer l.Close()
			var key ipc.OpenedKey
			if err := l.Call(cmd.Context(), &ipc.OpenKey{Name: args[0]}, &key); err != nil {
				return err
			}
			if err := checkSigningKey(args[0], key.Info.Key); err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(keyfile.MarshalReference(key.Info.Name, key.Info.SPKI))
			return err
		},
	}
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
