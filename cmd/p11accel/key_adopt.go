package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/adopt"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyrun"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/internal/spawn"
)

func newKeyAdoptCommand(g *globals) *cobra.Command {
	var o adopt.Options
	cmd := g.reports(&cobra.Command{
		Use:   "adopt PATH... --backup FOLDER",
		Short: "Move a proxy's keys into the daemon, and leave references in their place",
		Long: `Move the keys of PEM files, of a folder, or of the configuration of nginx, HAProxy,
Apache or stunnel into the daemon, and leave references in their place.

Each original is first copied to the backup folder. A file is replaced only once
its key has signed in the daemon, and keeps its certificates, owner and mode. A
proxy that uses it is then tested and reloaded. An ACME client's files stay as
they are, and the proxy is pointed at a reference elsewhere.

It is safe to run again, also after a kill. It exits 1 if a key was left behind.`,
		Example: "  p11accel setup nginx\n  p11accel key adopt /etc/nginx/nginx.conf --backup /root/original-keys",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			o.Paths, o.Socket = paths, g.socket
			if err := checkAdoptFlags(cmd, o); err != nil {
				return err
			}
			if err := spawn.ProtectMemory(); err != nil {
				return err
			}
			l, err := g.dial(cmd.Context())
			if err != nil {
				return err
			}
			defer l.Close()
			signer, err := g.client(cmd.Context())
			if err != nil {
				return err
			}
			defer signer.Close()
			report, err := adopt.Run(cmd.Context(), l, signer, o)
			if g.json {
				err = cmp.Or(err, printJSON(cmd.OutOrStdout(), report))
			} else if len(report.Files)+len(report.Problems) > 0 {
				err = cmp.Or(err, printAdoption(cmd.OutOrStdout(), cmd.ErrOrStderr(), report, o.DryRun))
			}
			if err == nil && report.Failed() {
				return &exitError{code: exitFailure}
			}
			return err
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&o.Backup, "backup", "", "the `FOLDER` that gets a copy of each original")
	flags.BoolVar(&o.DryRun, "dry-run", false, "say what would be done, and change nothing")
	flags.StringSliceVar(&o.Users, "allow-user", nil, "a `USER` who may use the keys, besides the one that their proxy runs as")
	flags.StringSliceVar(&o.Groups, "allow-group", nil, "a `GROUP` that may use the keys")
	flags.StringVar(&o.Provider, "provider", "", "the provider that keeps the keys, by `NAME` (default: the first)")
	flags.StringVar(&o.PassphraseFile, "passphrase-file", "", "the `FILE` that holds the passphrase of the encrypted keys")
	flags.StringVar(&o.References, "references", "", "the `FOLDER` for references to an ACME client's keys (default: p11accel, beside the configuration)")
	flags.BoolVar(&o.NoReload, "no-reload", false, "leave it to you to reload the proxy")
	return cmd
}

func checkAdoptFlags(cmd *cobra.Command, o adopt.Options) error {
	if o.Backup == "" && !o.DryRun {
		return usageError("missing --backup FOLDER: name a folder for the originals, since the daemon never gives a key back")
	}
	// An unset shell variable must not open the keys to everyone.
	for _, list := range []string{"allow-user", "allow-group"} {
		if values, _ := cmd.Flags().GetStringSlice(list); len(values) == 0 && cmd.Flags().Changed(list) {
			return usageError("--%s is empty: give it a value, or leave it out", list)
		}
	}
	for _, name := range o.Users {
		if _, err := proxyrun.UserAccount(name); err != nil {
			return fmt.Errorf("--allow-user: %w", err)
		}
	}
	return nil
}

func printAdoption(w, complaints io.Writer, r adopt.Report, dryRun bool) error {
	rows := [][]string{{"FILE", "RESULT", "KEY", "TYPE", "USERS"}}
	totals, files := map[adopt.Status]int{}, map[string][]string{}
	var problems, moves []string
	for _, f := range r.Files {
		if totals[f.Status]++; f.Status == adopt.Failed {
			f.Key, f.Users = "", nil
		}
		rows = append(rows, []string{f.Path, string(f.Status), cmp.Or(f.Key, "-"), cmp.Or(f.Type, "-"), cmp.Or(strings.Join(f.Users, ","), "-")})
		if f.Problem != "" && files[f.Problem] == nil {
			problems = append(problems, f.Problem)
		}
		files[f.Problem] = append(files[f.Problem], f.Path)
		if len(f.References) > 0 {
			moves = append(moves, fmt.Sprintf("%s is %s's, and keeps its private key. Its reference is %s.", f.Path, f.ACME, strings.Join(f.References, " and ")))
		}
	}
	err := printTable(w, rows)
	say := func(format string, args ...any) { fmt.Fprintln(w, plain.Text(fmt.Sprintf(format, args...))) }
	adopted, edited := "Adopted", "Edited"
	if dryRun {
		adopted, edited = "Nothing was changed. Would adopt", "Would edit"
	}
	fmt.Fprintln(w)
	say("%s %s; %d already adopted, %d failed.", adopted, count(totals[adopt.Adopted]+totals[adopt.Planned], "file"), totals[adopt.Already], totals[adopt.Failed])
	for _, line := range moves {
		say("%s", line)
	}
	for _, file := range r.Edited {
		say("%s %s.", edited, file)
	}
	for _, service := range r.Reloaded {
		say("Reloaded %s.", service)
	}
	if r.Backup != "" {
		say("The originals are in %s, and are private keys still. Once the sites work, move that folder off this host, or run `p11accel key backup` and remove it.", r.Backup)
	}
	for _, note := range r.Notes {
		say("%s", note)
	}
	for _, problem := range problems {
		which := files[problem][0]
		if others := len(files[problem]) - 1; others > 0 {
			which += " and " + count(others, "other")
		}
		fmt.Fprintf(complaints, "p11accel: %s: %s\n", plain.Text(which), plain.Lines(problem))
	}
	for _, problem := range r.Problems {
		fmt.Fprintln(complaints, "p11accel:", plain.Lines(problem))
	}
	return err
}
