package worker

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/provider"
)

func TestLoadEndsWhenItsCallerHasGone(t *testing.T) {
	p := openFake(t, newPool(), Spec{HangTimeout: time.Minute})
	probe := loadKey(t, p, "probe")
	waiting := func(want string) func() bool {
		return func() bool {
			task := newTask(probe, "waiting?")
			p.Run([]*provider.Task{task})
			return string(task.Result.Output) == want
		}
	}
	ctx, leave := context.WithCancel(t.Context())
	left := make(chan error)
	for range 20 {
		go func() {
			_, err := p.Load(ctx, provider.KeySource{Locator: "queued"})
			left <- err
		}()
	}
	await(t, "the loads to reach the device", waiting("20"))
	leave()
	for range 20 {
		if err := <-left; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
	await(t, "the device to drop them", waiting("0"))
}

func TestLostKeyIsNotGivenUpOnAnOldListing(t *testing.T) {
	p := openFake(t, newPool(), Spec{HangTimeout: time.Minute})
	k, err := p.Load(t.Context(), provider.KeySource{Locator: "lost once", MaxAge: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	task := newTask(k, "max age?")
	p.Run([]*provider.Task{task})
	wantOutput(t, task, "0s")
}
