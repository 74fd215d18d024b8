package ipc

import "github.com/p11accel/p11accel/engine/op"

// Flags describe the daemon's policy.
type Flags uint32

// The flags.
const (
	RequireHardware Flags = 1 << iota // libraries must never fall back
	Legacy
	NoRawRSA   // send PSS and OAEP with their parameters, not as padded blocks
	Prehash    // the daemon takes op.Prehash
	Advises    // the daemon answers [Advise]
	WhenFaster // work that cannot be sent is kept without a word
	Unsettled  // a provider has yet to say what it offers
	MakesPairs // the daemon answers [MakePair]
)

// hardwareMark is added to an algorithm's number to list it as [Welcome.Hardware].
// Older clients pass over the sum, as an algorithm that they do not know.
const hardwareMark = 128

// Welcome answers [Hello].
type Welcome struct {
	Version    uint16
	Flags      Flags
	Daemon     string         // its release
	Algorithms []op.Algorithm // what some provider offers now
	// Hardware is what only a device will do, and one has been proved to. It is empty without RequireHardware.
	Hardware []op.Algorithm
}

func (m *Welcome) encode(e encoder) encoder {
	e = e.u16(m.Version).u32(uint32(m.Flags)).text(m.Daemon).u32(uint32(len(m.Algorithms) + len(m.Hardware)))
	for _, a := range m.Algorithms {
		e = e.u8(uint8(a))
	}
	for _, a := range m.Hardware {
		e = e.u8(uint8(a) + hardwareMark)
	}
	return e
}

func (m *Welcome) decode(d decoder) decoder {
	*m = Welcome{Version: d.u16(), Flags: Flags(d.u32()), Daemon: d.text()}
	for _, a := range d.bytes() {
		if a >= hardwareMark {
			m.Hardware = append(m.Hardware, op.Algorithm(a-hardwareMark))
		} else {
			m.Algorithms = append(m.Algorithms, op.Algorithm(a))
		}
	}
	return d
}

// Empty is a body with nothing in it.
type Empty struct{}

func (*Empty) encode(e encoder) encoder { return e }
func (*Empty) decode(d decoder) decoder { return d }

// A Handle names a key or stream on one connection. It is never zero.
type Handle struct{ Value uint32 }

func (m *Handle) encode(e encoder) encoder { return e.u32(m.Value) }

func (m *Handle) decode(d decoder) decoder {
	m.Value = d.u32()
	return d
}

// OpenedKey answers [OpenKey].
type OpenedKey struct {
	Handle uint32
	Info   op.KeyInfo
}

func (m *OpenedKey) encode(e encoder) encoder { return e.u32(m.Handle).keyInfo(&m.Info) }

func (m *OpenedKey) decode(d decoder) decoder {
	*m = OpenedKey{Handle: d.u32(), Info: d.keyInfo()}
	return d
}

// Pair answers [MakePair]. The server wipes the key once it has been copied for sending.
type Pair struct{ LoadKey }

// KeyList answers [ListKeys].
type KeyList struct{ Keys []op.KeyInfo }

func (m *KeyList) encode(e encoder) encoder {
	e = e.u32(uint32(len(m.Keys)))
	for i := range m.Keys {
		e = e.keyInfo(&m.Keys[i])
	}
	return e
}

func (m *KeyList) decode(d decoder) decoder {
	m.Keys = nil
	for n := d.u32(); n > 0 && !d.bad; n-- {
		m.Keys = append(m.Keys, d.keyInfo())
	}
	return d
}

// Output answers [Operate] and [Update].
type Output struct {
	SharedLength uint32 // bytes written at the Span's OutOffset, instead of in Result.Output
	Result       op.Result
}

func (m *Output) encode(e encoder) encoder {
	return e.u32(m.SharedLength).bytes(m.Result.Output).bytes(m.Result.Tag)
}

func (m *Output) decode(d decoder) decoder {
	*m = Output{SharedLength: d.u32(), Result: op.Result{Output: d.bytes(), Tag: d.bytes()}}
	return d
}

// A Document answers [Control] and [Worker].
type Document struct{ JSON []byte }

func (m *Document) encode(e encoder) encoder { return e.bytes(m.JSON) }

func (m *Document) decode(d decoder) decoder {
	m.JSON = d.bytes()
	return d
}
