package worker

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc"
)

const faultVariable = "P11ACCEL_TEST_FAULT"

var nastyText = "\x1b[2J\n[ERROR] forged" + strings.Repeat("x", 100_000)

// serveFaulty is a worker that speaks the protocol by hand, with one fault.
func serveFaulty(fault string) {
	socket, head := os.NewFile(socketFD, "daemon"), make([]byte, ipc.HeaderSize)
	for {
		if _, err := io.ReadFull(socket, head); err != nil {
			return
		}
		h, _ := ipc.ParseHeader(head, ipc.MaxRequest)
		body, request := make([]byte, h.Length), ipc.NewRequest(h.Type)
		if _, err := io.ReadFull(socket, body); err != nil || ipc.Decode(body, request) != nil {
			return
		}
		if fault == "stops reading" && h.Type == ipc.TypeOperate {
			// The daemon releases each handle that nobody asked for.
			unasked := bytes.Repeat(ipc.AppendFrame(nil, 0, ipc.TypeLoadKey|ipc.Reply, &ipc.Handle{Value: 1}), 4096)
			for {
				if _, err := socket.Write(unasked); err != nil {
					return
				}
			}
		}
		var frame []byte
		if reply, err := faultyReply(fault, request); err != nil {
			frame = ipc.AppendError(nil, h.ID, h.Type, err)
		} else if reply != nil {
			frame = ipc.AppendFrame(nil, h.ID, h.Type|ipc.Reply, reply)
		}
		if _, err := socket.Write(frame); err != nil {
			return
		}
	}
}

func faultyReply(fault string, request ipc.Request) (ipc.Message, error) {
	switch r := request.(type) {
	case *ipc.Hello:
		return &ipc.Welcome{Version: ipc.MaxVersion}, nil
	case *ipc.ShareMemory:
		return &ipc.Empty{}, nil
	case *ipc.Worker:
		return &ipc.Document{JSON: []byte(faultyDocument(fault, r.Command))}, nil
	}
	var result op.Result
	switch fault {
	case "error":
		if request.Type() == ipc.TypeOperate {
			return nil, &op.Error{Code: 200, Message: nastyText}
		}
		bad := ipc.Outcome{Status: 200, Message: nastyText}
		return &ipc.Outcomes{Each: []ipc.Outcome{bad, bad}}, nil
	case "counts":
		if request.Type() == ipc.TypeOperate {
			return &ipc.Output{SharedLength: math.MaxUint32}, nil
		}
		return &ipc.Outcomes{Each: make([]ipc.Outcome, 1)}, nil
	case "long output":
		result.Output = make([]byte, maxOutput+1)
	case "long tag":
		result.Tag = make([]byte, maxTag+1)
	default:
		return nil, nil
	}
	if request.Type() == ipc.TypeOperate {
		return &ipc.Output{Result: result}, nil
	}
	return &ipc.Outcomes{Each: []ipc.Outcome{{Result: result}, {Result: result}}}, nil
}

func faultyDocument(fault, command string) string {
	quoted, _ := json.Marshal(nastyText)
	switch command + ": " + fault {
	case "pulse: negative stall":
		return fmt.Sprint(int64(math.MinInt64))
	case "pulse: endless stall":
		return fmt.Sprint(int64(math.MaxInt64))
	case "pulse: unreadable stall":
		return "[]"
	case "probe: down":
		return fmt.Sprintf(`{"Down": {"Code": 0, "Message": %s}}`, quoted)
	case "probe: unreadable state":
		return fmt.Sprintf(`{"State": {"Omitted": {%s: ""}}}`, quoted)
	case "probe: long state":
		return `{"State": {"Warnings": [""` + strings.Repeat(`,""`, maxDocument) + `]}}`
	}
	if command == string(probe) {
		return "{}"
	}
	return "0"
}

func faultySpec(fault string) Spec {
	return Spec{Env: []string{faultVariable + "=" + fault}, HangTimeout: time.Hour}
}

func wantClean(t *testing.T, err error) {
	t.Helper()
	if text := fmt.Sprint(err); len(text) > 2*maxText || strings.ContainsAny(text, "\x1b\n") {
		t.Errorf("the error has %d bytes: %.200q", len(text), text)
	}
}

func TestFaultyResults(t *testing.T) {
	for fault, words := range map[string]string{"error": "forged", "counts": "the worker", "long output": "too many", "long tag": "too many"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			p := openFake(t, newPool(), faultySpec(fault))
			large := &provider.Task{Request: op.Request{Algorithm: op.AES128CTR, Input: make([]byte, ipc.MaxInput+1)}}
			runs := [][]*provider.Task{{large}, {newTask(nil, "a"), newTask(nil, "b")}}
			if fault != "counts" { // only shared memory and batches have any
				runs = append(runs, []*provider.Task{newTask(nil, "c")})
			}
			for _, batch := range runs {
				p.Run(batch)
				for _, task := range batch {
					wantError(t, task.Err, op.ErrFailed, words)
					if wantClean(t, task.Err); len(task.Result.Output) > 0 {
						t.Errorf("%d bytes of output were kept", len(task.Result.Output))
					}
				}
			}
		})
	}
}

func TestFaultyStates(t *testing.T) {
	for fault, words := range map[string]string{"down": "forged", "unreadable state": "unreadable", "long state": "over the limit"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			p := openFake(t, newPool(), faultySpec(fault))
			wantError(t, p.Refresh(t.Context()), op.ErrFailed, words)
			wantError(t, p.State().Down, op.ErrUnavailable, words)
			wantClean(t, p.State().Down)
		})
	}
}

func TestFaultyPulseEndsTheWorker(t *testing.T) {
	for fault, words := range map[string]string{"negative stall": "made no sense", "unreadable stall": "made no sense", "endless stall": "hung"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			pool, spec := newPool(), faultySpec(fault)
			worker, err := pool.acquire(spec, true)
			if err != nil {
				t.Fatal(err)
			}
			defer pool.release(spec, worker)
			await(t, "the worker to be ended", func() bool { return !worker.alive() })
			_, err = attachFake.Call(t.Context(), worker, struct{}{})
			wantError(t, err, op.ErrUnavailable, words)
		})
	}
}

func TestWorkerThatAnswersOnlyPulsesIsEnded(t *testing.T) {
	t.Parallel()
	pool, spec := newPool(), faultySpec("silent")
	pool.answerLimit = 2*time.Second - 10*spec.HangTimeout
	p := openFake(t, pool, spec)
	timed := []*provider.Task{newTask(nil, "a"), newTask(nil, "b")}
	for _, task := range timed {
		task.Deadline = time.Now().Add(10 * time.Millisecond)
	}
	p.Run(timed)
	wantError(t, timed[0].Err, op.ErrDeadline, "in time")
	wantError(t, timed[1].Err, op.ErrDeadline, "in time")

	untimed := newTask(nil, "c")
	p.Run([]*provider.Task{untimed})
	wantError(t, untimed.Err, op.ErrUnavailable, "connection lost")
	await(t, "a new worker", func() bool { return p.State().Restarts > 0 })
}

func TestRequestsDoNotPileUpForAWorkerThatStopsReading(t *testing.T) {
	t.Parallel()
	task := newTask(nil, "a")
	task.Deadline = time.Now().Add(time.Minute)
	openFake(t, newPool(), faultySpec("stops reading")).Run([]*provider.Task{task})
	wantError(t, task.Err, op.ErrUnavailable, "does not read")
}
