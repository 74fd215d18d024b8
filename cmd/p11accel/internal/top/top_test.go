package top

import (
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/ipc/control"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func after(operations uint64) Look {
	return Look{DaemonStatus: control.DaemonStatus{
		Started: epoch,
		Providers: []control.ProviderStatus{{
			Name: "card0", State: control.Up, Simulated: true, Operations: map[string]uint64{"rsaprivate": operations},
			Latency:  control.Latency{Bounds: []float64{0.001, 0.005}, Counts: []uint64{0, operations, 0}, Sum: float64(operations) * 0.002},
			Verdicts: []control.Standing{{Algorithm: "rsa2048", Verdict: "hardware"}},
		}},
		Callers: []control.Caller{{Process: "\x1b[2J日本語", User: "www-data", PID: 9, Operations: operations}},
	}}
}

func TestRatesComeFromDifferences(t *testing.T) {
	var h History
	if first := h.Add(after(1000), epoch); first.Providers[0].Rate != 0 {
		t.Errorf("the first frame has a rate: %+v", first)
	}
	f := h.Add(after(1500), epoch.Add(2*time.Second))
	if p := f.Providers[0]; p.Rate != 250 || duration(p.Mean) != "2.0ms" || p.P99 != 0.005 || f.Callers[0].Rate != 250 {
		t.Errorf("%+v", f)
	}
	restarted := after(9000)
	restarted.Started = epoch.Add(time.Second)
	if p := h.Add(restarted, epoch.Add(3*time.Second)).Providers[0]; p.Rate != 0 || len(p.rates) != 3 {
		t.Errorf("after a restart: %+v", p)
	}
}

func TestFailuresShow(t *testing.T) {
	failing := func(n uint64) Look {
		s := after(0)
		s.Refusals = map[string]uint64{"denied": n, "unavailable": 2 * n, "deadline": 5}
		s.Callers = append(s.Callers, control.Caller{Process: "nginx", User: "web", PID: 10, Failures: 3 * n})
		return s
	}
	var h History
	h.Add(failing(100), epoch)
	f := h.Add(failing(120), epoch.Add(time.Second))
	page := strings.Join(strings.Fields(strings.Join(Screen{Width: 100}.Render(f), " ")), " ")
	for _, want := range []string{"failing: unavailable 40/s denied 20/s PROVIDER", "FAILED nginx 0 60 web 10 0 0 360"} {
		if !strings.Contains(page, want) {
			t.Errorf("no %q in %s", want, page)
		}
	}
}

func TestEveryScreenSizeIsRespected(t *testing.T) {
	var h History
	var f Frame
	for i := range 200 {
		f = h.Add(after(uint64(i*i)), epoch.Add(time.Duration(i)*time.Second))
	}
	for width := 1; width < 200; width += 3 {
		for _, height := range []int{1, 8, 24} {
			lines := Screen{Width: width, Height: height}.Render(f)
			page := strings.Join(lines, "\n")
			if len(lines) > height || strings.Contains(page, "\x1b") {
				t.Fatalf("at %dx%d:\n%s", width, height, page)
			}
			for _, line := range lines {
				if cells(line) > width {
					t.Fatalf("at width %d: %q", width, line)
				}
			}
			if strings.Contains(page, "hardware") && !strings.Contains(page, "simulated") {
				t.Fatalf("a simulated verdict lost its label:\n%s", page)
			}
			whole := strings.Contains(page, "rsaprivate 397/s") && strings.Contains(page, "www-data") && strings.Contains(page, "█")
			if width >= 40 && height == 24 && !whole {
				t.Fatalf("at width %d:\n%s", width, page)
			}
		}
	}
}

func TestKeysThatAreNotHardwareAreNamed(t *testing.T) {
	s := after(0)
	for _, k := range [][2]string{{"good", "hardware"}, {"a", "software"}, {"\x1b[2Jb", "partial"}, {"c", "unknown"}, {"d", "software"}} {
		s.Providers[0].KeyVerdicts = append(s.Providers[0].KeyVerdicts, control.Standing{Algorithm: "rsa2048", Key: k[0], Verdict: k[1]})
	}
	s.Providers[0].KeyVerdicts[0].Proved = epoch
	render := func() string { return strings.Join(Screen{Width: 100}.Render(new(History).Add(s, epoch)), "\n") }
	page := render()
	for _, want := range []string{"key a, rsa2048: software", "b, rsa2048: partial", "key c, rsa2048: unknown"} {
		if !strings.Contains(page, want) {
			t.Errorf("no %q in:\n%s", want, page)
		}
	}
	if strings.Count(page, "    key ") != 3 || strings.Contains(page, "\x1b") {
		t.Errorf("want three plain key lines in:\n%q", page)
	}
	if s.Providers[0].KeyVerdicts = s.Providers[0].KeyVerdicts[:1]; strings.Contains(render(), "key good") {
		t.Errorf("a key in hardware has a line:\n%s", render())
	}
}

func TestKeysAreShownBusiestFirst(t *testing.T) {
	look := func(n uint64) Look {
		l := after(n)
		l.Keys = []control.KeyUse{{Name: "api", OK: 7, Last: epoch.Add(-time.Minute)}, {Name: "www\x1b[2J", OK: 10 * n, Refused: n, Last: epoch}}
		return l
	}
	var h History
	h.Add(look(100), epoch)
	f := h.Add(look(140), epoch.Add(2*time.Second))
	if k := f.Keys[0]; k.Rate != 200 || k.RefusalRate != 20 || f.Keys[1].Name != "api" || f.Keys[1].Rate != 0 {
		t.Errorf("the keys are %+v", f.Keys)
	}
	screen := strings.Join(Screen{Width: 100, Height: 14}.Render(f), "\n")
	if !strings.Contains(screen, "1m2s ago") || !strings.Contains(screen, "CALLER") || strings.Contains(screen, "\x1b") {
		t.Errorf("the screen is\n%s", screen)
	}
}
