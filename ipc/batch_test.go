package ipc

import (
	"reflect"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

func TestBatchesDecodeExactly(t *testing.T) {
	sign := Operate{Key: 3, Timeout: time.Second, Request: op.Request{Algorithm: op.RSA, Verb: op.Sign, Input: []byte("block")}}
	for _, m := range []Message{
		&Batch{[]Operate{sign, {Key: 4}}},
		&Outcomes{[]Outcome{{Result: op.Result{Output: []byte("signed"), Tag: []byte("tag")}}, {Status: op.ErrDecrypt, Message: "no"}}},
	} {
		body, got := m.encode(nil), blank(m)
		if err := Decode(body, got); err != nil || !reflect.DeepEqual(got, m) || BodySize(m) != len(body) {
			t.Errorf("%T of %d bytes measures %d, and decodes as %+v, %v", m, len(body), BodySize(m), got, err)
		}
		for n := range body {
			if Decode(body[:n], blank(m)) == nil {
				t.Errorf("%T was accepted when cut to %d bytes", m, n)
			}
		}
	}
}

func TestMalformedBatches(t *testing.T) {
	for name, m := range map[string]Message{
		"too many operations": &Batch{make([]Operate, MaxBatch+1)},
		"too many outcomes":   &Outcomes{make([]Outcome, MaxBatch+1)},
		"shared memory":       &Batch{[]Operate{{Span: Span{Shared: true}}}},
	} {
		if Decode(m.encode(nil), blank(m)) == nil {
			t.Errorf("accepted: %s", name)
		}
	}
}
