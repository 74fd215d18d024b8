package kstat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Counter is the sum of the device statistics that count one kind of work.
type Counter struct {
	// Name tells the counter from the provider's others. Kinds of work whose
	// counters have one name move the same figures.
	Name string
	// Weak counters can miss work that the device did.
	Weak bool
	// Lag is how long the counter is said to take to show finished work.
	Lag time.Duration
	// Step is what the counter is said to be published in multiples of, or zero.
	Step uint64
	// Shared is set if others are said to use the device.
	Shared bool

	grain     *grain
	devices   []*device
	selectors []Selector
}

// Counter finds the counter for one of the daemon's statistics. Of several
// profiles that have one, the first wins, and weak ones come last. Several
// sources of that profile are summed.
func (d *Devices) Counter(statistic string) (*Counter, error) {
	var c *Counter
	for _, dev := range d.list {
		target, ok := dev.target(statistic)
		if !ok {
			continue
		}
		selector, err := parseTarget(target)
		if err != nil {
			return nil, err
		}
		if c == nil || c.Weak && !dev.profile.weak {
			c = &Counter{Name: counterName(dev.profile, target), Weak: dev.profile.weak}
		} else if dev.profile != c.devices[0].profile {
			continue
		}
		c.Lag = max(c.Lag, dev.spec.Lag)
		c.Step, c.Shared = max(c.Step, uint64(dev.spec.Step)), c.Shared || dev.spec.Shared
		c.devices, c.selectors = append(c.devices, dev), append(c.selectors, selector)
	}
	if c == nil {
		return nil, d.noCounter(statistic)
	}
	c.grain = d.grainOf(c.Name)
	return c, nil
}

func (d *Devices) grainOf(counter string) *grain {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.grains[counter] == nil {
		d.grains[counter] = new(grain)
	}
	return d.grains[counter]
}

func (d *device) target(statistic string) (string, bool) {
	for _, key := range []string{statistic, familyOf(statistic), familyAll} {
		if target, ok := d.targets[key]; ok {
			return target, true
		}
	}
	return "", false
}

func counterName(p *profile, target string) string {
	if strings.Count(target, ":") >= 3 {
		return printable(target)
	}
	return p.name + ":::" + statisticName(target)
}

func (d *Devices) noCounter(statistic string) error {
	if d.Empty() {
		return errors.New("no counters are configured: set the provider's profile")
	}
	var hints []string
	for _, dev := range d.list {
		if gap := dev.profile.gap; gap != "" && !slices.Contains(hints, gap) {
			hints = append(hints, gap)
		}
	}
	if len(hints) == 0 {
		hints = []string{"if the device has one, add it to counters.map"}
	}
	return fmt.Errorf("no counter for %s: %s", statistic, strings.Join(hints, "; "))
}

// A Sample is a counter's value at one moment.
type Sample struct {
	// Name is the statistic, or a selector if several were summed.
	Name  string `json:"name"`
	Parts []Part `json:"parts"`
}

// A Part is one instance's share of a Sample.
type Part struct {
	// Identity changes when the instance is replaced or re-created.
	Identity string `json:"identity"`
	Value    uint64 `json:"value"`
}

// Read reads just the sources of this counter.
func (c *Counter) Read(ctx context.Context) (Sample, error) {
	return c.In(read(ctx, c.devices))
}

// In finds the counter in a snapshot of the Devices that it came from.
func (c *Counter) In(snap Snapshot) (Sample, error) {
	var sample Sample
	var matched []Row
	for _, r := range snap.readings {
		i := slices.Index(c.devices, r.device)
		if i < 0 {
			continue
		}
		if r.err != nil {
			return Sample{}, r.err
		}
		found, births := len(matched), r.births()
		for _, row := range r.rows {
			if !c.selectors[i].Match(row) {
				continue
			}
			value, err := parseCount(row.Value)
			if err != nil {
				return Sample{}, fmt.Errorf("%s from %s is malformed: %w", row.ID(), r.device.source, err)
			}
			sample.Parts = append(sample.Parts, Part{Identity: r.origins + row.ID() + births[row.kstat()], Value: value})
			matched = append(matched, row)
		}
		if len(matched) == found {
			return Sample{}, fmt.Errorf("%s is missing from %s: `p11accel kstat` shows what it has; check the profile or set counters.map", c.Name, r.device.source)
		}
	}
	if len(matched) == 0 {
		return Sample{}, fmt.Errorf("%s was not read", c.Name)
	}
	sample.Name = c.nameFor(matched)
	c.grain.note(sample)
	return sample, nil
}

// nameFor gives a selector that finds the rows again. Before any was read, the
// profile's name stood in for their module.
func (c *Counter) nameFor(rows []Row) string {
	if len(rows) == 1 {
		return rows[0].ID()
	}
	statistic, assumed := strings.CutPrefix(c.Name, c.devices[0].profile.name+":::")
	if !assumed {
		return c.Name
	}
	module := rows[0].Module
	if slices.ContainsFunc(rows, func(row Row) bool { return row.Module != module }) {
		module = ""
	}
	return module + ":::" + statistic
}

// births gives each kstat's crtime, which changes when Solaris re-creates it.
func (r reading) births() map[kstatID]string {
	births := map[kstatID]string{}
	for _, row := range slices.Backward(r.rows) {
		if row.Statistic == "crtime" {
			births[row.kstat()] = fmt.Sprintf("@%.64s", row.Value)
		}
	}
	return births
}

// Total sums the instances.
func (s Sample) Total() uint64 {
	var sum uint64
	for _, p := range s.Parts {
		sum += p.Value
	}
	return sum
}

// maxWrapRise is the largest rise taken to have carried a counter past its top.
// Any other fall is a reset.
const maxWrapRise = 1 << 24

// RiseSince returns how far the counter rose, allowing for instances that
// wrapped at 32 or 64 bits. It fails if any was reset, came or went.
func (s Sample) RiseSince(before Sample) (uint64, error) {
	if len(s.Parts) != len(before.Parts) {
		return 0, fmt.Errorf("%s went from %d instances to %d: a device came or went", before.Name, len(before.Parts), len(s.Parts))
	}
	var sum uint64
	for i, now := range s.Parts {
		was := before.Parts[i]
		if now.Identity != was.Identity {
			return 0, fmt.Errorf("%s was reset: its driver re-created it", s.Name)
		}
		rise := now.Value - was.Value
		if now.Value < was.Value {
			if was.Value-now.Value < 1<<32 {
				rise = uint64(uint32(rise))
			}
			if rise > maxWrapRise {
				return 0, fmt.Errorf("%s was reset: it fell from %d to %d", s.Name, was.Value, now.Value)
			}
		}
		sum += rise
	}
	return sum, nil
}
