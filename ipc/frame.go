// Package ipc is the wire format, which docs/protocol.md specifies.
// Start at [Message].
//
// Programs use package client.
package ipc

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/p11accel/p11accel/engine/op"
)

// The protocol versions that this build speaks.
const (
	MinVersion = 1
	MaxVersion = 1
)

// Sizes, in bytes.
const (
	HeaderSize = 12
	MaxInput   = 1 << 20           // input that travels inside a frame
	MaxRequest = MaxInput + 64<<10 // a request's body
	MaxReply   = 64 << 20          // a reply's body
	MaxShared  = 64 << 20          // one connection's shared memory
)

// A Type says what a frame's body is.
type Type uint8

// The request types. A reply has its request's type with [Reply] set.
const (
	TypeHello Type = iota + 1
	TypeOpenKey
	TypeLoadKey
	TypeRelease
	TypeListKeys
	TypeOperate
	TypeOpenStream
	TypeUpdate
	TypeCopyStream
	TypeShareMemory
	TypeFallbacks
	TypeControl
	TypeWorker
	TypeBatch
	TypeAdvise
	TypeMakePair

	Reply Type = 0x80
)

// ErrMalformed reports bytes that are not the protocol.
var ErrMalformed = errors.New("malformed frame")

// A Header starts every frame.
type Header struct {
	Length int    // of the body
	ID     uint32 // chosen by the caller; zero asks for no reply
	Type   Type
	Status op.Code // nonzero in a reply whose body is an error message
}

// ParseHeader reads the first [HeaderSize] bytes of b, and refuses a body longer than limit.
func ParseHeader(b []byte, limit int) (Header, error) {
	length := binary.BigEndian.Uint32(b)
	if b[10] != 0 || b[11] != 0 {
		return Header{}, fmt.Errorf("%w: reserved bytes are set", ErrMalformed)
	}
	if uint64(length) > uint64(limit) {
		return Header{}, fmt.Errorf("%w: a body of %d bytes is over the limit of %d", ErrMalformed, length, limit)
	}
	return Header{Length: int(length), ID: binary.BigEndian.Uint32(b[4:]), Type: Type(b[8]), Status: op.Code(b[9])}, nil
}

// A Message is a frame's body. Decoded byte slices point into the frame.
type Message interface {
	encode(e encoder) encoder
	decode(d decoder) decoder
}

// A Request is a message that a caller sends.
type Request interface {
	Message
	Type() Type
}

// AppendFrame appends a frame that holds m.
func AppendFrame(b []byte, id uint32, t Type, m Message) []byte {
	start := len(b)
	return finishFrame(m.encode(startFrame(b, id, t, 0)), start)
}

// AppendError appends the reply that reports err to a request of type t.
func AppendError(b []byte, id uint32, t Type, err error) []byte {
	start := len(b)
	return finishFrame(append(startFrame(b, id, t|Reply, op.CodeOf(err)), err.Error()...), start)
}

func startFrame(b []byte, id uint32, t Type, status op.Code) encoder {
	return encoder(b).u32(0).u32(id).u8(uint8(t)).u8(uint8(status)).u16(0)
}

func finishFrame(b []byte, start int) []byte {
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start-HeaderSize))
	return b
}

// Decode fills m from body, which it must use up exactly.
func Decode(body []byte, m Message) error {
	if d := m.decode(decoder{rest: body}); d.bad || len(d.rest) != 0 {
		return fmt.Errorf("%w: the body does not match its type", ErrMalformed)
	}
	return nil
}

// NewRequest returns an empty request of type t, or nil if there is no such type.
func NewRequest(t Type) Request {
	switch t {
	case TypeHello:
		return new(Hello)
	case TypeOpenKey:
		return new(OpenKey)
	case TypeLoadKey:
		return new(LoadKey)
	case TypeRelease:
		return new(Release)
	case TypeListKeys:
		return new(ListKeys)
	case TypeOperate:
		return new(Operate)
	case TypeOpenStream:
		return new(OpenStream)
	case TypeUpdate:
		return new(Update)
	case TypeCopyStream:
		return new(CopyStream)
	case TypeShareMemory:
		return new(ShareMemory)
	case TypeFallbacks:
		return new(Fallbacks)
	case TypeControl:
		return new(Control)
	case TypeWorker:
		return new(Worker)
	case TypeBatch:
		return new(Batch)
	case TypeAdvise:
		return new(Advise)
	case TypeMakePair:
		return new(MakePair)
	}
	return nil
}
