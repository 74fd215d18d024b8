package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/named"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/ipc/control"
)

const unsettable = "allow, allow-user, allow-group, allow-client, providers, rate, certificate or source"

type setFlags struct {
	ruleFlags
	providers, unset []string
	source           control.Source
}

func newKeySetCommand(g *globals) *cobra.Command {
	var f setFlags
	cmd := g.reports(&cobra.Command{
		Use:   "set NAME",
		Short: "Change a key's rules or certificate",
		Long: `Change the rules or the certificate of a generated or imported key.

Each flag replaces that one setting, and the rest stay. The change is in force at once,
also for programs that have the key open.`,
		Example: "  p11accel key set www --allow-user www-data,haproxy --rate 500/s\n  p11accel key set www --certificate fullchain.pem\n  p11accel key set www --unset rate",
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := f.change(cmd, args[0])
			if err != nil {
				return err
			}
			return g.withKeys(cmd, func(ctx context.Context, keys named.Keys) error {
				out, err := keys.Set(ctx, c)
				if reportFiles(cmd, out); err == nil && (f.source.Key != "" || slices.Contains(f.unset, "source")) {
					err = keys.SetSource(ctx, c.Name, f.source)
				}
				if err != nil {
					return unfinished(err)
				}
				return showKey(cmd, g, keys, c.Name)
			})
		},
	})
	f.register(cmd, 0)
	flags := cmd.Flags()
	flags.StringSliceVar(&f.providers, "providers", nil, "the `LIST` of providers that may do the key's work")
	flags.StringVar(&f.source.Certificate, "certificate", "", "the `FILE` with the key's certificate and chain")
	flags.StringVar(&f.source.Key, "source", "", "the key `FILE` that key renew is to read")
	flags.StringVar(&f.source.Passphrase, "passphrase-file", "", "the `FILE` that holds the passphrase of either")
	flags.StringSliceVar(&f.unset, "unset", nil, "a `SETTING` to remove: "+unsettable)
	return cmd
}

func (f *setFlags) change(cmd *cobra.Command, name string) (control.KeyChange, error) {
	c, err := f.ruleFlags.change(cmd, name)
	if err == nil {
		err = refuseEmpty(cmd, "providers", "certificate", "source", "unset")
	}
	if err != nil {
		return c, err
	}
	if !slices.ContainsFunc([]string{"uses", "allow-user", "allow-group", "allow-client", "rate", "providers", "certificate", "source", "unset"}, cmd.Flags().Changed) {
		return c, usageError("nothing to change: give a flag such as --allow-user, --rate or --certificate")
	}
	if f.source.Key != "" {
		if info, err := os.Stat(f.source.Key); err != nil {
			return c, fmt.Errorf("--source: %w", err)
		} else if !info.Mode().IsRegular() {
			return c, fmt.Errorf("--source: %s is not a regular file: name the key's own", f.source.Key)
		}
	}
	c.Providers = f.providers
	lists := map[string]*[]string{"allow-user": &c.Users, "allow-group": &c.Groups, "allow-client": &c.Clients, "providers": &c.Providers}
	for _, setting := range f.unset {
		switch {
		case cmd.Flags().Changed(setting) || setting == "allow" && len(f.users)+len(f.groups)+len(f.clients) > 0:
			return c, usageError("--unset %s contradicts another flag: give one of them", setting)
		case lists[setting] != nil:
			*lists[setting] = []string{}
		case setting == "allow":
			c.Users, c.Groups, c.Clients, c.AnyUser = []string{}, []string{}, []string{}, true
		case setting == "rate":
			c.Rate = new("")
		case setting == "certificate":
			c.Certificates = [][]byte{}
		case setting != "source":
			return c, usageError("--unset: cannot remove %q: choose from %s", setting, unsettable)
		}
	}
	if f.source.Certificate != "" {
		c.Certificates, err = certificateFlag(f.source.Certificate, keyfile.Options{PassphraseFile: f.source.Passphrase})
	}
	return c, err
}
