package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/control/evidence"
	"github.com/p11accel/p11accel/ipc/link"
	"github.com/p11accel/p11accel/kstat"
)

// Solaris's exit codes, besides exitUsage.
const (
	exitNoMatch = 1
	exitFatal   = 3
)

type kstatFlags struct {
	parsable, colons, list, objects, quiet   bool
	timestamp                                string
	module, instance, name, statistic, class string
}

// A kstatQuery is a command line, understood.
type kstatQuery struct {
	selectors []kstat.Selector
	class     kstat.Pattern
	ownOnly   bool
	interval  time.Duration
	count     int // of reports; zero for no end
	write     func(w io.Writer, rows, all []kstat.Row) error
	stamp     func(time.Time) string // nil for none
	spaced    bool                   // by a blank line between reports
}

func newKstatCommand(g *globals) *cobra.Command {
	var flags kstatFlags
	cmd := g.reports(&cobra.Command{
		Use:   "kstat [-Cjlpq] [-T d|u] [-m M] [-i I] [-n N] [-s S] [-c C] [SELECTOR...] [INTERVAL [COUNT]]",
		Short: "Show the daemon's tallies and its devices' counters, as Solaris's kstat does",
		Long: `Show the daemon's tallies and its devices' counters, as Solaris's kstat does.

A selector is module:instance:name:statistic. An empty field matches everything,
and a field may be a glob or a /regex/. The tallies are p11accel:0:PROVIDER:STAT.

Exit 0 if something matched, 1 if nothing did, 2 on a usage error or an
unreachable daemon, and 3 on any other failure.`,
		Example: `  p11accel kstat -n ncp0 -s rsaprivate
  p11accel kstat -p :::rsaprivate 1`,
		RunE: func(cmd *cobra.Command, args []string) error {
			query, err := flags.parse(args)
			if err == nil {
				err = query.chooseLayout(flags, g.json)
			}
			if err != nil {
				return usageError("%w", err)
			}
			l, err := g.dial(cmd.Context())
			if err != nil {
				return err
			}
			defer l.Close()
			code, err := query.run(cmd, l)
			switch {
			case errors.Is(err, link.ErrBroken):
				return err
			case err != nil:
				return &exitError{exitFatal, err}
			case code != 0:
				return &exitError{code: code}
			}
			return nil
		},
	})
	f := cmd.Flags()
	f.BoolVarP(&flags.parsable, "parsable", "p", false, "print module:instance:name:statistic, a TAB and the value")
	f.BoolVarP(&flags.colons, "colons", "C", false, "as -p, with a colon for the TAB")
	f.BoolVarP(&flags.list, "list", "l", false, "as -p, without the values")
	f.BoolVarP(&flags.objects, "objects", "j", false, "print illumos's JSON, an object for each kstat")
	f.BoolVarP(&flags.quiet, "quiet", "q", false, "print no statistics, and only exit 0 or 1")
	f.StringVarP(&flags.timestamp, "timestamp", "T", "", "print the time before each report, in this `FORM`: d as date does, or u in Unix seconds")
	f.StringVarP(&flags.module, "module", "m", "", "only this `MODULE`")
	f.StringVarP(&flags.instance, "instance", "i", "", "only this `INSTANCE`")
	f.StringVarP(&flags.name, "name", "n", "", "only this `NAME`")
	f.StringVarP(&flags.statistic, "statistic", "s", "", "only this `STATISTIC`")
	f.StringVarP(&flags.class, "class", "c", "", "only this `CLASS`")
	return cmd
}

func (f kstatFlags) parse(args []string) (q kstatQuery, err error) {
	if args, err = q.parseTiming(args); err != nil {
		return q, err
	}
	if len(args) > 0 && f.module+f.instance+f.name+f.statistic != "" {
		return q, fmt.Errorf("-m, -i, -n and -s cannot be mixed with a selector such as %q: use one or the other", args[0])
	}
	var flagged kstat.Selector
	for _, field := range []struct {
		flag, text string
		pattern    *kstat.Pattern
	}{
		{"-m", f.module, &flagged.Module}, {"-i", f.instance, &flagged.Instance}, {"-n", f.name, &flagged.Name},
		{"-s", f.statistic, &flagged.Statistic}, {"-c", f.class, &q.class},
	} {
		if *field.pattern, err = kstat.ParsePattern(field.text); err != nil {
			return q, fmt.Errorf("%s: %w", field.flag, err)
		}
	}
	for _, arg := range args {
		selector, err := kstat.ParseSelector(arg)
		if err != nil {
			return q, err
		}
		q.selectors = append(q.selectors, selector)
	}
	if len(args) == 0 {
		q.selectors = []kstat.Selector{flagged}
	}
	q.ownOnly = f.class == kstat.OwnClass || !slices.ContainsFunc(q.selectors, func(s kstat.Selector) bool { return !s.OwnOnly() })
	return q, nil
}

