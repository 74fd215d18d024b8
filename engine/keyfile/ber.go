package keyfile

import (
	"bytes"
	"encoding/asn1"
	"math"
	"slices"
)

// The first bytes of the elements that are read here.
const (
	tagInteger  = 0x02
	tagBits     = 0x03
	tagOctets   = 0x04
	tagOID      = 0x06
	tagSequence = 0x30
	tagFirst    = 0xa0 // [0]
	tagFourth   = 0xa3 // [3]
	constructed = 0x20
)

// Bounds on how far a file can nest its elements, and on how many one can hold.
const maxDepth, maxChildren = 32, 1 << 14

// An element is one value in BER. encoding/asn1 takes only DER, while OpenSSL
// also takes the padded and open-ended lengths that NSS, Java and old CAs write.
// The zero element stands for one that is missing or damaged, and is empty in every way.
type element struct {
	tag            byte
	whole, content []byte
}

// first returns the element at the start of data.
func first(data []byte) element { return elementAt(data, 0) }

func elementAt(data []byte, depth int) element {
	if len(data) < 2 || data[0] == 0 || data[0]&0x1f == 0x1f || depth > maxDepth {
		return element{}
	}
	start, length := 2, int(data[1])
	switch {
	case length == 0x80 && data[0]&constructed != 0:
		end := start
		for !bytes.HasPrefix(data[end:], []byte{0, 0}) {
			inner := elementAt(data[end:], depth+1)
			if inner.tag == 0 {
				return element{}
			}
			end += len(inner.whole)
		}
		return element{data[0], data[:end+2], data[start:end]}
	case length >= 0x80:
		if start += length - 0x80; start == 2 || start > len(data) {
			return element{}
		}
		length = 0
		for _, b := range data[2:start] {
			length = min(length<<8|int(b), len(data))
		}
	}
	if length > len(data)-start {
		return element{}
	}
	return element{data[0], data[:start+length], data[start : start+length]}
}

// children returns what a constructed element holds, or nothing if any of it is damaged.
func (e element) children() (all []element) {
	for rest := e.content; len(rest) > 0 && e.tag&constructed != 0; {
		child := first(rest)
		if child.tag == 0 || len(all) == maxChildren {
			return nil
		}
		all, rest = append(all, child), rest[len(child.whole):]
	}
	return all
}

// at follows a path of positions downwards.
func (e element) at(path ...int) element {
	for _, position := range path {
		if e.tag&constructed == 0 {
			return element{}
		}
		rest := e.content
		for range position + 1 {
			e = first(rest)
			rest = rest[len(e.whole):]
		}
	}
	return e
}

// oid returns an object identifier in dotted form.
func (e element) oid() string {
	if e.tag != tagOID || len(e.content) > 32 {
		return ""
	}
	oid, _ := decode[asn1.ObjectIdentifier](wrap(tagOID, e.content))
	return oid.String()
}

// number returns an integer that is not negative, at most math.MaxInt32, or else -1.
func (e element) number() (n int) {
	if e.tag != tagInteger || len(e.content) == 0 || e.content[0] >= 0x80 {
		return -1
	}
	for _, b := range e.content {
		n = min(n<<8|int(b), math.MaxInt32)
	}
	return n
}

// octets returns a copy of a string, which BER may have cut into pieces.
func (e element) octets() []byte { return e.appendOctets(make([]byte, 0, len(e.content)), 0) }

func (e element) appendOctets(to []byte, depth int) []byte {
	if e.tag&constructed == 0 {
		return append(to, e.content...)
	}
	if depth < maxDepth {
		for _, piece := range e.children() {
			to = piece.appendOctets(to, depth+1)
		}
	}
	return to
}

// der returns e with each length, integer, string and curve as the standard library wants it.
// It leaves no other copy behind, since e may be a key.
func (e element) der() []byte { return e.derAt(0) }

func (e element) derAt(depth int) []byte {
	content := e.content
	switch name := curveName(e); {
	case name != nil:
		return name
	case e.tag == 0 || depth > maxDepth:
		return nil
	case e.tag == tagOctets|constructed:
		content = e.octets()
		defer clear(content)
		return wrap(tagOctets, content)
	case e.tag&constructed != 0:
		var parts [][]byte
		for _, child := range e.children() {
			parts = append(parts, child.derAt(depth+1))
		}
		defer wipeAll(parts)
		return wrap(e.tag, parts...)
	case e.tag == tagInteger:
		for len(content) > 1 && content[0] == 0 && content[1] < 0x80 {
			content = content[1:]
		}
	}
	return wrap(e.tag, content)
}

// wrap returns the DER element that holds these parts.
func wrap(tag byte, parts ...[]byte) []byte {
	length := 0
	for _, part := range parts {
		length += len(part)
	}
	header := []byte{tag, byte(length)}
	if length >= 0x80 {
		header[1] = 0x80
		for ; length > 0; length >>= 8 {
			header[1]++
			header = slices.Insert(header, 2, byte(length))
		}
	}
	return slices.Concat(append([][]byte{header}, parts...)...)
}

func wipeAll(secrets [][]byte) {
	for _, s := range secrets {
		clear(s)
	}
}
