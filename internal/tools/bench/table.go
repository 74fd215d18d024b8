package main

import (
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/p11accel/p11accel/engine/cpu"
)

type report struct {
	machine string
	quick   bool
	rows    []row
}

func describeMachine() string {
	name := runtime.GOARCH
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 && cpus[0].ModelName != "" {
			// Virtual machines often give only a brand as the name.
			name = fmt.Sprintf("%s (family %s, model %s)", cpus[0].ModelName, cpus[0].CPUFamily, cpus[0].Model)
		}
	}
	feature := "no AVX-512 IFMA"
	if cpu.HasIFMA() {
		feature = "AVX-512 IFMA"
	}
	return fmt.Sprintf("%s, %d cores, %s; %s; %s", name, cores, feature, opensslVersion("openssl"), runtime.Version())
}

func opensslVersion(binary string) string {
	text, _ := exec.Command(binary, "version").Output()
	if words := strings.Fields(string(text)); len(words) >= 2 {
		return words[0] + " " + words[1]
	}
	return "OpenSSL"
}

func (r report) method() string {
	if r.quick {
		return "A quick run of one short round: it shows that the comparisons work, and its figures are rough."
	}
	return "Figures are medians of interleaved rounds, and a ratio is the geometric mean of the rounds' ratios, ± two standard errors."
}

func (r report) writeTable(w io.Writer) {
	fmt.Fprintf(w, "%s.\n\n%s The ratio is p11accel's figure over the other.\n\n", r.machine, r.method())
	fmt.Fprintln(w, "| Measure | p11accel | Against | Its figure | Ratio | Target | Result |")
	fmt.Fprintln(w, "|---|--:|---|--:|--:|--:|---|")
	for _, row := range r.rows {
		var ours, theirs, ratio string
		if row.unmeasured == "" {
			ours = row.ours.format(row.unit)
		}
		if row.unmeasured == "" && row.peer != "" {
			theirs, ratio = row.theirs.format(row.unit), row.ratioText()
			if len(row.ours) > 1 {
				ratio += fmt.Sprintf(" ±%.2f", row.score()*row.margin())
			}
		}
		fmt.Fprintf(w, "| %s |\n", strings.Join([]string{row.measure, ours, row.peer, theirs, ratio, row.targetText(), row.result()}, " | "))
	}
}

func (r row) result() string {
	switch {
	case r.unmeasured != "":
		return "not measured: " + r.unmeasured
	case r.target == 0:
		return ""
	case r.met():
		return "met"
	}
	return "**missed**"
}