// parseTiming takes the interval and the count off the end of args.
func (q *kstatQuery) parseTiming(args []string) (selectors []string, err error) {
	first := slices.IndexFunc(args, func(arg string) bool { return arg != "" && strings.Trim(arg, "0123456789.") == "" })
	if first < 0 {
		q.count = 1
		return args, nil
	}
	var numbers [2]int64
	for i, arg := range args[first:] {
		if i == len(numbers) {
			return nil, fmt.Errorf("%q comes after the interval and the count: put them last", arg)
		}
		if numbers[i], err = strconv.ParseInt(arg, 10, 32); err != nil || numbers[i] < 1 {
			return nil, fmt.Errorf("%q is no interval or count: they come last, and are whole numbers from 1", arg)
		}
	}
	q.interval, q.count = time.Duration(numbers[0])*time.Second, int(numbers[1])
	return args[:first], nil
}

// chooseLayout ranks the flags as illumos does. --json is ours, and is never mixed with other text.
func (q *kstatQuery) chooseLayout(f kstatFlags, asJSON bool) error {
	switch {
	case f.quiet && (f.parsable || f.colons || f.list || f.objects):
		return errors.New("-q prints nothing, so it cannot be mixed with -C, -j, -l or -p")
	case asJSON && (f.quiet || f.colons || f.list || f.objects || f.timestamp != ""):
		return errors.New("--json has one layout, so it cannot be mixed with -C, -j, -l, -q or -T")
	case f.timestamp == "d":
		q.stamp = func(now time.Time) string { return now.Format(time.UnixDate) }
	case f.timestamp == "u":
		q.stamp = func(now time.Time) string { return strconv.FormatInt(now.Unix(), 10) }
	case f.timestamp != "":
		return fmt.Errorf("-T takes d for a date or u for Unix seconds, not %q", f.timestamp)
	}
	write := kstat.WriteBlocks
	switch {
	case asJSON:
		write = writeKstatJSON
	case f.quiet:
		write = func(io.Writer, []kstat.Row) error { return nil }
	case f.list:
		write = kstat.WriteNames
	case f.colons:
		write = kstat.WriteColons
	case f.parsable:
		write = kstat.WriteParsable
	}
	q.write = func(w io.Writer, rows, _ []kstat.Row) error { return write(w, rows) }
	if f.objects {
		q.write = kstat.WriteObjects
	}
	q.spaced = !asJSON && !f.quiet
	return nil
}

// run prints the reports.
func (q kstatQuery) run(cmd *cobra.Command, l *link.Link) (code int, err error) {
	code = exitNoMatch
	var told []string
	for n, next := 1, time.Now(); ; n++ {
		report, err := evidence.Kstat.Call(cmd.Context(), l, evidence.KstatRequest{Devices: !q.ownOnly})
		if err != nil {
			return 0, err
		}
		if q.stamp != nil {
			fmt.Fprintln(cmd.OutOrStdout(), q.stamp(time.Now()))
		}
		rows, problems := q.pick(report.Rows), report.Problems
		if err := q.write(cmd.OutOrStdout(), rows, report.Rows); err != nil {
			return 0, err
		}
		for _, problem := range problems {
			if !slices.Contains(told, problem) {
				fmt.Fprintln(cmd.ErrOrStderr(), "p11accel:", plain.Text(problem))
			}
		}
		if told = problems; len(rows) > 0 {
			code = 0
		} else if len(problems) > 0 && code != 0 {
			code = exitFatal // what was asked for may be what could not be read
		}
		if n == q.count {
			return code, nil
		}
		// After a stall, carry on from now instead of catching up.
		if next = next.Add(q.interval); next.Before(time.Now()) {
			next = time.Now()
		}
		time.Sleep(time.Until(next))
		if q.spaced {
			fmt.Fprintln(cmd.OutOrStdout())
		}
	}
}

func (q kstatQuery) pick(all []kstat.Row) []kstat.Row {
	rows := slices.DeleteFunc(slices.Clone(all), func(r kstat.Row) bool {
		return !q.class.Match(r.Class) || !slices.ContainsFunc(q.selectors, func(s kstat.Selector) bool { return s.Match(r) })
	})
	kstat.Sort(rows)
	return rows
}

// writeKstatJSON prints one report on one line, with numbers as numbers.
func writeKstatJSON(w io.Writer, rows []kstat.Row) error {
	type jsonRow struct {
		kstat.Row
		Value json.RawMessage `json:"value"`
	}
	out := make([]jsonRow, len(rows))
	for i, r := range rows {
		out[i] = jsonRow{r, r.JSONValue()}
	}
	return jsonEncoder(w).Encode(out)
}
