package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/named"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/control"
)

const whereKeysGo = `The key goes on the provider's token or, if the provider is a cpu, into the
daemon's state folder. It is usable at once.`

// newKeyFlags are what generate and import share.
type newKeyFlags struct {
	ruleFlags
	provider string
}

func (f *newKeyFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.provider, "provider", "", "the provider that keeps the key, by `NAME` (default: the first)")
	f.ruleFlags.register(cmd, op.DefaultUses)
}

func (f *newKeyFlags) add(cmd *cobra.Command, g *globals, c control.KeyChange, key op.Key, source control.Source) error {
	request := control.NewKey{Name: c.Name, Key: key, Provider: f.provider, Uses: *cmp.Or(c.Uses, new(op.DefaultUses)),
		Users: c.Users, Groups: c.Groups, Clients: c.Clients, Rate: f.rate, Source: source}
	return g.withKeys(cmd, func(ctx context.Context, keys named.Keys) error {
		added, err := keys.Add(ctx, request, c.Certificates)
		if err != nil {
			return inDoubt(err)
		}
		return g.printKey(cmd, added)
	})
}

func newKeyGenerateCommand(g *globals) *cobra.Command {
	var f newKeyFlags
	var kind string
	var bits int
	cmd := g.reports(&cobra.Command{
		Use:     "generate NAME",
		Short:   "Generate a key",
		Long:    "Generate a key.\n\n" + whereKeysGo + " An existing key is never replaced.",
		Example: "  p11accel key generate www --type rsa3072 --allow-user www-data",
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			key, err := parseKeyType(kind, bits)
			if err != nil {
				return err
			}
			rules, err := f.change(cmd, args[0])
			if err != nil {
				return err
			}
			return f.add(cmd, g, rules, key, control.Source{})
		},
	})
	f.register(cmd)
	cmd.Flags().StringVar(&kind, "type", "rsa", "the key's `TYPE`: "+keyTypeNames(anyKeyType)+"; a size may follow, as in rsa4096")
	cmd.Flags().IntVar(&bits, "bits", 0, "the key's size (default "+defaultSizes()+")")
	return cmd
}

func newKeyImportCommand(g *globals) *cobra.Command {
	var f newKeyFlags
	var source control.Source
	var kind string
	var replace bool
	cmd := g.reports(&cobra.Command{
		Use:   "import NAME FILE",
		Short: "Import a key from a file, or a new version of one",
		Long: "Import a private or secret key from a file, with any certificates there; - is standard input.\n\n" + whereKeysGo + `

With --replace, the file is the new version of a key that exists. It keeps the rules and the
provider that no flag changes, and its reference files are rewritten. Programs that hold
the old version go on using that.`,
		Example: "  p11accel key import www /etc/ssl/private/www.key --allow-user www-data\n  p11accel key import www new.key --replace",
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			rules, err := f.change(cmd, args[0])
			if err != nil {
				return err
			}
			source.Key = orStdin(args[1])
			file, err := readSource(source, kind)
			if err == nil && file.Caution != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning:", plain.Text(file.Caution.Error()))
			}
			defer file.Key.Wipe()
			if rules.Certificates = file.Certificates; err != nil {
				return err
			}
			if !replace {
				return f.add(cmd, g, rules, file.Key, source)
			}
			return g.withKeys(cmd, func(ctx context.Context, keys named.Keys) error {
				out, err := keys.Replace(ctx, control.Replacement{KeyChange: rules, Key: file.Key, Provider: f.provider, Source: source})
				if reportFiles(cmd, out); out.Name != "" {
					err = cmp.Or(err, g.printKey(cmd, out.Key))
				}
				return unfinished(err)
			})
		},
	})
	f.register(cmd)
	cmd.Flags().BoolVar(&replace, "replace", false, "make this the new version of an existing key")
	cmd.Flags().StringVar(&source.Passphrase, "passphrase-file", "", "the `FILE` that holds an encrypted key's passphrase")
	cmd.Flags().StringVar(&source.Certificate, "certificate", "", "the `FILE` with the key's certificate and chain, for the PKCS#11 module to show")
	cmd.Flags().StringVar(&kind, "type", "", "the `TYPE` of a bare secret key: "+keyTypeNames(op.KeyType.Secret))
	return cmd
}

// readSource returns a key with its certificates. The caller wipes it, whatever the error.
func readSource(source control.Source, kind string) (file keyfile.File, err error) {
	options := keyfile.Options{PassphraseFile: source.Passphrase}
	given, err := certificateFlag(source.Certificate, options)
	if err != nil {
		return file, err
	}
	if options.Type, err = keyfile.SecretType(kind); err != nil {
		return file, usageError("--type: %w", err)
	}
	switch file, err = keyfile.Load(source.Key, options); {
	case err != nil:
	case given != nil:
		if file.Certificates, err = given.For(file.Key); err != nil {
			err = fmt.Errorf("--certificate: %s: %w", source.Certificate, err)
		}
	case file.Flaw != nil:
		err = fmt.Errorf("%w: name the key's own with --certificate, or import a copy that has only the key", file.Flaw)
	}
	return file, err
}
