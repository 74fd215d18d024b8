package kstat

import (
	"context"
	"fmt"
	"time"
)

// A point is a reading, dated to the middle of the time it took.
type point struct {
	sample Sample
	at     time.Time
	sent   uint64
	others []float64
}

// observe reads the counter, and returns the window since the last reading.
func (t *trial) observe(ctx context.Context) (window, error) {
	previous := t.latest
	t.latest = point{}
	began, early := t.Clock.Now(), t.others()
	sample, err := t.Read(ctx)
	if err != nil {
		return window{}, err
	}
	t.grain.note(sample)
	took := t.Clock.Now().Sub(began)
	t.latest = point{sample: sample, at: began.Add(took / 2), sent: t.sent, others: t.others()}
	for i, n := range early {
		t.latest.others[i] = (t.latest.others[i] + n) / 2
	}
	if previous.at.IsZero() {
		t.first = sample
		return window{}, nil
	}
	t.readTime += (took - t.readTime) / 2

	rise, err := sample.RiseSince(previous.sample)
	if err != nil {
		return window{}, fmt.Errorf("%w; verify again", err)
	}
	t.rise += rise
	w := window{
		seconds: max(t.latest.at.Sub(previous.at), time.Microsecond).Seconds(),
		sent:    float64(t.sent - previous.sent),
		rise:    float64(rise),
		others:  append([]float64(nil), t.latest.others...),
	}
	for i, n := range previous.others {
		w.others[i] -= n
	}
	t.probed.add(w)
	return w, nil
}

func (t *trial) others() []float64 {
	if t.Others == nil {
		return nil
	}
	var totals []float64
	for _, n := range t.Others() {
		totals = append(totals, float64(n))
	}
	return totals
}

// A Clock tells an experiment the time and lets it wait.
type Clock interface {
	Now() time.Time
	Sleep(ctx context.Context, d time.Duration) error
}

type realClock struct{}

func (realClock) Now() time.Time { return time.Now() }

func (realClock) Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
