package speed

import (
	"fmt"
	"io"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
)

// A layout is one of OpenSSL's tables. Provider and verdict follow its columns.
type layout struct {
	holds   func(test) bool
	heading func(first Row) string
	figures func(Row) string
	machine func(Row) string // the -mr line
}

var layouts = []layout{
	{test.isBulk, bulkHeading, bulkFigures, bulkMachine},
	signatureLayout(op.RSA, 18, bitsIn("rsa %4d bits"), numbered("+F2"), 6),
	signatureLayout(op.DSA, 18, bitsIn("dsa %4d bits"), numbered("+F3"), 6),
	signatureLayout(op.ECDSA, 30, bitsIn("%4[1]d bits ecdsa (nistp%[1]d)"), numbered("+F4"), 4),
	exchangeLayout(op.ECDH, 30, bitsIn("%4[1]d bits ecdh (nistp%[1]d)"), numbered("+F5")),
	signatureLayout(op.Ed25519, 30, fixed(" 253 bits EdDSA (Ed25519)"), fixed("+F6:0:253:Ed25519"), 4),
	exchangeLayout(op.DH, 23, bitsIn("%4d bits ffdh"), numbered("+F8")),
	// OpenSSL's own line has a rate of key generation, and a number that differs between builds.
	signatureLayout(op.MLDSA44, 14, func(t test) string { return t.algorithm.String() }, func(t test) string { return "+S:" + t.algorithm.String() }, 6),
}

// A label starts a test's line.
type label func(test) string

func fixed(text string) label { return func(test) string { return text } }
func bitsIn(format string) label {
	return func(t test) string { return fmt.Sprintf(format, t.key.Bits) }
}
func numbered(tag string) label {
	return func(t test) string { return fmt.Sprintf("%s:%d:%d", tag, t.number, t.key.Bits) }
}

func exchangeLayout(a op.Algorithm, indent int, name, tag label) layout {
	return layout{
		func(t test) bool { return t.algorithm == a },
		func(Row) string { return strings.Repeat(" ", indent) + "op     op/s" },
		func(r Row) string {
			return fmt.Sprintf("%s %8.4fs %8.1f", name(r.test), 1/r.Points[0].Rate, r.Points[0].Rate)
		},
		func(r Row) string { return fmt.Sprintf("%s:%f:%f", tag(r.test), r.Points[0].Rate, 1/r.Points[0].Rate) },
	}
}

// signatureLayout holds the algorithms that share a's statistic. It takes the decimals of a time. A row may lack its verify point.
func signatureLayout(a op.Algorithm, indent int, name, tag label, decimals int) layout {
	return layout{
		func(t test) bool { return t.algorithm.Info().Stat == a.Info().Stat },
		func(Row) string { return strings.Repeat(" ", indent) + "sign    verify    sign/s verify/s" },
		func(r Row) string {
			times := joinPoints(r, func(p Point) string { return fmt.Sprintf(" %8.*fs", decimals, 1/p.Rate) })
			rates := joinPoints(r, func(p Point) string { return fmt.Sprintf(" %8.1f", p.Rate) })
			if len(r.Points) == 1 {
				times, rates = fmt.Sprintf("%s %9s", times, "-"), fmt.Sprintf("%s %8s", rates, "-")
			}
			return name(r.test) + times + rates
		},
		func(r Row) string {
			verify := 0.0
			if len(r.Points) > 1 {
				verify = r.Points[1].Rate
			}
			return fmt.Sprintf("%s:%f:%f", tag(r.test), r.Points[0].Rate, verify)
		},
	}
}

func bulkHeading(first Row) string {
	return "type        " + joinPoints(first, func(p Point) string { return fmt.Sprintf("%7d bytes", p.Bytes) })
}

func bulkFigures(r Row) string {
	return fmt.Sprintf("%-13s", r.Algorithm) + joinPoints(r, func(p Point) string {
		if p.BytesPerSec <= 10000 {
			return fmt.Sprintf(" %11.2f ", p.BytesPerSec) // as OpenSSL does: plain bytes
		}
		return fmt.Sprintf(" %11.2fk", p.BytesPerSec/1000)
	})
}

func bulkMachine(r Row) string {
	return fmt.Sprintf("+F:%d:%s", r.test.number, r.Algorithm) +
		joinPoints(r, func(p Point) string { return fmt.Sprintf(":%.2f", p.BytesPerSec) })
}

func joinPoints(r Row, format func(Point) string) string {
	var text strings.Builder
	for _, p := range r.Points {
		text.WriteString(format(p))
	}
	return text.String()
}

func (l layout) rows(all []Row) []Row {
	var rows []Row
	for _, r := range all {
		if l.holds(r.test) {
			rows = append(rows, r)
		}
	}
	return rows
}

// Write prints the report for people: what o asked for, or else OpenSSL's tables.
func (r *Report) Write(w io.Writer, o Options) {
	if !o.usesHost() {
		r.writeTables(w)
	}
	if o.Compare && len(r.Comparisons) > 0 {
		writeComparisons(w, r.Comparisons)
	}
	if r.Advice != nil {
		if o.Compare {
			fmt.Fprintln(w)
		}
		r.Advice.write(w)
	}
}

func (r *Report) writeTables(w io.Writer) {
	if len(r.Rows) == 0 {
		return
	}
	fmt.Fprintf(w, "version: p11accel %s\ntiming: elapsed wall time\n", r.Version)
	for _, l := range layouts {
		rows := l.rows(r.Rows)
		if len(rows) == 0 {
			continue
		}
		if rows[0].test.isBulk() {
			fmt.Fprintln(w, "The 'numbers' are in 1000s of bytes per second processed.")
		}
		figuresWidth, whoWidth := len(l.heading(rows[0])), len("provider")
		for _, row := range rows {
			figuresWidth, whoWidth = max(figuresWidth, len(l.figures(row))), max(whoWidth, len(row.who()))
		}
		const line = "%-*s  %-*s  %s\n"
		fmt.Fprintf(w, line, figuresWidth, l.heading(rows[0]), whoWidth, "provider", "verdict")
		for _, row := range rows {
			fmt.Fprintf(w, line, figuresWidth, l.figures(row), whoWidth, row.who(), row.verdictText())
		}
	}
}

// WriteMachine prints OpenSSL's -mr lines, unchanged so that its parsers work.
// Before each comes a line +P:provider:verdict, ending in :simulated if it is.
func (r *Report) WriteMachine(w io.Writer) {
	for _, l := range layouts {
		for i, row := range l.rows(r.Rows) {
			if i == 0 && row.test.isBulk() {
				fmt.Fprintln(w, "+H"+joinPoints(row, func(p Point) string { return fmt.Sprintf(":%d", p.Bytes) }))
			}
			suffix := ""
			if row.Simulated {
				suffix = ":simulated"
			}
			fmt.Fprintf(w, "+P:%s:%s%s\n%s\n", row.Provider, row.verdictText(), suffix, l.machine(row))
		}
	}
}
