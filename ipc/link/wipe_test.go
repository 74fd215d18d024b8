package link

import (
	"bytes"
	"context"
	"io"
	"slices"
	"testing"

	"github.com/p11accel/p11accel/ipc"
)

func secret(size int) []byte { return bytes.Repeat([]byte{0xa5}, size) }

// A spy remembers each buffer that a link reads into.
type spy struct {
	source  io.Reader
	buffers [][]byte
}

func (s *spy) Read(p []byte) (int, error) {
	n, err := s.source.Read(p)
	if n > 0 {
		s.buffers = append(s.buffers, p)
	}
	return n, err
}

func wantWiped(t *testing.T, buffers [][]byte) {
	t.Helper()
	if len(buffers) == 0 || slices.ContainsFunc(buffers, func(b []byte) bool { return bytes.Contains(b[:cap(b)], secret(8)) }) {
		t.Errorf("of %d buffers, not all are wiped", len(buffers))
	}
}

// spiedOn returns a link that skips the greeting.
func spiedOn(t *testing.T) (*Link, peer, *spy) {
	conn, p := newPeer(t)
	l, err := newLink(conn)
	check(t, err)
	s := &spy{source: l.raw}
	go func() { l.fail(l.readReplies(s)) }()
	t.Cleanup(func() { l.Close() })
	return l, p, s
}

func TestReadBufferKeepsNoCopy(t *testing.T) {
	l, p, s := spiedOn(t)
	var out ipc.Output
	done := start(func() error { return l.Call(t.Context(), update(nil), &out) })
	p.write(answer(p.read(), output(secret(1000))))
	if check(t, <-done); !bytes.Equal(out.Result.Output, secret(1000)) {
		t.Error("the caller's own copy was wiped")
	}
	wantWiped(t, s.buffers)
}

func TestRepliesThatNobodyGetsAreWiped(t *testing.T) {
	// The spy sees a body only if it is too large for the read buffer.
	large := output(secret(4 * readBufferSize))
	broken := func(reply func(frame) []byte) func(*Link, peer) {
		return func(l *Link, p peer) {
			done := startCall(p.T, l, nil)
			p.write(reply(p.read()))
			p.conn.Close()
			wantError(p.T, <-done, ErrBroken)
		}
	}
	for name, lose := range map[string]func(*Link, peer){
		"cancelled": func(l *Link, p peer) {
			p.write(answer(p.abandon(func(ctx context.Context) error { return l.Call(ctx, update(nil), &ipc.Output{}) }), large))
			p.serves(l)
		},
		"cancelled with shared memory": func(l *Link, p peer) {
			settled := make(chan bool)
			p.write(answer(p.abandon(func(ctx context.Context) error {
				return l.CallShared(ctx, update(nil), &ipc.Output{}, func(answered bool) { settled <- answered })
			}), large))
			<-settled
		},
		"cut short":          broken(func(f frame) []byte { return answer(f, large)[:3*readBufferSize] }),
		"malformed":          broken(func(f frame) []byte { return answer(f, &ipc.Document{JSON: large.Result.Output}) }),
		"after a bad header": broken(func(frame) []byte { return secret(1000) }),
	} {
		t.Run(name, func(t *testing.T) {
			l, p, s := spiedOn(t)
			lose(l, p)
			wantWiped(t, s.buffers)
		})
	}
}

func TestSendBuffersAreWiped(t *testing.T) {
	for name, end := range map[string]func(l *Link, p peer, frames int){
		"written": func(_ *Link, p peer, frames int) {
			for range frames {
				p.read()
			}
		},
		"closed here":  func(l *Link, _ peer, _ int) { l.Close() },
		"closed there": func(_ *Link, p peer, _ int) { p.conn.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			l, p := connect(t)
			frames := clog(l, 0)
			var buffers [][]byte
			var idle chan struct{}
			for range 4 { // the queue outgrows its buffer
				l.mu.Lock()
				buffers, idle = append(buffers, l.unsent), l.idle
				l.mu.Unlock()
				l.Send(update(secret(ipc.MaxInput)))
				frames++
			}
			end(l, p, frames)
			<-idle
			l.mu.Lock()
			defer l.mu.Unlock()
			wantWiped(t, append(buffers, l.unsent, l.spare))
		})
	}
}
