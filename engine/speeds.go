package engine

import (
	"cmp"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/p11accel/p11accel/engine/provider"
)

const (
	// A provider's figure is the median of its last few requests of a kind.
	speedSamples = 5
	// remeasure is how often a slower provider gets one request, in case it has become faster.
	remeasure = 10 * time.Second
)

// A trial is a kind of work that is timed by itself.
type trial struct {
	work  provider.Workload
	bytes int // a power of four at or above the input's size; 0 if not bulk
}

func (j *job) trial() trial {
	if !j.Bulk {
		return trial{work: j.Work}
	}
	return trial{j.Work, 1 << ((bits.Len(uint(max(j.Bytes, 16)-1)) + 1) &^ 1)}
}

// speeds is how long one provider takes over real requests, for [Fastest].
type speeds struct {
	mu      sync.Mutex
	figures map[trial]*figure
}

type figure struct {
	recent   [speedSamples]time.Duration
	measured int
	sent     int
	lastSent time.Time
}

func (f *figure) median() time.Duration {
	recent := f.recent
	known := recent[:min(f.measured, speedSamples)]
	slices.Sort(known)
	return known[len(known)/2]
}

// cost ranks a provider for t. One that is due to be measured costs nothing.
func (s *speeds) cost(t trial, now time.Time) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch f := s.figures[t]; {
	case f == nil || f.sent < speedSamples || now.Sub(f.lastSent) > remeasure:
		return 0
	case f.measured == 0:
		return int64(maxTimeout)
	default:
		return int64(f.median())
	}
}

func (s *speeds) figure(t trial) *figure {
	if s.figures == nil {
		s.figures = map[trial]*figure{}
	}
	if s.figures[t] == nil {
		s.figures[t] = new(figure)
	}
	return s.figures[t]
}

func (s *speeds) chosen(t trial, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.figure(t)
	f.sent++
	f.lastSent = now
}

// record scales the time to the trial's size, so that inputs within it compare.
func (s *speeds) record(t trial, bytes int, took time.Duration) {
	if t.bytes >= 4096 {
		took = time.Duration(float64(took) * float64(t.bytes) / float64(bytes))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.figure(t)
	f.recent[f.measured%speedSamples] = took
	f.measured++
}

// A Speed is a figure that [Fastest] routes by.
type Speed struct {
	Workload provider.Workload
	Bytes    int // inputs up to this size; 0 for public-key work
	Time     time.Duration
	Samples  int
}

func (s *speeds) list() []Speed {
	s.mu.Lock()
	defer s.mu.Unlock()
	var list []Speed
	for t, f := range s.figures {
		if f.measured > 0 {
			list = append(list, Speed{t.work, t.bytes, f.median(), f.measured})
		}
	}
	slices.SortFunc(list, func(a, b Speed) int { return cmp.Or(a.Workload.Compare(b.Workload), a.Bytes-b.Bytes) })
	return list
}
