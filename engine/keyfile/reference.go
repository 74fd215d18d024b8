package keyfile

import (
	"bytes"
	"encoding/asn1"
	"encoding/pem"
	"regexp"
	"slices"
	"strings"
)

// A Reference is a file that stands in for a named key, perhaps with its certificates, as HAProxy likes it.
type Reference struct {
	Name         string
	SPKI         []byte
	Certificates Certificates // in the file's order

	text []byte
}

// ErrNoReference is the error of [ParseReference] for a file that is something else.
var ErrNoReference = invalid("it is not a p11accel reference file")

// ErrPrivateKey is the error of [ParseReference] for a file with a PEM private or secret key in it.
var ErrPrivateKey = invalid("it holds a private key")

// ParseReference reads a reference file. It refuses one that also holds a private key.
func ParseReference(data []byte) (r Reference, err error) {
	blocks, err := pemBlocks(data)
	if err != nil {
		return r, err
	}
	defer wipeBlocks(blocks)
	var found []*pem.Block
	for _, b := range blocks {
		if strings.Contains(b.Type, "PRIVATE KEY") || b.Type == secretLabel {
			return r, ErrPrivateKey
		}
		if b.Type == ReferenceLabel {
			found = append(found, b)
		}
	}
	if len(found) != 1 {
		return r, ErrNoReference
	}
	fields, ok := decode[struct {
		Version   int
		Name      string `asn1:"utf8"`
		PublicKey asn1.RawValue
	}](found[0].Bytes)
	if !ok || fields.Version != referenceVersion {
		return r, invalid("its reference is damaged, or is a newer p11accel's")
	}
	r = Reference{Name: fields.Name, SPKI: bytes.Clone(fields.PublicKey.FullBytes), text: plainText(data)}
	if slices.ContainsFunc(blocks, func(b *pem.Block) bool { return strings.HasSuffix(b.Type, "CERTIFICATE") }) {
		r.Certificates, err = ParseCertificates(data, Options{})
	}
	return r, err
}

// SalvageReference is [ParseReference] for a file that is about to be rewritten.
// If only its reference is damaged or cut short, it returns the rest, with no name and no key.
func SalvageReference(data []byte) (Reference, error) {
	r, flaw := ParseReference(data)
	if flaw == nil {
		return r, nil
	}
	text := plainText(data)
	defer clear(text)
	at := referenceRemains.FindIndex(text)
	if at == nil || bytes.Contains(text, []byte("PRIVATE KEY")) || bytes.Contains(text, []byte(secretLabel)) {
		return Reference{}, flaw
	}
	r, err := ParseReference(slices.Concat(text[:at[0]], MarshalReference("", asn1.NullBytes), text[at[1]:]))
	if err != nil {
		return Reference{}, flaw
	}
	r.SPKI = nil
	return r, nil
}

var (
	// referenceRemains reaches to the block's END line, or to whatever begins in its place.
	referenceRemains = regexp.MustCompile(`[ \t]*-----BEGIN ` + ReferenceLabel + `.*\n?(?:[ \t]*(?:-{0,4}[^-\s].*)?\r?(?:\n|$))*(?:[ \t]*-----END.*\n?)?`)
	referenceBlock   = regexp.MustCompile(`(?s)[ \t]*-----BEGIN ` + ReferenceLabel + `-----.*?-----END [^-]*-----[ \t]*\r?\n?`)
	certificateBlock = regexp.MustCompile(`(?s)[ \t]*-----BEGIN [A-Z0-9 ]*CERTIFICATE-----.*?-----END [^-]*-----[ \t]*\r?\n?`)
)

// Rewrite returns the file with another key in it, and with other certificates unless they are nil.
// All else stays, such as comments and DH parameters. The zero Reference gives a new file.
func (r Reference) Rewrite(name string, spki []byte, certificates Certificates) []byte {
	text := MarshalReference(name, spki)
	if r.text != nil {
		text = referenceBlock.ReplaceAllLiteral(r.text, text)
	}
	if certificates == nil || slices.EqualFunc(certificates, r.Certificates, bytes.Equal) {
		return text
	}
	var chain []byte
	for _, der := range certificates {
		chain = append(chain, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	at := 0
	if old := certificateBlock.FindIndex(text); old != nil {
		at = old[0]
	}
	return slices.Concat(text[:at], chain, certificateBlock.ReplaceAllLiteral(text[at:], nil))
}
