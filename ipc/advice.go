package ipc

import "github.com/p11accel/p11accel/engine/op"

// Advise asks which work with transparent keys is not worth sending. The reply
// is an [Advice]. Only a daemon whose [Welcome] has [Advises] knows it.
type Advise struct{ Empty }

// Type implements [Request].
func (*Advise) Type() Type { return TypeAdvise }

// Advice answers [Advise].
type Advice struct {
	Flags Flags // as a Welcome would have them now
	Keep  []Keep
}

// A Keep names private-key work that the caller does better itself.
type Keep struct {
	Algorithm        op.Algorithm
	Condition        Condition
	MinBits, MaxBits uint32
}

// A Condition says which callers a [Keep] is for. A caller ignores a row whose condition it does not know.
type Condition uint8

// The conditions.
const (
	Always  Condition = iota
	IfTuned           // it has code of its own for the curve, or IFMA code for RSA of that size
)

func (m *Advice) encode(e encoder) encoder {
	e = e.u32(uint32(m.Flags)).u32(uint32(len(m.Keep)))
	for _, k := range m.Keep {
		e = e.u8(uint8(k.Algorithm)).u8(uint8(k.Condition)).u32(k.MinBits).u32(k.MaxBits)
	}
	return e
}

func (m *Advice) decode(d decoder) decoder {
	*m = Advice{Flags: Flags(d.u32())}
	for n := d.u32(); n > 0 && !d.bad; n-- {
		m.Keep = append(m.Keep, Keep{op.Algorithm(d.u8()), Condition(d.u8()), d.u32(), d.u32()})
	}
	return d
}
