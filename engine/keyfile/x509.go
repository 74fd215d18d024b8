package keyfile

import (
	"bytes"
	"crypto/x509"
	"encoding/binary"
	"slices"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/p11accel/p11accel/engine/op"
)

// A certificate is as much of X.509 as finds its key and its issuer.
// crypto/x509 would refuse many that proxies serve: a negative serial number,
// a compressed point, an odd string, a repeated extension.
type certificate struct {
	der                 []byte
	issuer, subject     element
	validity, publicKey element
	keyID, issuerKeyID  []byte
}

const (
	oidKeyID       = "2.5.29.14"
	oidIssuerKeyID = "2.5.29.35"
)

// parseCertificate ignores what follows the certificate: OpenSSL's trust settings, or a token's padding.
func parseCertificate(data []byte) (c certificate, ok bool) {
	outer := first(data)
	parts := outer.children()
	if outer.tag != tagSequence || len(parts) != 3 || parts[2].tag != tagBits {
		return c, false
	}
	fields := parts[0].children()
	if len(fields) > 0 && fields[0].tag == tagFirst {
		fields = fields[1:] // the version
	}
	if len(fields) < 6 || fields[0].tag != tagInteger || slices.ContainsFunc(fields[1:6], func(e element) bool { return e.tag != tagSequence }) {
		return c, false
	}
	// The signed part stays as it is. The outer length is made plain, so that a chain can be taken apart again.
	c = certificate{der: wrap(tagSequence, outer.content), issuer: fields[2], validity: fields[3], subject: fields[4], publicKey: fields[5]}
	if last := fields[len(fields)-1]; last.tag == tagFourth {
		for _, extension := range last.at(0).children() {
			c.note(extension.children())
		}
	}
	return c, true
}

func (c *certificate) note(extension []element) {
	if len(extension) < 2 {
		return
	}
	switch value := first(extension[len(extension)-1].content); extension[0].oid() {
	case oidKeyID:
		c.keyID = value.content
	case oidIssuerKeyID:
		if id := value.at(0); id.tag == tagFirst&^constructed {
			c.issuerKeyID = id.content
		}
	}
}

func (c certificate) certifies(k op.Key) bool {
	public, ok := ParsePublic(c.publicKey.whole)
	// As in OpenSSL, PSS's parameters need not agree, but both keys are for PSS or neither is.
	return ok && public.Unrestricted().SamePublic(k.Unrestricted()) && len(public.Public) == len(k.Public)
}

// period returns the zero time for a date that cannot be read.
func (c certificate) period() (from, until time.Time) {
	return parseTime(c.validity.at(0)), parseTime(c.validity.at(1))
}

func parseTime(e element) time.Time {
	const tagUTCTime = 0x17
	text := string(e.content)
	if e.tag == tagUTCTime && text >= "50" {
		text = "19" + text
	} else if e.tag == tagUTCTime {
		text = "20" + text
	}
	for _, layout := range []string{"20060102150405Z0700", "200601021504Z0700"} {
		if t, err := time.Parse(layout, text); err == nil {
			return t
		}
	}
	return time.Time{}
}

// foldName returns a name as OpenSSL compares it: whatever its types of string, its case and its spacing.
func foldName(name element) string {
	var folded strings.Builder
	for _, set := range name.children() {
		for _, attribute := range set.children() {
			folded.Write(attribute.at(0).whole)
			folded.WriteString(strings.ToLower(strings.Join(strings.Fields(nameText(attribute.at(1))), " ")))
			folded.WriteByte(0)
		}
	}
	return folded.String()
}

func nameText(value element) string {
	const tagT61, tagBMP = 0x14, 0x1e
	var units []uint16
	switch value.tag {
	case tagT61:
		for _, b := range value.content {
			units = append(units, uint16(b))
		}
	case tagBMP:
		for i := 0; i+1 < len(value.content); i += 2 {
			units = append(units, binary.BigEndian.Uint16(value.content[i:]))
		}
	default:
		return string(value.content)
	}
	return string(utf16.Decode(units))
}

// mayBeSignedBy compares key identifiers, where both have one.
func (c certificate) mayBeSignedBy(issuer certificate) bool {
	return len(c.issuerKeyID) == 0 || len(issuer.keyID) == 0 || bytes.Equal(c.issuerKeyID, issuer.keyID)
}

// provenSignedBy is false also for certificates that crypto/x509 cannot judge.
func (c certificate) provenSignedBy(issuer certificate) bool {
	const maxKeyBytes = maxBits/8 + 64
	signed, err := x509.ParseCertificate(c.der)
	if err != nil || len(issuer.publicKey.whole) > maxKeyBytes {
		return false
	}
	signer, err := x509.ParseCertificate(issuer.der)
	return err == nil && signer.CheckSignature(signed.SignatureAlgorithm, signed.RawTBSCertificate, signed.Signature) == nil
}
