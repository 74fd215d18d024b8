package speed

import (
	"fmt"
	"slices"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/kstat"
)

// A Report is all that a run measured. It is also the --json output.
type Report struct {
	Version     string       `json:"version"` // the daemon's
	Rows        []Row        `json:"rows"`
	Host        []Row        `json:"host,omitempty"`
	Comparisons []Comparison `json:"comparisons,omitempty"`
	Advice      *Advice      `json:"advice,omitempty"`
	Skipped     []Skip       `json:"skipped,omitempty"`
	Warning     string       `json:"warning,omitempty"`
	// Incomplete says that a provider failed, or that something asked for was
	// measured nowhere.
	Incomplete bool `json:"incomplete"`
}

// A Row is one test on one provider, or in one set-up of the host's OpenSSL.
type Row struct {
	Algorithm string        `json:"algorithm"`
	Provider  string        `json:"provider"`
	Simulated bool          `json:"simulated"`
	Verdict   kstat.Verdict `json:"verdict"` // for the private key, or the largest buffer
	Reason    string        `json:"reason,omitempty"`
	Points    []Point       `json:"results"`

	test test
}

// A Point is one timed run.
type Point struct {
	Operation   string        `json:"operation"`
	Bytes       int           `json:"bytes,omitempty"`
	Callers     int           `json:"callers"`
	Operations  int           `json:"operations"`
	Seconds     float64       `json:"seconds"`
	Rate        float64       `json:"operations_per_second"`
	BytesPerSec float64       `json:"bytes_per_second,omitempty"`
	Latency     float64       `json:"latency_seconds,omitempty"` // the mean, for a lone caller
	CPU         float64       `json:"cpu_seconds_per_operation,omitempty"`
	Verdict     kstat.Verdict `json:"verdict,omitempty"`

	verb op.Verb
}

// A Skip is a test that was not measured on a provider.
type Skip struct {
	Algorithm string `json:"algorithm"`
	Operation string `json:"operation,omitempty"` // set if the rest of the test was measured
	Provider  string `json:"provider"`
	Reason    string `json:"reason"`
}

func newPoint(verb op.Verb, size, callers int, t meter.Timing) Point {
	return Point{
		Operation: verb.String(), Bytes: size, Callers: callers, verb: verb,
		Operations: t.Operations, Seconds: t.Elapsed.Seconds(),
		Rate: t.Rate(), BytesPerSec: t.Rate() * float64(size), CPU: t.CPUEach(),
	}
}

// who names the provider so that a simulated figure cannot pass for a device's.
func (r Row) who() string {
	if r.Simulated {
		return r.Provider + " (simulated)"
	}
	return r.Provider
}

// verdictText qualifies a verdict that does not hold for the whole row.
func (r Row) verdictText() string {
	first := slices.IndexFunc(r.Points, func(p Point) bool { return p.Verdict == r.Verdict })
	last := r.Points[len(r.Points)-1]
	switch {
	case first > 0:
		return fmt.Sprintf("%s from %d bytes", r.Verdict, r.Points[first].Bytes)
	case last.Verdict != r.Verdict:
		return fmt.Sprintf("%s (%s to %s)", r.Verdict, last.Verdict, last.Operation)
	}
	return string(r.Verdict)
}
