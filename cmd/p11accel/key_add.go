package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/control"
)

const whereKeysGo = `The key goes on the provider's token or, if the provider is a cpu, into the
daemon's state folder. It is usable at once, and an existing key is never replaced.`

// newKeyFlags are what generate and import share.
type newKeyFlags struct {
	key  control.NewKey
	uses []string
}

func (f *newKeyFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.key.Provider, "provider", "", "the provider that keeps the key, by `NAME` (default: the first)")
	flags.StringSliceVar(&f.uses, "uses", op.DefaultUses.Names(), "what the key may do: a `LIST` of sign, decrypt and raw")
	flags.StringSliceVar(&f.key.Users, "allow-user", nil, "a `USER` who may use the key (default: anyone who can open the socket)")
	flags.StringSliceVar(&f.key.Groups, "allow-group", nil, "a `GROUP` that may use the key")
}

func (f *newKeyFlags) add(cmd *cobra.Command, g *globals, name string) (err error) {
	defer f.key.Key.Wipe()
	f.key.Name = name
	// An unset shell variable must not open a key to everyone.
	for _, list := range []string{"uses", "allow-user", "allow-group"} {
		if values, _ := cmd.Flags().GetStringSlice(list); len(values) == 0 && cmd.Flags().Changed(list) {
			return usageError("--%s is empty: give it a value, or leave it out", list)
		}
	}
	if f.key.Uses, err = op.ParseUses(f.uses); err != nil {
		return usageError("--uses: %w", err)
	}
	l, err := g.dial(cmd.Context())
	if err != nil {
		return err
	}
	defer l.Close()
	if len(f.key.Key.Private) > 0 {
		if err := l.CheckPeer(nil); err != nil {
			return err
		}
	}
	added, err := control.AddKey.Call(cmd.Context(), l, f.key)
	if err != nil {
		return inDoubt(err)
	}
	if g.json {
		return printJSON(cmd.OutOrStdout(), added)
	}
	return printKeys(cmd.OutOrStdout(), []control.Key{added})
}

func newKeyGenerateCommand(g *globals) *cobra.Command {
	var f newKeyFlags
	var kind string
	var bits int
	cmd := g.reports(&cobra.Command{
		Use:     "generate NAME",
		Short:   "Generate a key",
		Long:    "Generate a key.\n\n" + whereKeysGo,
		Example: "  p11accel key generate www --type rsa3072 --allow-user www-data",
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if f.key.Key, err = parseKeyType(kind, bits); err != nil {
				return err
			}
			return f.add(cmd, g, args[0])
		},
	})
	f.register(cmd)
	cmd.Flags().StringVar(&kind, "type", "rsa", "the key's `TYPE`: "+keyTypeNames(anyKeyType)+"; a size may follow, as in rsa4096")
	cmd.Flags().IntVar(&bits, "bits", 0, "the key's size (default "+defaultSizes()+")")
	return cmd
}

func newKeyImportCommand(g *globals) *cobra.Command {
	var f newKeyFlags
	var options keyfile.Options
	var kind, certificate string
	cmd := g.reports(&cobra.Command{
		Use:     "import NAME FILE",
		Short:   "Import a key from a file",
		Long:    "Import a private or secret key from a PEM or DER file; - is standard input.\n\n" + whereKeysGo,
		Example: "  p11accel key import www /etc/ssl/private/www.key --allow-user www-data",
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if options.Type, err = keyfile.SecretType(kind); err != nil {
				return usageError("--type: %w", err)
			}
			if certificate != "" {
				if f.key.Certificate, err = keyfile.ReadCertificate(certificate); err != nil {
					return fmt.Errorf("--certificate: %w", err)
				}
			}
			path := args[1]
			if path == "-" {
				path = "/dev/stdin"
			}
			if f.key.Key, err = keyfile.Read(path, options); err != nil {
				return err
			}
			return f.add(cmd, g, args[0])
		},
	})
	f.register(cmd)
	cmd.Flags().StringVar(&options.PassphraseFile, "passphrase-file", "", "the `FILE` that holds an encrypted key's passphrase")
	cmd.Flags().StringVar(&certificate, "certificate", "", "the key's certificate `FILE`, for the PKCS#11 module to show")
	cmd.Flags().StringVar(&kind, "type", "", "the `TYPE` of a bare secret key: "+keyTypeNames(op.KeyType.Secret))
	return cmd
}
