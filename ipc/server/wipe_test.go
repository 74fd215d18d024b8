package server

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

// secret reads the same when an echo reverses it.
func secret(size int) []byte { return bytes.Repeat([]byte{0xa5}, size) }

func (r *rig) wiped(buffers [][]byte) {
	r.Helper()
	if slices.ContainsFunc(buffers, func(b []byte) bool { return bytes.Contains(b, secret(8)) }) {
		r.Error("a buffer still holds plaintext")
	}
}

func TestBuffersAreWiped(t *testing.T) {
	// Each of these replies outgrows the buffer in which plaintext waits.
	for name, next := range map[string]func(*rig, *pipe){
		"output":        func(_ *rig, p *pipe) { p.write(request(2, operate(0, secret(300<<10)))) },
		"empty replies": func(_ *rig, p *pipe) { p.write(bytes.Repeat(request(2, &ipc.Release{}), 100)) },
		"errors":        func(_ *rig, p *pipe) { p.write(bytes.Repeat(request(2, &ipc.ShareMemory{}), 100)) },
		"long tag": func(r *rig, p *pipe) {
			p.write(request(2, operate(1, nil)))
			(<-r.held).Finish(op.Result{Tag: make([]byte, 4096)}, nil)
		},
	} {
		for ending, end := range map[string]func(*pipe){"read": func(p *pipe) { p.setRoom(math.MaxInt) }, "unread": (*pipe).hangUp} {
			t.Run(name+" "+ending, func(t *testing.T) {
				inMemory(t, publicPolicy, func(r *rig) {
					p := r.open(1, hello)
					p.setRoom(30)
					p.write(request(1, operate(0, secret(300))))
					next(r, p)
					end(p)
					r.wiped(p.lent)
				})
			})
		}
	}
}

func TestReplyThatJoinsAShortWriteIsWiped(t *testing.T) {
	inMemory(t, publicPolicy, func(r *rig) {
		p := r.open(1, hello, request(1, operate(1, nil)))
		p.setRoom(30)
		p.duringSend = func() {
			p.duringSend = nil
			(<-r.held).Finish(op.Result{Output: secret(4096)}, nil)
		}
		p.write(request(2, operate(0, secret(300))))
		p.setRoom(math.MaxInt)
		r.received(p, output(2, secret(300)), output(1, secret(4096)))
		r.wiped(p.lent)
	})
}

func TestRequestsAreWiped(t *testing.T) {
	inMemory(t, publicPolicy, func(r *rig) {
		p := r.open(1, hello, request(1, operate(1, secret(100))), request(2, operate(0, secret(400<<10)))[:300<<10])
		w := <-r.held
		input := w.Request.Input
		w.Finish(op.Result{}, nil)
		p.hangUp()
		r.wiped(append(p.lent, input))
	})
}
