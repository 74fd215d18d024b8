package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

const (
	// With fewer samples than this, growth cannot be told from warming up.
	enoughSamples = 24

	// What a process may gain and still be flat. Descriptors come and go with
	// the handshakes under way, and Go's heap swings between collections.
	spareDescriptors = 2 * callersPerSite
	spareMemory      = 256 << 10
	spareMemoryShare = 0.1
)

// A series is one subject's use of memory and descriptors while it lives on.
type series struct {
	name                string
	pids                func() []int
	memory, descriptors []int
}

// watch returns an empty series for each process, or family of them, that an act spares.
// A proxy's master outlives reloads, so it is watched along with the daemon.
func (r *rig) watch(spared subject) (all []*series) {
	if spared == theDaemon {
		all = append(all, &series{name: "daemon", pids: func() []int { return []int{r.daemon.PID()} }})
	}
	for _, s := range r.sites {
		switch spared {
		case theDaemon:
			all = append(all, &series{name: s.String() + ": master", pids: func() []int { return []int{s.proxy.PID()} }})
		case theProxies:
			all = append(all, &series{name: s.String() + ": workers", pids: s.proxy.Workers})
		}
	}
	return all
}

// sample adds nothing if a process ends meanwhile, as one from before a reload may.
func (s *series) sample() {
	var memory, descriptors int
	for _, pid := range s.pids() {
		process, err := procfs.NewProc(pid)
		if err != nil {
			return
		}
		status, err := process.NewStatus()
		open, countErr := proxytest.Descriptors(pid)
		if err != nil || countErr != nil {
			return
		}
		memory, descriptors = memory+int(status.RssAnon+status.RssShmem+status.VmSwap), descriptors+open
	}
	s.memory, s.descriptors = append(s.memory, memory), append(s.descriptors, descriptors)
}

func (s *series) judged() bool { return len(s.memory) >= enoughSamples }

// trend returns the medians of the second and last quarters. The first is for warming up.
func trend(samples []int) (early, late int) {
	median := func(part []int) int { return slices.Sorted(slices.Values(part))[len(part)/2] }
	quarter := len(samples) / 4
	return median(samples[quarter : 2*quarter]), median(samples[len(samples)-quarter:])
}

func (s *series) check() (err error) {
	if !s.judged() {
		return nil
	}
	if early, late := trend(s.memory); float64(late-early) > spareMemory+spareMemoryShare*float64(early) {
		err = fmt.Errorf("%s: memory grew from %s to %s", s.name, mebibytes(early), mebibytes(late))
	}
	if early, late := trend(s.descriptors); late-early > spareDescriptors {
		err = errors.Join(err, fmt.Errorf("%s: descriptors grew from %d to %d", s.name, early, late))
	}
	return err
}

func mebibytes(n int) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }
