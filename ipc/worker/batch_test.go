package worker

import (
	"fmt"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc"
)

func honest(t *testing.T) *Provider {
	t.Parallel()
	return openFake(t, newPool(), Spec{HangTimeout: time.Minute})
}

func TestBatchCrossesWhole(t *testing.T) {
	p := honest(t)
	keys := []provider.Key{loadKey(t, p, "key0"), loadKey(t, p, "key1")}
	for run, size := range []int{1, 2, provider.MaxBatch} {
		var batch []*provider.Task
		for i := range size {
			batch = append(batch, newTask(keys[i%2], fmt.Sprint(i)))
		}
		p.Run(batch)
		for i, task := range batch {
			wantOutput(t, task, fmt.Sprintf("key%d %d, run %d of %d tasks", i%2, i, run+1, size))
		}
	}
}

func TestEachTaskHasItsOwnOutcome(t *testing.T) {
	p := honest(t)
	good, once := loadKey(t, p, "good"), loadKey(t, p, "lost once")
	batch := []*provider.Task{newTask(once, "a"), newTask(good, "b"), newTask(good, "bad"), newTask(once, "c"),
		newTask(loadKey(t, p, "replaced"), "d"), newTask(loadKey(t, p, "always lost"), "e"), newTask(good, "timed?"), newTask(good, "timed?")}
	batch[6].Deadline = time.Now().Add(time.Minute)
	p.Run(batch)
	wantOutput(t, batch[0], "lost once a, run 2 of 3 tasks")
	wantOutput(t, batch[1], "good b, run 1 of 8 tasks")
	wantError(t, batch[2].Err, op.ErrDecrypt, "bad padding")
	wantOutput(t, batch[3], "lost once c, run 2 of 3 tasks")
	wantError(t, batch[4].Err, op.ErrKeyChanged, "another key")
	wantError(t, batch[5].Err, op.ErrFailed, "unknown key")
	wantOutput(t, batch[6], "true")
	wantOutput(t, batch[7], "false")
}

func TestBatchLoadsItsKeysIntoANewWorker(t *testing.T) {
	p := honest(t)
	batch := []*provider.Task{newTask(loadKey(t, p, "first"), "a"), newTask(loadKey(t, p, "second"), "b")}
	p.Restart(t.Context(), "of a test")
	p.Run([]*provider.Task{batch[1], batch[0]}) // so that the old handles name the wrong keys
	wantOutput(t, batch[0], "first a, run 1 of 2 tasks")
	wantOutput(t, batch[1], "second b, run 1 of 2 tasks")

	p.Close()
	p.Run(batch)
	for _, task := range batch {
		wantError(t, task.Err, op.ErrUnavailable, "closed")
	}
}

func TestBatchTooLargeForAFrameGoesSingly(t *testing.T) {
	p := honest(t)
	k := loadKey(t, p, "key")
	batch := []*provider.Task{newTask(k, "a"), newTask(k, "b")}
	for _, task := range batch {
		task.Extra = make([]byte, ipc.MaxInput*3/4)
	}
	p.Run(batch)
	wantOutput(t, batch[0], "key a, run 1 of 1 tasks")
	wantOutput(t, batch[1], "key b, run 2 of 1 tasks")
}

func TestChildKeepsNoCopyOfAPlaintext(t *testing.T) {
	task := newTask(nil, "ciphertext")
	plaintext := []byte("plain")
	task.Result.Output = plaintext
	sent := outcomeOf(task).Result.Output
	if string(sent) != "plain" || &sent[0] != &task.Input[0] || string(plaintext) != "\x00\x00\x00\x00\x00" {
		t.Errorf("sent %q, and left %q", sent, plaintext)
	}
}
