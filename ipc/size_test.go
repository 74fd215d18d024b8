package ipc

import (
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

func TestBodySizeIsExactAndCopiesNothing(t *testing.T) {
	b := func(n int) []byte { return make([]byte, n) }
	key := op.Key{Public: [][]byte{b(1), b(2)}, Private: [][]byte{b(4), b(8), nil}}
	info := op.KeyInfo{Name: "www", ID: b(16), Key: key, SPKI: b(32), Certificate: b(64), Chain: [][]byte{b(64), b(48)}}
	request := op.Request{Extra: b(1), IV: b(2), Secret: b(4), Tag: b(8), Input: b(32)}
	control := Control{Command: "status", JSON: b(9)}
	messages := []Message{
		&Operate{Request: request}, &Operate{Request: request, Span: Span{Shared: true}},
		&Update{Input: b(3)}, &Update{Input: b(3), Span: Span{Shared: true}},
		&OpenStream{Request: request}, &LoadKey{Key: key}, &OpenKey{Name: "www", ID: b(5)}, &control, &Worker{control},
		&Output{Result: op.Result{Output: b(3), Tag: b(16)}}, &Document{JSON: b(7)}, &Handle{}, &Empty{},
		&OpenedKey{Info: info}, &KeyList{Keys: []op.KeyInfo{info, {}}},
		&Hello{Client: "go"}, &Welcome{Daemon: "1.0", Algorithms: []op.Algorithm{op.RSA}},
	}
	for kind := TypeHello; NewRequest(kind) != nil; kind++ {
		messages = append(messages, NewRequest(kind))
	}
	for _, m := range messages {
		if got, want := BodySize(m), len(m.encode(nil)); got != want {
			t.Errorf("%T measures %d bytes, and has %d", m, got, want)
		}
		switch m.(type) {
		case *Hello, *Welcome: // once for each connection, and no secret
		default:
			if testing.AllocsPerRun(10, func() { BodySize(m) }) != 0 {
				t.Errorf("%T is copied to be measured: give it a case in BodySize", m)
			}
		}
	}
}
