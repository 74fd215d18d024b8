package meter

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestRunCountsEveryCall(t *testing.T) {
	const period = 20 * time.Millisecond
	var made atomic.Int64
	call := func(context.Context) error { made.Add(1); return nil }
	timing, err := Run(t.Context(), period, call, call, call)
	if err != nil || int64(timing.Operations) != made.Load() || timing.Elapsed < period {
		t.Errorf("%d calls were timed as %d in %v: %v", made.Load(), timing.Operations, timing.Elapsed, err)
	}
	if len(timing.latencies) > maxLatencies || timing.Latency(0.5) > timing.Latency(1) {
		t.Errorf("%d latencies, with a median of %v and a maximum of %v", len(timing.latencies), timing.Latency(0.5), timing.Latency(1))
	}
	if timing, _ := Run(t.Context(), 0, call, call); timing.Operations != 2 {
		t.Errorf("a run of no time made %d calls, want one each", timing.Operations)
	}
}

func TestRunEndsAtTheFirstError(t *testing.T) {
	broken := errors.New("broken")
	_, err := Run(t.Context(), time.Hour,
		func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
		func(context.Context) error { return broken })
	if !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}

func TestFamilyHoldsChildren(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "60")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	if family, err := Family(os.Getpid()); !slices.Contains(family, child.Process.Pid) {
		t.Errorf("family %v lacks %d: %v", family, child.Process.Pid, err)
	}
	if used, err := CPU(child.Process.Pid, os.Getpid()); used <= 0 || err != nil {
		t.Errorf("CPU() = %v, %v", used, err)
	}
	_ = child.Process.Kill()
	_ = child.Wait()
	if _, err := CPU(child.Process.Pid); err == nil {
		t.Error("a process that has gone has a processor time")
	}
}

func TestPhasesMayOverlap(t *testing.T) {
	const progress = "+DTP:2048:private:rsa:1\n+DTP:2048:private:rsa:1\n+R1:100:2048:1.00\n+DTP:2048:public:rsa:1\n" +
		"+R2:5000:2048:1.00\n+R1:400:2048:2.00\n+R2:3000:2048:1.00\n"
	var clock time.Duration
	timings, err := readPhases(strings.NewReader(progress), 2, 2, func() time.Duration { clock += time.Second; return clock })
	if err != nil {
		t.Fatal(err)
	}
	if private, public := timings[0], timings[1]; int(private.Rate()+0.5) != 300 || public.Rate() != 8000 || private.CPUEach() != 0.002 {
		t.Errorf("got %+v", timings)
	}
}

func TestComplaintsAreEscaped(t *testing.T) {
	_, err := readPhases(strings.NewReader("no\x1b[2J way\n"), 1, 1, func() time.Duration { return 0 })
	if err == nil || !strings.Contains(err.Error(), `no\x1b[2J way`) {
		t.Errorf("got %q", err)
	}
}

func TestOpenSSL(t *testing.T) {
	t.Setenv("OPENSSL_CONF", "meter_test.go") // which it must not read
	timings, err := OpenSSL{Processes: 2}.Speed(t.Context(), time.Second, 1, "-bytes", "64", "sha256")
	if err != nil || timings[0].Operations == 0 || timings[0].CPU <= 0 {
		t.Errorf("got %+v, %v", timings, err)
	}
	if _, err := (OpenSSL{}).Speed(t.Context(), time.Second, 1, "rot13"); err == nil || !strings.Contains(err.Error(), "Unknown algorithm") {
		t.Errorf("an unknown algorithm: %v", err)
	}
}
