package link

import (
	"runtime"
	"time"

	"github.com/p11accel/p11accel/ipc"
)

// queue is called with l.mu held. If the buffer must move, it wipes the old one.
func (l *Link) queue(id uint32, request ipc.Request, bodySize int) {
	if need := len(l.unsent) + ipc.HeaderSize + bodySize; need > cap(l.unsent) {
		old := l.unsent
		l.unsent = append(make([]byte, 0, max(need, 2*cap(old))), old...)
		clear(old)
	}
	l.unsent = ipc.AppendFrame(l.unsent, id, request.Type(), request)
}

// startWriting is called with l.mu held. The caller writes what the socket
// takes at once, which is usually all, and leaves any waiting to a goroutine.
func (l *Link) startWriting(rights []byte) {
	if l.idle != nil {
		return
	}
	l.idle = make(chan struct{})
	if l.waking.Load() > 0 {
		// Callers that were answered together tend to ask again together.
		// Letting them run first puts their requests in one system call.
		l.mu.Unlock()
		runtime.Gosched()
		l.mu.Lock()
	}
	frames := l.takeUnsent()
	l.mu.Unlock()
	n := 0
	if rights == nil {
		n = l.raw.offer(frames)
	}
	l.mu.Lock()
	if n == len(frames) && len(l.unsent) == 0 {
		l.stopWriting(frames)
		return
	}
	go l.writeRest(frames, n, rights)
}

func (l *Link) takeUnsent() []byte {
	frames := l.unsent
	l.unsent, l.spare = l.spare[:0], nil
	return frames
}

func (l *Link) stopWriting(written []byte) {
	clear(written) // requests hold keys and plaintext
	l.spare = written
	close(l.idle)
	l.idle = nil
}

func (l *Link) writeRest(frames []byte, sent int, rights []byte) {
	for {
		var err error
		for sent < len(frames) && err == nil {
			var n int
			n, _, err = l.conn.WriteMsgUnix(frames[sent:], rights, nil)
			sent, rights = sent+n, nil
		}
		if err != nil {
			// The peer may have said why before it closed, so let the reader finish.
			_ = l.conn.SetReadDeadline(time.Now().Add(time.Second))
		}
		l.mu.Lock()
		if len(l.unsent) == 0 {
			l.stopWriting(frames)
			l.mu.Unlock()
			return
		}
		clear(frames)
		l.spare = frames
		frames, sent = l.takeUnsent(), 0
		l.mu.Unlock()
	}
}
