// Package transport is the contract between the server's protocol state and
// whatever carries its bytes. Start at [Conn].
package transport

import "errors"

// A Conn is a stream of bytes that never blocks. No method calls the Receiver,
// so its owner may hold a lock that Ready takes.
//
// One goroutine at a time calls Receive and TakeFile, and one Send.
type Conn interface {
	// Start begins to tell r of events.
	Start(r Receiver) error

	// Receive reads what has arrived, which may be nothing. If it reports more,
	// bytes may be left that no event will announce. An error ends the stream.
	Receive(into []byte) (n int, more bool, err error)
	// TakeFile returns the first file received since the last call, or nil.
	TakeFile() File
	// Schedule asks for a Readable event, whether or not anything arrives.
	Schedule()

	// Send writes as much as there is room for, which may be nothing.
	Send(b []byte) (n int, err error)
	// WatchRoom turns Writable events on or off. Turning them on, even again,
	// also reports room that is already there.
	WatchRoom(on bool) error

	// Shutdown ends the stream for the peer. Other calls may be in progress.
	Shutdown()
	// Close frees the Conn. It is the last call, though a late event may follow.
	Close()
}

// Events say what has changed on a Conn. Each change is reported once.
type Events uint8

// The events.
const (
	Readable Events = 1 << iota
	Writable
	HungUp // comes with Readable, since bytes may precede the end
)

// A Receiver acts on a Conn's events.
type Receiver interface {
	// Ready may run in several goroutines at once, and must not block. It
	// borrows scratch, of [ScratchSize] bytes, and wipes what it reads into it.
	Ready(events Events, scratch []byte)
}

// ScratchSize is how much memory a Receiver is lent to read into.
const ScratchSize = 256 << 10

// A File is one that the peer sent, to share memory.
type File interface {
	// Map maps the first size bytes. They outlast Discard, until unmap.
	Map(size int) (memory []byte, unmap func(), err error)
	// Discard closes the file without blocking.
	Discard()
}

// ErrUnsafeFile is Map's refusal of a file in which an access could fault.
var ErrUnsafeFile = errors.New("not a sealed memfd of that size")
