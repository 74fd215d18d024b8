package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/backup"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/named"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/whole"
	"github.com/p11accel/p11accel/internal/spawn"
)

func newKeyBackupCommand(g *globals) *cobra.Command {
	var to []string
	var output string
	cmd := g.reports(&cobra.Command{
		Use:   "backup",
		Short: "Write the keys, their references and the configuration to one age file",
		Long: `Write the keys, their references and the configuration to one age file.

A key on a token is backed up as its record only, and PIN files are left out.
Run this as root on the daemon's host, since it reads the state folder itself.`,
		Example: `  p11accel key backup --to "$(cat backup.pub)" -o /var/backups/p11accel.age`,
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(to) == 0 || output == "" || output == "-" && g.json {
				return usageError("give --to with an age public key, and -o with the file to write")
			}
			var recipients []age.Recipient
			for _, text := range to {
				r, err := backup.ParseRecipient(text)
				if recipients = append(recipients, r); err != nil {
					return usageError("--to: %w", err)
				}
			}
			if err := spawn.ProtectMemory(); err != nil {
				return err
			}
			return g.withKeys(cmd, func(ctx context.Context, keys named.Keys) error {
				b, contents, err := backup.Make(ctx, keys.Link)
				defer b.Wipe()
				if err == nil {
					err = writeBackup(cmd, b, recipients, output)
				}
				if err != nil {
					return fmt.Errorf("no backup was made: %w", err)
				}
				if g.json {
					return printJSON(cmd.OutOrStdout(), contents)
				}
				printContents(cmd, contents, output)
				return nil
			})
		},
	})
	cmd.Flags().StringArrayVar(&to, "to", nil, "an age or SSH public key, as the `RECIPIENT` who can open the backup; may be repeated")
	cmd.Flags().StringVarP(&output, "output", "o", "", "the `FILE` to write; - is standard output")
	return cmd
}

func writeBackup(cmd *cobra.Command, b *backup.Backup, recipients []age.Recipient, path string) error {
	sealed, err := b.Seal(recipients)
	if err != nil {
		return err
	}
	if path == "-" {
		_, err = cmd.OutOrStdout().Write(sealed)
		return err
	}
	if err := backup.CheckReplaceable(path); err != nil {
		return err
	}
	return whole.Write(path, sealed, whole.Mine(0o600))
}

func printContents(cmd *cobra.Command, c backup.Contents, path string) {
	w := cmd.OutOrStdout()
	if path == "-" {
		w, path = cmd.ErrOrStderr(), "standard output"
	}
	say(w, "wrote %s: %s, %s and %s of the configuration", path, count(len(c.Keys), "stored key"), count(len(c.References), "reference"), count(len(c.Files), "file"))
	if len(c.RecordOnly) > 0 {
		say(w, "backed up as a record only, since the key itself stays on its token or host: %s", strings.Join(c.RecordOnly, ", "))
	}
	for _, reason := range c.LeftOut {
		say(w, "left out: %s", reason)
	}
}

func newKeyRestoreCommand(g *globals) *cobra.Command {
	var identity, folder string
	cmd := g.reports(&cobra.Command{
		Use:   "restore FILE",
		Short: "Bring back the keys and references that a backup has and this host lacks",
		Long: `Bring back the keys and references that a backup has and this host lacks.

Nothing that exists is overwritten, so it is always safe to run again. If a name has
a different key here, the others are restored and the command fails.`,
		Example: "  p11accel key restore p11accel.age --identity backup.key",
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			if identity == "" || identity == "-" && args[0] == "-" {
				return usageError("give --identity with the file that age-keygen made")
			}
			b, err := openBackup(args[0], identity)
			if err != nil {
				return err
			}
			defer b.Wipe()
			report := backup.NewReport()
			b.RestoreFiles(folder, report)
			err = unfinished(g.withKeys(cmd, func(ctx context.Context, keys named.Keys) error { return b.RestoreKeys(ctx, keys, report) }))
			if err == nil && len(report.Failures) > 0 {
				err = fmt.Errorf("%s", strings.Join(report.Failures, "\n"))
			}
			if g.json {
				return cmp.Or(err, printJSON(cmd.OutOrStdout(), report))
			}
			printRestoration(cmd, report)
			return err
		},
	})
	cmd.Flags().StringVar(&identity, "identity", "", "the `FILE` with the age identity or SSH private key; - is standard input")
	cmd.Flags().StringVar(&folder, "files", "", "also write the configuration and the files that it names below this `FOLDER`, where they are missing; / puts them in place")
	return cmd
}

func openBackup(path, identity string) (*backup.Backup, error) {
	if err := spawn.ProtectMemory(); err != nil {
		return nil, err
	}
	identities, err := backup.ReadIdentities(orStdin(identity))
	if err != nil {
		return nil, fmt.Errorf("--identity: %w", err)
	}
	file, err := os.Open(orStdin(path))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	b, err := backup.Open(file, identities)
	if err != nil {
		return nil, fmt.Errorf("nothing is restored from %s: %w", path, err)
	}
	return b, nil
}

func printRestoration(cmd *cobra.Command, r *backup.Report) {
	for _, name := range r.Restored {
		say(cmd.OutOrStdout(), "restored key %s", name)
	}
	for _, name := range r.Already {
		say(cmd.OutOrStdout(), "key %s is already here", name)
	}
	for _, path := range r.Written {
		say(cmd.OutOrStdout(), "wrote %s", path)
	}
	warn(cmd, r.Warnings)
}
