package kstat

import (
	"fmt"
	"time"
)

// A Verdict says where work was done.
type Verdict string

// The verdicts.
const (
	// Hardware: the counter rose by the work sent, beyond its background rate.
	Hardware Verdict = "hardware"
	// Software: the work was done and the counter stood still.
	Software Verdict = "software"
	// Partial: the counter rose by clearly less than the work sent.
	Partial Verdict = "partial"
	// Unknown: no counter, or one that is unreadable, reset or drowned.
	Unknown Verdict = "unknown"
)

const (
	// fullShare is the least rise per operation that counts as all of the work.
	fullShare = 0.9
	// noShare is the greatest rise per operation that counts as standing still.
	noShare = 0.05
)

// Refute judges work by the whole rise of its counter, once the counter has
// had time to show it. Other traffic can only add to a rise, so a small one
// proves Software or Partial. A large one proves nothing, and is Unknown.
func Refute(rise, sent uint64) Verdict {
	switch share := float64(rise) / float64(sent); {
	case sent == 0 || share >= fullShare:
		return Unknown
	case share <= noShare:
		return Software
	}
	return Partial
}

// ShortfallReason explains a Software or Partial verdict from [Refute].
func ShortfallReason(counter string, rise, sent uint64) string {
	switch {
	case rise == 0 && sent == 1:
		return fmt.Sprintf("%s stood still while 1 operation was done: %s", counter, softwareAdvice)
	case rise == 0:
		return fmt.Sprintf("%s stood still while %d operations were done: %s", counter, sent, softwareAdvice)
	case Refute(rise, sent) == Software:
		return fmt.Sprintf("%s rose by only %d while %d operations were done: %s", counter, rise, sent, softwareAdvice)
	}
	return fmt.Sprintf("%s rose by only %d for %d operations: %s", counter, rise, sent, partialAdvice)
}

const (
	softwareAdvice = "the module does this in software; check that the device takes this algorithm and size, and that these are its counters"
	partialAdvice  = "the module does the rest in software, or on a device whose counters are not configured"
	weakReason     = "%s did not follow the work, but polling and coalescing hide work from interrupts, so that proves nothing: use the device's own profile if it has one"
)

// A Finding is a verdict and what it rests on.
type Finding struct {
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`
	// Operations is the work done between the two readings.
	Operations uint64 `json:"operations"`
	Counter    string `json:"counter"`
	// Before and After are nil if the counter could not be read: it is not zero.
	Before *uint64 `json:"before"`
	After  *uint64 `json:"after"`
	// Background is the counter's rise per second that the daemon did not cause.
	Background float64 `json:"background_rate"`
	// Crowded marks an Unknown that casts no doubt on the device: the counter
	// matched the daemon's work, which was too heavy for bursts to show.
	Crowded bool `json:"-"`
	// Drowned marks an Unknown in which the counter covered the work, but so could other traffic.
	Drowned bool `json:"-"`
	// Share is the counter's rise for each operation, and Lag how long it took
	// to show them. They are set with Hardware, and Share with Partial too.
	Share float64       `json:"-"`
	Lag   time.Duration `json:"-"`
}
