package stopwatch

import (
	"slices"
	"testing"
	"time"
)

func TestABusyMomentDoesNotDecide(t *testing.T) {
	var now time.Duration
	// Each piece is held up in every round but one.
	piece := func(takes time.Duration, quietRound int) func() {
		round := 0
		return func() {
			if now += takes; round != quietRound {
				now += time.Second
			}
			round++
		}
	}
	got := best([]func(){piece(30, 0), piece(10, 1), piece(20, 2)}, func() time.Duration { return now })
	if !slices.Equal(got, []time.Duration{30, 10, 20}) {
		t.Errorf("got %v", got)
	}
}
