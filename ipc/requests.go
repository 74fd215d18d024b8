package ipc

import (
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

const magic = "P11A"

// Hello opens a connection. The reply is a [Welcome].
type Hello struct {
	MinVersion, MaxVersion uint16
	Client                 string // which library is calling, for `status`
	Takes                  Takes  // optional on the wire
}

// Takes are the additions to the protocol that a client can read. A daemon ignores those that it does not know.
type Takes uint32

// The additions.
const (
	// TakesChains lets a key's issuers follow its certificate, in the same field.
	TakesChains Takes = 1 << iota
	// TakesAnyKey says that the client passes over a type of key that it does not know, and keeps to an [op.PSSRule].
	TakesAnyKey
)

// Key reports whether the client may be told of k.
func (t Takes) Key(k op.Key) bool {
	_, restricted := k.PSS()
	return t&TakesAnyKey != 0 || k.Type <= op.KeyHMAC && !restricted
}

// Type implements [Request].
func (*Hello) Type() Type { return TypeHello }

func (m *Hello) encode(e encoder) encoder {
	if e = append(e, magic...).u16(m.MinVersion).u16(m.MaxVersion).text(m.Client); m.Takes != 0 {
		e = e.u32(uint32(m.Takes))
	}
	return e
}

func (m *Hello) decode(d decoder) decoder {
	if string(d.take(uint32(len(magic)))) != magic {
		d.bad = true
	}
	*m = Hello{MinVersion: d.u16(), MaxVersion: d.u16(), Client: d.text()}
	if len(d.rest) >= 4 {
		m.Takes = Takes(d.u32())
	}
	d.rest = nil // a later version may say more
	return d
}

// OpenKey asks for a named key. The reply is an [OpenedKey].
type OpenKey struct {
	Name string
	ID   []byte // empty for the current key; or the ID of the one that the caller had
}

// Type implements [Request].
func (*OpenKey) Type() Type { return TypeOpenKey }

func (m *OpenKey) encode(e encoder) encoder { return e.text(m.Name).bytes(m.ID) }

func (m *OpenKey) decode(d decoder) decoder {
	*m = OpenKey{Name: d.text(), ID: d.bytes()}
	return d
}

// LoadKey hands over a transparent key. The reply is a [Handle].
type LoadKey struct{ Key op.Key }

// Type implements [Request].
func (*LoadKey) Type() Type { return TypeLoadKey }

func (m *LoadKey) encode(e encoder) encoder { return e.key(&m.Key) }

func (m *LoadKey) decode(d decoder) decoder {
	m.Key = d.key()
	return d
}

// MakePair asks for a new key pair, of which the daemon keeps nothing. The reply is a [Pair].
type MakePair struct {
	KeyType op.KeyType
	Bits    int // zero for the type's usual size
}

// Type implements [Request].
func (*MakePair) Type() Type { return TypeMakePair }

func (m *MakePair) encode(e encoder) encoder { return e.u8(uint8(m.KeyType)).u32(uint32(m.Bits)) }

func (m *MakePair) decode(d decoder) decoder {
	*m = MakePair{KeyType: op.KeyType(d.u8()), Bits: int(d.u32())}
	return d
}

// Release gives up a key or stream. The reply is [Empty].
type Release struct{ Handle }

// Type implements [Request].
func (*Release) Type() Type { return TypeRelease }

// ListKeys asks for the named keys that the caller may use. The reply is a [KeyList].
type ListKeys struct{ Empty }

// Type implements [Request].
func (*ListKeys) Type() Type { return TypeListKeys }

// A Span places a request's input and output in the connection's shared memory.
type Span struct {
	Shared             bool
	InOffset, InLength uint32
	OutOffset, OutRoom uint32
}

// Operate asks for one operation. The reply is an [Output].
type Operate struct {
	Key     uint32        // a handle, or zero for none
	Timeout time.Duration // zero for the daemon's default
	Request op.Request
	Span    Span
}

// Type implements [Request].
func (*Operate) Type() Type { return TypeOperate }

func (m *Operate) encode(e encoder) encoder {
	return e.u32(m.Key).timeout(m.Timeout).params(&m.Request).payload(m.Request.Input, &m.Span)
}

func (m *Operate) decode(d decoder) decoder {
	m.Key, m.Timeout, m.Request = d.u32(), d.timeout(), d.params()
	m.Request.Input, m.Span = d.payload()
	return d
}

// OpenStream starts a cipher, digest or HMAC. The reply is a [Handle].
type OpenStream struct {
	Key     uint32
	Request op.Request // without Input
}

// Type implements [Request].
func (*OpenStream) Type() Type { return TypeOpenStream }

func (m *OpenStream) encode(e encoder) encoder { return e.u32(m.Key).params(&m.Request) }

func (m *OpenStream) decode(d decoder) decoder {
	*m = OpenStream{Key: d.u32(), Request: d.params()}
	return d
}

// Update feeds a stream. The reply is an [Output].
type Update struct {
	Stream  uint32
	Timeout time.Duration
	Final   bool // also ends the stream and frees its handle
	Input   []byte
	Span    Span
}

// Type implements [Request].
func (*Update) Type() Type { return TypeUpdate }

func (m *Update) encode(e encoder) encoder {
	return e.u32(m.Stream).timeout(m.Timeout).flag(m.Final).payload(m.Input, &m.Span)
}

func (m *Update) decode(d decoder) decoder {
	m.Stream, m.Timeout, m.Final = d.u32(), d.timeout(), d.flag()
	m.Input, m.Span = d.payload()
	return d
}

// CopyStream duplicates a stream's state. The reply is a [Handle].
type CopyStream struct{ Handle }

// Type implements [Request].
func (*CopyStream) Type() Type { return TypeCopyStream }

// ShareMemory registers the sealed memfd that is sent with it. The reply is [Empty].
type ShareMemory struct{ Size uint32 }

// Type implements [Request].
func (*ShareMemory) Type() Type { return TypeShareMemory }

func (m *ShareMemory) encode(e encoder) encoder { return e.u32(m.Size) }

func (m *ShareMemory) decode(d decoder) decoder {
	m.Size = d.u32()
	return d
}

// Fallbacks reports operations that the caller computed itself. The reply is [Empty].
type Fallbacks struct {
	Algorithm op.Algorithm
	Verb      op.Verb
	Count     uint32
}

// Type implements [Request].
func (*Fallbacks) Type() Type { return TypeFallbacks }

func (m *Fallbacks) encode(e encoder) encoder {
	return e.u8(uint8(m.Algorithm)).u8(uint8(m.Verb)).u32(m.Count)
}

func (m *Fallbacks) decode(d decoder) decoder {
	*m = Fallbacks{Algorithm: op.Algorithm(d.u8()), Verb: op.Verb(d.u8()), Count: d.u32()}
	return d
}

// Control carries one of package control's commands. The reply is a [Document].
type Control struct {
	Command string
	JSON    []byte
}

// Type implements [Request].
func (*Control) Type() Type { return TypeControl }

func (m *Control) encode(e encoder) encoder { return e.text(m.Command).bytes(m.JSON) }

func (m *Control) decode(d decoder) decoder {
	*m = Control{Command: d.text(), JSON: d.bytes()}
	return d
}

// Worker is a Control from the daemon to a worker. A public socket refuses it.
type Worker struct{ Control }

// Type implements [Request].
func (*Worker) Type() Type { return TypeWorker }
