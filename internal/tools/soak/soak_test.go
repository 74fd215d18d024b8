package main

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestShortSoak(t *testing.T) {
	r, err := run(t.Context(), settings{duration: 5 * time.Second, faults: 16, seed: 2, hangTimeout: time.Second, progress: t.Output()})
	if r != nil {
		r.print(t.Output())
	}
	if err != nil {
		t.Fatal(err)
	}
	if len(r.faults) != len(faults) || r.books.fallbacks == 0 || r.spoiled == 0 {
		t.Errorf("the faults were %v, with %d fallbacks and %d wrong results", r.faults, r.books.fallbacks, r.spoiled)
	}
	if refused := r.touched[0].excused.Load() + r.touched[1].excused.Load(); refused == 0 || r.monitor.scrapes.Load() == 0 {
		t.Errorf("%d handshakes were refused for a damaged key, and there were %d scrapes", refused, r.monitor.scrapes.Load())
	}
}

func TestPlan(t *testing.T) {
	if !reflect.DeepEqual(plan(7, 240), plan(7, 240)) || reflect.DeepEqual(plan(7, 240), plan(8, 240)) {
		t.Error("the seed does not decide the plan")
	}
	for _, n := range []int{1, 2, 13, 240} {
		steps := 0
		for _, a := range plan(7, n) {
			steps += len(a.steps)
			for _, s := range a.steps {
				if a.spares != "" && s.replaces == a.spares {
					t.Errorf("%q does not spare %s", s.name, a.spares)
				}
			}
		}
		if steps != n {
			t.Errorf("%d faults were planned, not %d", steps, n)
		}
	}
}

func TestGrowthIsToldFromWarmingUpAndSpikes(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		at   func(i int) (memory, descriptors int)
		want string
	}{
		"warming up":      {func(i int) (int, int) { return min(i, 15) * mib, min(i, 15) }, ""},
		"spikes":          {func(i int) (int, int) { return (10 + i%5/4*i) * mib, 20 + i%5/4*i }, ""},
		"memory leak":     {func(i int) (int, int) { return 10*mib + i*mib/8, 20 }, "memory grew"},
		"descriptor leak": {func(i int) (int, int) { return 10 * mib, 20 + i/4 }, "descriptors grew"},
	} {
		s := series{name: name}
		for i := range 72 {
			memory, descriptors := c.at(i)
			s.memory, s.descriptors = append(s.memory, memory), append(s.descriptors, descriptors)
		}
		if err := s.check(); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestBooksMustAddUp(t *testing.T) {
	for _, c := range []struct {
		books
		good bool
	}{
		{books{offloaded: 890, fallbacks: 100, doubt: 10}, true},
		{books{offloaded: 890, fallbacks: 0, doubt: 10}, false},
		{books{offloaded: 900, fallbacks: 200, doubt: 10}, false},
		{books{offloaded: 100, fallbacks: 900}, false},
		{books{offloaded: 1000}, false},
	} {
		if err := c.check(1000, 950); (err == nil) != c.good {
			t.Errorf("%+v: %v", c.books, err)
		}
	}
}
