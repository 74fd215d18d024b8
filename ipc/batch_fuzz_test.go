package ipc

import (
	"bytes"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

// FuzzBatchFrames reads each input as a header, as a batch for a worker, and as the worker's answer.
func FuzzBatchFrames(f *testing.F) {
	f.Add([]byte((&Batch{[]Operate{{Key: 3, Request: op.Request{Algorithm: op.RSA, Verb: op.Sign, Input: []byte("block")}}}}).encode(nil)))
	f.Add([]byte((&Outcomes{[]Outcome{{Result: op.Result{Output: []byte("signed")}}, {Status: op.ErrDecrypt, Message: "no"}}}).encode(nil)))
	f.Fuzz(func(t *testing.T, body []byte) {
		const limit = 1 << 16
		if len(body) >= HeaderSize {
			if h, err := ParseHeader(body, limit); err == nil && h.Length > limit {
				t.Errorf("accepted %+v", h)
			}
		}
		for _, m := range []Message{new(Batch), new(Outcomes)} {
			if Decode(body, m) != nil {
				continue
			}
			if again := m.encode(nil); !bytes.HasPrefix(body, again) || BodySize(m) != len(again) || body[0] > MaxBatch {
				t.Errorf("%T %x encodes again as %x", m, body, again)
			}
		}
	})
}
