package main

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/meter"
)

// compareCores confines the callers as well, or they would have a core to
// themselves only when the daemon has one.
func compareCores(b *bench) error {
	r := row{measure: "RSA-2048, daemon and callers on two cores", unit: signatures, peer: "the same on one core"}
	var all unix.CPUSet
	if err := unix.SchedGetaffinity(0, &all); err != nil {
		return err
	}
	if cores < 2 {
		b.skip(r, "this machine has one core")
		return nil
	}
	b.atEnd(func() error { return confine(all) })
	var rates []sampler
	for _, n := range []int{2, 1} {
		set := firstCPUs(all, n)
		if err := confine(set); err != nil {
			return err
		}
		_, calls, err := b.newSigners("", 24)
		if err != nil {
			return err
		}
		rates = append(rates, b.confinedRate(set, calls))
	}
	return b.versus(r, rates[0], rates[1])
}

func (b *bench) confinedRate(set unix.CPUSet, calls []meter.Call) sampler {
	return func() (float64, error) {
		if err := confine(set); err != nil {
			return 0, err
		}
		return b.rate(calls...)()
	}
}

func firstCPUs(all unix.CPUSet, n int) (set unix.CPUSet) {
	for cpu := 0; set.Count() < n; cpu++ {
		if all.IsSet(cpu) {
			set.Set(cpu)
		}
	}
	return set
}

// confine applies to every thread of this process, and so to what it starts.
func confine(set unix.CPUSet) error {
	threads, err := os.ReadDir("/proc/self/task")
	if err != nil {
		return err
	}
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if err := unix.SchedSetaffinity(id, &set); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}
