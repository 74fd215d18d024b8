package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/control"
)

// ruleFlags are what generate, import and set share.
type ruleFlags struct {
	uses, users, groups, clients []string
	rate                         string
}

func (f *ruleFlags) register(cmd *cobra.Command, defaultUses op.Uses) {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.uses, "uses", defaultUses.Names(), "what the key may do: a `LIST` of sign, decrypt and raw")
	flags.StringSliceVar(&f.users, "allow-user", nil, "a `USER` who may use the key; with no allow list, anyone who can open the socket may")
	flags.StringSliceVar(&f.groups, "allow-group", nil, "a `GROUP` that may use the key")
	flags.StringSliceVar(&f.clients, "allow-client", nil, "another host that may use the key, by a `NAME` in its certificate")
	flags.StringVar(&f.rate, "rate", "", "the most operations that the key may do, as a `RATE` such as 500/s, or none")
}

// change has only the rules that were given.
func (f *ruleFlags) change(cmd *cobra.Command, name string) (c control.KeyChange, err error) {
	// An unset shell variable must not open a key to everyone.
	if err := refuseEmpty(cmd, "uses", "allow-user", "allow-group", "allow-client", "rate"); err != nil {
		return c, err
	}
	c = control.KeyChange{Name: name, Users: f.users, Groups: f.groups, Clients: f.clients}
	if cmd.Flags().Changed("uses") {
		uses, err := op.ParseUses(f.uses)
		if err != nil {
			return c, usageError("--uses: %w", err)
		}
		c.Uses = &uses
	}
	if f.rate != "" {
		c.Rate = &f.rate
	}
	return c, nil
}

func refuseEmpty(cmd *cobra.Command, flags ...string) error {
	for _, name := range flags {
		if flag := cmd.Flags().Lookup(name); flag.Changed && (flag.Value.String() == "" || flag.Value.String() == "[]") {
			return usageError("--%s is empty: give it a value, or leave it out", name)
		}
	}
	return nil
}

// certificateFlag returns nil for no file.
func certificateFlag(path string, o keyfile.Options) (keyfile.Certificates, error) {
	if path == "" {
		return nil, nil
	}
	certificates, err := keyfile.ReadCertificates(orStdin(path), o)
	if err != nil {
		return nil, fmt.Errorf("--certificate: %w", err)
	}
	return certificates, nil
}

func orStdin(path string) string {
	if path == "-" {
		return "/dev/stdin"
	}
	return path
}
