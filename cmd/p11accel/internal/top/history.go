// Package top is a live terminal view of the daemon. Start at [Watch].
package top

import (
	"cmp"
	"slices"
	"time"

	"github.com/p11accel/p11accel/ipc/control"
)

// historyLength is more than the widest sparkline shows.
const historyLength = 120

// A Look is what the daemon says at one moment.
type Look struct {
	control.DaemonStatus
	Keys []control.KeyUse // in order of name
}

// A Frame is what changed between two looks at the daemon.
type Frame struct {
	Time      time.Time  `json:"time"`
	Providers []Provider `json:"providers"`
	Callers   []Caller   `json:"callers"`
	Keys      []Key      `json:"keys"` // the named keys that have been tried, busiest first
	Servers   []Server   `json:"servers,omitempty"`
	Clients   []Client   `json:"clients,omitempty"`
	// Fallbacks is the rate at which libraries report computing for themselves.
	Fallbacks float64 `json:"fallbacks_per_second"`
	// Refusals has the rate of each reason that requests failed or were refused for.
	Refusals map[string]float64 `json:"refusals_per_second"`

	status Look
}

// Provider is one provider's part of a Frame.
type Provider struct {
	Name      string             `json:"name"`
	State     string             `json:"state"`
	Simulated bool               `json:"simulated"`
	Rate      float64            `json:"operations_per_second"`
	Rates     map[string]float64 `json:"statistics_per_second"`
	Errors    float64            `json:"errors_per_second"`
	Queued    int                `json:"queued"`
	// Mean is exact. P99 is the bound of the histogram's bucket, so an upper limit.
	Mean     float64            `json:"mean_seconds"`
	P99      float64            `json:"p99_bound_seconds"`
	Verdicts []control.Standing `json:"verdicts"`
	// KeyVerdicts are the stored keys', with those that are not hardware first.
	KeyVerdicts []control.Standing `json:"key_verdicts,omitempty"`

	software      bool
	rates, delays []float64 // oldest first
	standings     []rune    // a letter for each look
}

// Caller is one process's part of a Frame.
type Caller struct {
	control.Caller
	Rate        float64 `json:"operations_per_second"`
	FailureRate float64 `json:"failures_per_second"`
}

// Key is one named key's part of a Frame.
type Key struct {
	control.KeyUse
	Rate        float64 `json:"operations_per_second"`
	RefusalRate float64 `json:"refusals_per_second"`
	FailureRate float64 `json:"failures_per_second"`
}

// A History turns successive looks into frames.
type History struct{ last Frame }

// Add returns the frame that ends with status. The first has no rates.
func (h *History) Add(status Look, now time.Time) Frame {
	before, seconds := h.last.status, now.Sub(h.last.Time).Seconds()
	if !before.Started.Equal(status.Started) { // a restart set every count back
		before = status
	}
	rate := func(is, was uint64) float64 {
		if is <= was {
			return 0
		}
		return float64(is-was) / seconds
	}
	f := Frame{Time: now, Callers: []Caller{}, Refusals: map[string]float64{}, status: status}
	for reason, n := range status.Refusals {
		if r := rate(n, before.Refusals[reason]); r > 0 {
			f.Refusals[reason] = r
		}
	}
	for statistic, n := range status.Fallbacks {
		f.Fallbacks += rate(n, before.Fallbacks[statistic])
	}
	for _, is := range status.Providers {
		was := find(before.Providers, func(p control.ProviderStatus) bool { return p.Name == is.Name })
		p := Provider{
			Name: is.Name, State: is.State, Simulated: is.Simulated, software: is.Software, Queued: is.Queued, Verdicts: is.Verdicts,
			KeyVerdicts: is.WorstKeys(),
			Errors:      rate(is.Errors, was.Errors), Rates: map[string]float64{},
		}
		for statistic, n := range is.Operations {
			if r := rate(n, was.Operations[statistic]); r > 0 {
				p.Rates[statistic] = r
				p.Rate += r
			}
		}
		p.Mean, p.P99 = latencySince(is.Latency, was.Latency)
		past := find(h.last.Providers, func(q Provider) bool { return q.Name == p.Name })
		p.rates, p.delays = remember(past.rates, p.Rate), remember(past.delays, p.Mean)
		p.standings = remember(past.standings, p.letter())
		f.Providers, f.Servers = append(f.Providers, p), append(f.Servers, serversSince(is, was, rate)...)
	}
	for _, is := range status.Callers {
		was := find(before.Callers, func(c control.Caller) bool { return c.PID == is.PID && c.UID == is.UID && c.Client == is.Client })
		f.Callers = append(f.Callers, Caller{is, rate(is.Operations, was.Operations), rate(is.Failures, was.Failures)})
	}
	slices.SortStableFunc(f.Callers, func(a, b Caller) int {
		return cmp.Or(cmp.Compare(b.Rate+b.FailureRate, a.Rate+a.FailureRate), cmp.Compare(b.Operations, a.Operations))
	})
	f.Keys = keysSince(status.Keys, before.Keys, rate)
	f.Clients = clientsSince(status.Remote, before.Remote, rate)
	h.last = f
	return f
}

func keysSince(now, before []control.KeyUse, rate func(is, was uint64) float64) []Key {
	keys := []Key{}
	for _, is := range now {
		var was control.KeyUse
		if i, ok := slices.BinarySearchFunc(before, is.Name, func(k control.KeyUse, name string) int { return cmp.Compare(k.Name, name) }); ok {
			was = before[i]
		}
		keys = append(keys, Key{is, rate(is.OK, was.OK), rate(is.Refused, was.Refused), rate(is.Failed, was.Failed)})
	}
	slices.SortStableFunc(keys, func(a, b Key) int {
		return cmp.Or(cmp.Compare(b.Rate+b.RefusalRate+b.FailureRate, a.Rate+a.RefusalRate+a.FailureRate), b.Last.Compare(a.Last))
	})
	return keys
}

func find[T any](list []T, match func(T) bool) (found T) {
	if i := slices.IndexFunc(list, match); i >= 0 {
		found = list[i]
	}
	return found
}

func remember[T any](past []T, now T) []T {
	return append(slices.Clone(past[max(len(past)-historyLength+1, 0):]), now)
}

func latencySince(is, was control.Latency) (mean, p99 float64) {
	counts, total := slices.Clone(is.Counts), uint64(0)
	for i := range counts {
		if i < len(was.Counts) {
			counts[i] -= min(was.Counts[i], counts[i])
		}
		total += counts[i]
	}
	if total == 0 {
		return 0, 0
	}
	var seen uint64
	for i, bound := range is.Bounds {
		if seen, p99 = seen+counts[i], bound; seen*100 >= total*99 {
			break
		}
	}
	mean = (is.Sum - was.Sum) / float64(total)
	return mean, max(p99, mean)
}

// verdict sums up the provider's verdicts in a word.
func (p *Provider) verdict() string {
	word := "-"
	if p.software {
		word = "software"
	}
	for i, v := range p.Verdicts {
		if i > 0 && v.Verdict != word {
			return "mixed"
		}
		word = v.Verdict
	}
	return word
}

func (p *Provider) letter() rune {
	if p.State != control.Up {
		return '!'
	}
	return rune(p.verdict()[0])
}
