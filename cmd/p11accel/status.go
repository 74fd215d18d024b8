package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/control"
)

func newStatusCommand(g *globals) *cobra.Command {
	return g.reports(&cobra.Command{
		Use:   "status",
		Short: "Show the daemon's providers, verdicts and problems",
		Long:  "Show the daemon's providers, verdicts and problems. Exit 1 if it is degraded.",
		Args:  argsAsInUse,
		RunE: func(cmd *cobra.Command, _ []string) error {
			g.brief = true
			status, err := ask(cmd.Context(), g, control.Status, control.None{})
			if err != nil {
				return err
			}
			if g.json {
				err = printJSON(cmd.OutOrStdout(), status)
			} else {
				err = printStatus(cmd.OutOrStdout(), status)
			}
			if err == nil && status.Degraded {
				return &exitError{code: exitFailure}
			}
			return err
		},
	})
}

func printStatus(w io.Writer, s control.DaemonStatus) error {
	health, policy := "healthy", s.Policy
	if s.Degraded {
		health = "degraded"
	}
	if s.RequireHardware {
		policy += ", hardware required"
	}
	fmt.Fprintf(w, "p11accel %s is %s: pid %d, up %s, policy %s\n", plain.Text(s.Version), health, s.PID, time.Since(s.Started).Round(time.Second), policy)
	fmt.Fprintf(w, "listening on %s\n", plain.Text(strings.Join(s.Sockets, ", ")))
	if s.Remote != nil {
		fmt.Fprintf(w, "serving other hosts on %s: %s\n", plain.Text(s.Remote.Listen), count(s.Remote.Connections, "connection"))
	}
	fmt.Fprintf(w, "%s, %s, %s, %s\n", count(s.Connections, "connection"), count(s.NamedKeys, "named key"),
		count(s.TransparentKeys, "transparent key"), count(s.Streams, "stream"))

	providers := [][]string{{"PROVIDER", "STATE", "OPERATIONS", "ERRORS", "QUEUED", "RESTARTS", "DESCRIPTION"}}
	verdicts := [][]string{{"PROVIDER", "ALGORITHM", "VERDICT", "REASON"}}
	speeds := [][]string{{"PROVIDER", "ALGORITHM", "UP TO", "TIME", "SAMPLES", "ROUTE"}}
	for _, p := range s.Providers {
		var total uint64
		for _, n := range p.Operations {
			total += n
		}
		providers = append(providers, []string{p.Name, p.State, fmt.Sprint(total), fmt.Sprint(p.Errors), fmt.Sprint(p.Queued), fmt.Sprint(p.Restarts), p.Description})
		verdicts = append(verdicts, verdictRows(p)...)
		for _, speed := range p.Speeds {
			speeds = append(speeds, speedRow(p.Name, speed))
		}
	}
	for _, table := range [][][]string{providers, serverTable(s), verdicts, speeds, clientTable(s)} {
		if len(table) > 1 {
			fmt.Fprintln(w)
			if err := printTable(w, table); err != nil {
				return err
			}
		}
	}

	refusals, kept := refusalLines(s), s.Explanation()
	if len(kept)+len(refusals)+len(s.Fallbacks)+len(s.Warnings)+len(s.Problems) > 0 {
		fmt.Fprintln(w)
	}
	if kept != "" {
		fmt.Fprintln(w, "kept:", plain.Text(kept))
	}
	for _, line := range refusals {
		fmt.Fprintln(w, "failed or refused:", plain.Text(line))
	}
	for _, stat := range slices.Sorted(maps.Keys(s.Fallbacks)) {
		fmt.Fprintf(w, "fallback: libraries report %d %s operations done on the host instead\n", s.Fallbacks[stat], stat)
	}
	for _, warning := range s.Warnings {
		fmt.Fprintln(w, "warning:", plain.Text(warning))
	}
	for _, problem := range s.Problems {
		fmt.Fprintln(w, "problem:", plain.Text(problem))
	}
	return nil
}

// namedVerdicts is how many of a provider's stored keys status names.
const namedVerdicts = 20

// verdictRows gives each kind of work, and then the stored keys, with those that are not hardware first.
func verdictRows(p control.ProviderStatus) (rows [][]string) {
	keys := p.WorstKeys()
	for _, v := range slices.Concat(p.Verdicts, keys[:min(len(keys), namedVerdicts)]) {
		if !v.Proved.IsZero() {
			v.Reason += fmt.Sprintf("; proved %s ago", max(0, time.Since(v.Proved)).Round(time.Second))
		}
		rows = append(rows, []string{p.Name, workName(v.Algorithm, v.Key), v.Verdict, v.Reason})
	}
	if more := len(keys) - namedVerdicts; more > 0 {
		rows = append(rows, []string{p.Name, "...", "", count(more, "more key") + ": see `p11accel status --json`"})
	}
	return rows
}

// namedCallers is how many of the callers with the most failures status names.
const namedCallers = 5

// refusalLines gives the failures since the start by reason, and then by connected caller.
func refusalLines(s control.DaemonStatus) (lines []string) {
	var reasons []string
	for _, reason := range slices.Sorted(maps.Keys(s.Refusals)) {
		if n := s.Refusals[reason]; n > 0 {
			reasons = append(reasons, fmt.Sprintf("%d %s", n, reason))
		}
	}
	if len(reasons) > 0 {
		lines = append(lines, strings.Join(reasons, ", "))
	}
	callers := slices.SortedStableFunc(slices.Values(s.Callers), func(a, b control.Caller) int { return cmp.Compare(b.Failures, a.Failures) })
	for _, c := range callers[:min(len(callers), namedCallers)] {
		if c.Failures > 0 {
			lines = append(lines, fmt.Sprintf("%d from %s (pid %d) of user %s (uid %d)", c.Failures, c.Process, c.PID, c.User, c.UID))
		}
	}
	return lines
}

func speedRow(provider string, s control.Speed) []string {
	size, route := "-", ""
	if s.Bytes > 0 {
		size = count(s.Bytes, "byte")
	}
	if s.Chosen {
		route = "fastest"
	}
	return []string{provider, s.Algorithm, size, fmt.Sprintf("%.1f us", s.Seconds*1e6), fmt.Sprint(s.Samples), route}
}
