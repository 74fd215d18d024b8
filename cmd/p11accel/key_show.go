package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/named"
	"github.com/p11accel/p11accel/ipc/control"
)

func newKeyShowCommand(g *globals) *cobra.Command {
	return g.reports(&cobra.Command{
		Use:   "show NAME",
		Short: "Show a key's rules, versions, holders and last use",
		Args:  argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			return g.withKeys(cmd, func(_ context.Context, keys named.Keys) error { return showKey(cmd, g, keys, args[0]) })
		},
	})
}

func showKey(cmd *cobra.Command, g *globals, keys named.Keys, name string) error {
	k, err := control.ShowKey.Call(cmd.Context(), keys.Link, name)
	if err != nil {
		return err
	}
	if g.json {
		return printJSON(cmd.OutOrStdout(), k)
	}
	if err := printTable(cmd.OutOrStdout(), keyFacts(k)); err != nil {
		return err
	}
	return printVersions(cmd.OutOrStdout(), k)
}

func keyFacts(k control.KeyDetail) (rows [][]string) {
	add := func(label string, values ...string) {
		for _, value := range values {
			if value != "" {
				rows = append(rows, []string{label + ":", value})
			}
		}
	}
	add("name", k.Name)
	add("type", k.Type)
	add("restricted to", k.Restriction)
	add("fingerprint", k.Fingerprint)
	add("location", k.Location)
	if uses := strings.Join(k.Uses, ","); slices.Equal(k.Can, k.Uses) {
		add("uses", uses)
	} else {
		add("uses", fmt.Sprintf("%s (its rules say %s, but the key can do no more)", cmp.Or(strings.Join(k.Can, ","), "none"), uses))
	}
	if a := k.Allow; a != nil {
		add("allowed users", strings.Join(a.Users, ", "))
		add("allowed groups", strings.Join(a.Groups, ", "))
		add("allowed clients", strings.Join(a.Clients, ", "))
		if a.AnyUser {
			add("allowed users", "anyone who can open the socket")
		} else if len(a.Users)+len(a.Groups) == 0 {
			add("allowed users", "only root and the daemon's own")
		}
	}
	add("providers", cmp.Or(strings.Join(k.Providers, ", "), "any"))
	add("rate", cmp.Or(k.Rate, "no limit"))
	add("certificate", describeCertificate(k.Certificate))
	add("source", k.Paths.Source.Key)
	add("reference", k.Paths.References...)
	if k.Use.Last.IsZero() {
		add("last use", "none since the daemon started")
	} else {
		add("last use", moment(k.Use.Last))
	}
	add("operations", fmt.Sprintf("%d done, %d refused and %d failed since the daemon started", k.Use.OK, k.Use.Refused, k.Use.Failed))
	add("problem", k.Problem, k.Paths.Problem)
	return rows
}

func moment(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }

func describeCertificate(c *control.Certificate) string {
	if c == nil {
		return "none"
	}
	text := "a chain of " + strconv.Itoa(c.Chain)
	if c.NotAfter.IsZero() {
		return text
	}
	ends := "expires"
	if c.NotAfter.Before(time.Now()) {
		ends = "EXPIRED"
	}
	return fmt.Sprintf("%s, in %s, %s %s", cmp.Or(c.Subject, strings.Join(c.Names, " ")), text, ends, moment(c.NotAfter))
}

func printVersions(w io.Writer, k control.KeyDetail) error {
	standing := map[bool]string{true: "current", false: "retired"}
	short := func(fingerprint string) string { return cmp.Or(fmt.Sprintf("%.16s", fingerprint), "-") }
	rows := [][]string{{}, {"VERSION", "TYPE", "FINGERPRINT", "HOLDERS", "KEPT"}}
	for _, v := range k.Versions {
		kept := "-"
		switch {
		case v.Current:
		case v.Holders > 0:
			kept = "while it is held"
		case v.KeptUntil.IsZero():
			kept = "for a few more minutes"
		default:
			kept = "until " + moment(v.KeptUntil)
		}
		rows = append(rows, []string{standing[v.Current], v.Type, short(v.Fingerprint), strconv.Itoa(v.Holders), kept})
	}
	if len(k.Holders) > 0 {
		rows = append(rows, []string{}, []string{"HOLDER", "USER", "LIBRARY", "VERSION"})
	}
	for _, h := range k.Holders {
		rows = append(rows, []string{strconv.Itoa(h.PID), h.User, h.Client, standing[h.Current] + " " + short(h.Fingerprint)})
	}
	return printTable(w, rows)
}
