package kstat

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// rereadDelay gives a program that is rewriting a counter file time to finish.
const rereadDelay = 5 * time.Millisecond

// A device is one profile read from one source.
type device struct {
	spec    Spec
	profile *profile
	source  *source
	targets map[string]string
}

// Devices are the counters of one provider. They are safe for concurrent use.
type Devices struct {
	list []*device

	mu     sync.Mutex
	grains map[string]*grain // by counter
}

// Open prepares specs, which must be valid, for reading. It reads nothing, so
// that a missing counter never keeps a provider from starting.
func Open(specs []Spec) *Devices {
	d := &Devices{grains: map[string]*grain{}}
	for _, spec := range specs {
		p, err := findProfile(spec.Profile)
		if err != nil {
			panic("kstat: " + err.Error())
		}
		targets := map[string]string{}
		maps.Copy(targets, p.counters)
		maps.Copy(targets, spec.Map)
		d.list = append(d.list, &device{spec: spec, profile: p, source: d.sourceFor(spec, p), targets: targets})
	}
	return d
}

// sourceFor lets profiles that read the same thing share one reading.
func (d *Devices) sourceFor(spec Spec, p *profile) *source {
	s := &source{
		path: spec.Path, command: spec.Command, dir: spec.dir,
		timeout: cmp.Or(spec.Timeout, defaultTimeout), busy: make(chan struct{}, 1),
	}
	if s.path == "" && len(s.command) == 0 {
		s.path, s.command = p.path, p.command
	}
	for _, other := range d.list {
		if o := other.source; o.path == s.path && slices.Equal(o.command, s.command) && o.timeout == s.timeout {
			return o
		}
	}
	return s
}

// Simulate takes every reading from text, for trials too many to read files. It must come before the first.
func (d *Devices) Simulate(text func() string) {
	for _, dev := range d.list {
		dev.source.text = text
	}
}

// Empty reports whether the provider has no counters configured.
func (d *Devices) Empty() bool { return len(d.list) == 0 }

// Patience is how long the counters are given to show finished work.
func (d *Devices) Patience() time.Duration {
	var lag time.Duration
	for _, dev := range d.list {
		lag = max(lag, dev.spec.Lag)
	}
	return patience(lag)
}

// A Snapshot is one reading of several devices.
type Snapshot struct {
	readings []reading
}

type reading struct {
	device *device
	rows   []Row
	// origins is a digest of the names of the files read, to tell when a card comes or goes.
	origins string
	err     error
}

// Read reads every source once.
func (d *Devices) Read(ctx context.Context) Snapshot { return read(ctx, d.list) }

func read(ctx context.Context, devices []*device) Snapshot {
	snap := Snapshot{readings: make([]reading, len(devices))}
	readers := map[*source][]*reading{}
	for i, dev := range devices {
		snap.readings[i].device = dev
		readers[dev.source] = append(readers[dev.source], &snap.readings[i])
	}
	var wg sync.WaitGroup
	for src, readings := range readers {
		wg.Go(func() {
			if garbled := fill(ctx, src, readings); garbled && src.path != "" {
				time.Sleep(rereadDelay)
				fill(ctx, src, readings)
			}
		})
	}
	wg.Wait()
	return snap
}

// fill reads src, and reports whether it gave text that could not be parsed.
func fill(ctx context.Context, src *source, readings []*reading) (garbled bool) {
	docs, err := src.read(ctx)
	for _, r := range readings {
		*r = reading{device: r.device, err: err}
		if err == nil {
			r.err = r.parse(docs)
			garbled = garbled || r.err != nil && !errors.Is(r.err, errTooManyRows)
		}
	}
	return garbled
}

func (r *reading) parse(docs []document) error {
	var all merger
	var count rowCount
	origins := sha256.New()
	name := r.device.profile.name
	for _, doc := range docs {
		rows, err := r.device.profile.parse(doc.text, r.device.spec)
		if err == nil {
			err = count.add(rows)
		}
		if errors.Is(err, errTooManyRows) {
			return fmt.Errorf("%s brings the reading to %w", doc.origin, err)
		} else if err != nil {
			return fmt.Errorf("%s is malformed for profile %s: %w", doc.origin, name, err)
		}
		// The daemon's own tallies are never evidence, whoever relays them.
		rows = slices.DeleteFunc(rows, func(row Row) bool { return row.Module == OwnModule })
		if len(rows) == 0 && strings.TrimSpace(doc.text) == "" {
			return fmt.Errorf("%s is empty: check that the driver is loaded", doc.origin)
		} else if len(rows) == 0 {
			return fmt.Errorf("%s is malformed for profile %s: no counters in %s: check the profile", doc.origin, name, excerpt(doc.text))
		}
		all.add(rows)
		origins.Write([]byte(doc.origin + "\n"))
	}
	r.rows, r.origins = all.rows, hex.EncodeToString(origins.Sum(nil)[:8])+" "
	return nil
}

// Merge adds the rows of one more file or provider to all. Each counts its
// devices from zero, so instances that clash are moved up.
func Merge(all, rows []Row) []Row {
	m := merger{rows: all}
	m.add(rows)
	return m.rows
}

// A merger does a series of merges without going over the earlier rows each time.
type merger struct {
	rows []Row
	// taken and next describe the first noted rows.
	noted int
	taken map[kstatID]bool
	next  int
}

func (m *merger) add(rows []Row) {
	if m.taken == nil {
		m.taken = map[kstatID]bool{}
	}
	for _, r := range m.rows[m.noted:] {
		m.taken[r.kstat()] = true
		m.next = max(m.next, r.Instance+1)
	}
	m.noted = len(m.rows)
	m.rows = append(m.rows, rows...)
	if !slices.ContainsFunc(rows, func(r Row) bool { return m.taken[r.kstat()] }) {
		return
	}
	for i, r := range rows {
		if numbered := r.renumbered(r.Instance); numbered.Name == r.Name {
			r = r.renumbered(r.Instance + m.next)
		} else {
			r.Instance += m.next
		}
		m.rows[m.noted+i] = r
	}
}

// Rows returns what could be read, and an error for the rest.
func (s Snapshot) Rows() ([]Row, error) {
	var errs []error
	for _, r := range s.readings {
		if r.err != nil && !slices.Contains(errs, r.err) {
			errs = append(errs, r.err)
		}
	}
	rows, _ := s.merge()
	return rows, errors.Join(errs...)
}

// merge returns the rows, and where each reading's begin among them.
func (s Snapshot) merge() (all []Row, starts []int) {
	shown := map[*source]int{} // the reading that was last added
	starts = make([]int, len(s.readings))
	for i, r := range s.readings {
		if r.err != nil {
			continue
		}
		// ncp and n2cp make the same rows of a source that they share.
		if j, ok := shown[r.device.source]; ok && slices.Equal(s.readings[j].rows, r.rows) {
			starts[i] = starts[j]
			continue
		}
		shown[r.device.source], starts[i] = i, len(all)
		all = Merge(all, r.rows)
	}
	return all, starts
}

// ListedAs returns what the name of one of c's Samples becomes when the
// snapshot's Rows are merged after earlier ones. A name for a sum stays as it is.
func (s Snapshot) ListedAs(c *Counter, name string, earlier []Row) string {
	rows, starts := s.merge()
	rows = Merge(slices.Clip(earlier), rows)[len(earlier):]
	for i, r := range s.readings {
		j := slices.IndexFunc(r.rows, func(row Row) bool { return row.ID() == name })
		if j >= 0 && slices.Contains(c.devices, r.device) {
			return rows[starts[i]+j].ID()
		}
	}
	return name
}
