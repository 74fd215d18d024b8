package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"
)

// A report is what a run saw, whether or not it passed.
type report struct {
	*rig
	elapsed        time.Duration
	faults         map[string]int // by name
	series         []*series
	cardOperations int64 // zero if the run ended early
}

func (r *report) print(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()

	fmt.Fprintln(w, "\nFault\tTimes")
	total := 0
	for _, f := range faults {
		total += r.faults[f.name]
		fmt.Fprintf(w, "%s\t%d\n", f.name, r.faults[f.name])
	}
	fmt.Fprintf(w, "in %v\t%d\n", r.elapsed.Round(time.Second), total)

	fmt.Fprintln(w, "\nProxy and key\tHandshakes\tFailed\tRefused while damaged\tSlowest")
	for _, s := range r.sites {
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%v\n", s, s.done.Load(), s.failed.Load(), s.excused.Load(), time.Duration(s.slowest.Load()).Round(time.Millisecond))
	}
	fmt.Fprintf(w, "\n%d scrapes. %d key commands were under way when killed.\n", r.monitor.scrapes.Load(), r.cutShort)
	if r.cardOperations == 0 {
		return
	}
	b := r.books
	fmt.Fprintf(w, "\n%d handshakes: %d tallied for the card, and %d fallbacks.\n", r.handshakes(), b.offloaded, b.fallbacks)
	fmt.Fprintf(w, "That leaves %d; up to %d were under way when a daemon ended, and took its counts with it.\n", r.handshakes()-b.offloaded-b.fallbacks, b.doubt)
	fmt.Fprintf(w, "The card recorded %d operations, trials and probes included, and got %d wrong on purpose.\n", r.cardOperations, r.spoiled)

	fmt.Fprintln(w, "\nWhile not replaced\tMemory, early\tlate\tDescriptors, early\tlate")
	for _, s := range r.series {
		if !s.judged() {
			fmt.Fprintf(w, "%s\tnot judged: too few samples\n", s.name)
			continue
		}
		earlyMemory, lateMemory := trend(s.memory)
		earlyOpen, lateOpen := trend(s.descriptors)
		fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%d\n", s.name, mebibytes(earlyMemory), mebibytes(lateMemory), earlyOpen, lateOpen)
	}
}
