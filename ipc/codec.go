package ipc

import (
	"crypto"
	"encoding/asn1"
	"encoding/binary"
	"math"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

// maxKeyParts leaves room for an RSA key with many primes.
const maxKeyParts = 16

type encoder []byte

func (e encoder) u8(v uint8) encoder   { return append(e, v) }
func (e encoder) u16(v uint16) encoder { return binary.BigEndian.AppendUint16(e, v) }
func (e encoder) u32(v uint32) encoder { return binary.BigEndian.AppendUint32(e, v) }

func (e encoder) bytes(b []byte) encoder { return append(e.u32(uint32(len(b))), b...) }
func (e encoder) text(s string) encoder  { return append(e.u32(uint32(len(s))), s...) }

func (e encoder) flag(v bool) encoder {
	if v {
		return e.u8(1)
	}
	return e.u8(0)
}

// timeout rounds up, because zero asks for the daemon's default.
func (e encoder) timeout(d time.Duration) encoder {
	if d <= 0 {
		return e.u32(0)
	}
	return e.u32(uint32(min((d-1)/time.Millisecond+1, math.MaxUint32)))
}

func (e encoder) parts(parts [][]byte) encoder {
	e = e.u8(uint8(len(parts)))
	for _, part := range parts {
		e = e.bytes(part)
	}
	return e
}

func (e encoder) key(k *op.Key) encoder {
	return e.u8(uint8(k.Type)).u32(uint32(k.Bits)).parts(k.Public).parts(k.Private)
}

func (e encoder) keyInfo(k *op.KeyInfo) encoder {
	public := k.Key.PublicOnly()
	e = e.text(k.Name).bytes(k.ID).u8(uint8(k.Uses)).key(&public).bytes(k.SPKI)
	e = append(e.u32(uint32(chainSize(k))), k.Certificate...)
	for _, issuer := range issuers(k) {
		e = append(e, issuer...)
	}
	return e
}

func issuers(k *op.KeyInfo) [][]byte { return k.Chain[min(1, len(k.Chain)):] }

// params writes all of r but its Input. A Size or hash that does not fit its
// field becomes one that the daemon refuses, rather than some other valid one.
func (e encoder) params(r *op.Request) encoder {
	e = e.u8(uint8(r.Algorithm)).u8(uint8(r.Verb)).u8(uint8(r.Padding))
	e = e.u8(uint8(min(r.Hash, math.MaxUint8))).u8(uint8(min(r.MGFHash, math.MaxUint8)))
	e = e.u32(uint32(max(min(r.Size, math.MaxInt32), math.MinInt32)))
	return e.bytes(r.Extra).bytes(r.IV).bytes(r.Secret).bytes(r.Tag)
}

func (e encoder) payload(input []byte, s *Span) encoder {
	if e = e.flag(s.Shared); !s.Shared {
		return e.bytes(input)
	}
	return e.u32(s.InOffset).u32(s.InLength).u32(s.OutOffset).u32(s.OutRoom)
}

// A decoder reads zeros once it has gone bad, so that callers check only at the end.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) take(n uint32) []byte {
	if uint64(n) > uint64(len(d.rest)) {
		d.bad, d.rest = true, nil
		return nil
	}
	if n == 0 {
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) number(width uint32) (v uint32) {
	for _, b := range d.take(width) {
		v = v<<8 | uint32(b)
	}
	return v
}

func (d *decoder) u8() uint8     { return uint8(d.number(1)) }
func (d *decoder) u16() uint16   { return uint16(d.number(2)) }
func (d *decoder) u32() uint32   { return d.number(4) }
func (d *decoder) bytes() []byte { return d.take(d.u32()) }
func (d *decoder) text() string  { return string(d.bytes()) }

func (d *decoder) timeout() time.Duration { return time.Duration(d.u32()) * time.Millisecond }

func (d *decoder) flag() bool {
	v := d.u8()
	d.bad = d.bad || v > 1
	return v == 1
}

func (d *decoder) parts() (parts [][]byte) {
	n := d.u8()
	if n > maxKeyParts {
		d.bad = true
		return nil
	}
	for range n {
		parts = append(parts, d.bytes())
	}
	return parts
}

func (d *decoder) key() op.Key {
	return op.Key{Type: op.KeyType(d.u8()), Bits: int(d.u32()), Public: d.parts(), Private: d.parts()}
}

func (d *decoder) keyInfo() op.KeyInfo {
	k := op.KeyInfo{Name: d.text(), ID: d.bytes(), Uses: op.Uses(d.u8()), Key: d.key(), SPKI: d.bytes()}
	if k.Chain = splitChain(d.bytes()); k.Chain != nil {
		k.Certificate = k.Chain[0]
	}
	d.bad = d.bad || k.Key.Private != nil
	return k
}

// splitChain takes apart DER values that follow one another. What is not DER stays in one piece.
func splitChain(field []byte) (chain [][]byte) {
	for len(field) > 0 {
		var value asn1.RawValue
		rest, _ := asn1.Unmarshal(field, &value)
		size := len(field) - len(rest)
		chain, field = append(chain, field[:size:size]), rest
	}
	return chain
}

func (d *decoder) params() op.Request {
	return op.Request{
		Algorithm: op.Algorithm(d.u8()), Verb: op.Verb(d.u8()), Padding: op.Padding(d.u8()),
		Hash: crypto.Hash(d.u8()), MGFHash: crypto.Hash(d.u8()), Size: int(int32(d.u32())),
		Extra: d.bytes(), IV: d.bytes(), Secret: d.bytes(), Tag: d.bytes(),
	}
}

func (d *decoder) payload() ([]byte, Span) {
	if !d.flag() {
		return d.bytes(), Span{}
	}
	return nil, Span{Shared: true, InOffset: d.u32(), InLength: d.u32(), OutOffset: d.u32(), OutRoom: d.u32()}
}
