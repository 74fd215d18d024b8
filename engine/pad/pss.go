package pad

import (
	"bytes"
	"crypto"
	"crypto/rand"

	"github.com/p11accel/p11accel/engine/op"
)

const (
	pssTrailer = 0xbc
	// pssEvidence is how many zero bytes show that a block is PSS. With fewer,
	// someone could blind a ciphertext until it passed for one.
	pssEvidence = 8
)

// PSS holds the parameters of a PSS signature.
type PSS struct {
	Hash    crypto.Hash
	MGFHash crypto.Hash // zero means Hash
	Salt    int         // in bytes, or op.SaltAuto
}

// Resolve checks that p suits the key and the digest, and returns it with
// MGFHash and Salt spelt out.
func (p PSS) Resolve(bits int, digest []byte) (PSS, error) {
	var err error
	if p.MGFHash, err = resolveHashes(op.PadPSS, p.Hash, p.MGFHash); err != nil {
		return PSS{}, err
	}
	if err := checkDigest(p.Hash, digest); err != nil {
		return PSS{}, err
	}
	longest := pssWidth(bits) - len(digest) - 2
	switch {
	case longest < 0:
		return PSS{}, op.ErrInvalid.Errorf("a %d-bit key is too small for PSS with %v", bits, p.Hash)
	case p.Salt == op.SaltAuto:
		p.Salt = longest
	case p.Salt < 0 || p.Salt > longest:
		return PSS{}, op.ErrInvalid.Errorf("a PSS salt of %d bytes does not fit: a %d-bit key with %v takes 0 to %d",
			p.Salt, bits, p.Hash, longest)
	}
	return p, nil
}

// Encode fills em with digest's encoding under a fresh salt.
func (p PSS) Encode(em []byte, bits int, digest []byte) error {
	p, err := p.Resolve(bits, digest)
	if err != nil {
		return err
	}
	clear(em)
	body := em[len(em)-pssWidth(bits):]
	db, seed := pssSplit(body, len(digest))
	salt := db[len(db)-p.Salt:]
	rand.Read(salt)
	db[len(db)-p.Salt-1] = 1

	var room [maxDigest]byte
	copy(seed, p.seed(&room, digest, salt))
	applyMask(db, p.MGFHash, seed)
	db[0] &= pssTopMask(bits)
	body[len(body)-1] = pssTrailer
	return nil
}

// Verify reports whether em encodes digest. It leaves em as it is.
func (p PSS) Verify(em []byte, bits int, digest []byte) bool {
	resolved, err := p.Resolve(bits, digest)
	body, ok := pssBody(em, bits)
	if err != nil || !ok {
		return false
	}
	var room [512]byte
	masked, seed := pssSplit(body, len(digest))
	salt, ok := pssUnmask(append(room[:0], masked...), bits, resolved.MGFHash, seed)
	if !ok || p.Salt != op.SaltAuto && p.Salt != len(salt) {
		return false
	}
	var want [maxDigest]byte
	return bytes.Equal(seed, p.seed(&want, digest, salt))
}

// ParsePSS returns the sizes in a block that the caller padded, if it has the
// shape of a PSS encoding under any supported hashes. A salt that leaves
// fewer than eight zero bytes is refused, because raw signing is raw decryption.
func ParsePSS(em []byte, bits int) (saltSize, hashSize int, ok bool) {
	body, ok := pssBody(em, bits)
	if !ok {
		return 0, 0, false
	}
	for _, h := range hashes {
		if n, ok := saltSizeUnder(body, bits, h, h); ok {
			return n, h.Size(), true
		}
	}
	for _, h := range hashes {
		for _, mgf := range hashes {
			if n, ok := saltSizeUnder(body, bits, h, mgf); ok {
				return n, h.Size(), true
			}
		}
	}
	return 0, 0, false
}

func saltSizeUnder(body []byte, bits int, h, mgf crypto.Hash) (int, bool) {
	if len(body) < pssEvidence+h.Size()+2 {
		return 0, false
	}
	masked, seed := pssSplit(body, h.Size())

	// One hash rules out a wrong guess.
	head := [pssEvidence]byte(masked)
	applyMask(head[:], mgf, seed)
	head[0] &= pssTopMask(bits)
	if head != [pssEvidence]byte{} {
		return 0, false
	}
	var room [512]byte
	salt, ok := pssUnmask(append(room[:0], masked...), bits, mgf, seed)
	return len(salt), ok
}

func (p PSS) seed(out *[maxDigest]byte, digest, salt []byte) []byte {
	var room [8 + 2*maxDigest]byte
	return sum(p.Hash, out, append(append(room[:8], digest...), salt...))
}

// pssWidth is the encoding's length. It has one bit fewer than the modulus,
// so it can be a byte narrower.
func pssWidth(bits int) int { return (bits + 6) / 8 }

func pssTopMask(bits int) byte { return 0xff >> (8*pssWidth(bits) - (bits - 1)) }

func pssSplit(body []byte, digestSize int) (db, seed []byte) {
	end := len(body) - 1
	return body[:end-digestSize], body[end-digestSize : end]
}

// pssBody checks the bits of em that no hash affects, and returns the encoding.
func pssBody(em []byte, bits int) ([]byte, bool) {
	if bits < 2 || len(em) != (bits+7)/8 {
		return nil, false
	}
	body := em[len(em)-pssWidth(bits):]
	return body, (len(body) == len(em) || em[0] == 0) && body[0]&^pssTopMask(bits) == 0 && body[len(body)-1] == pssTrailer
}

// pssUnmask unmasks db in place and returns the salt in it.
func pssUnmask(db []byte, bits int, mgf crypto.Hash, seed []byte) (salt []byte, ok bool) {
	applyMask(db, mgf, seed)
	db[0] &= pssTopMask(bits)
	return bytes.CutPrefix(bytes.TrimLeft(db, "\x00"), []byte{1})
}
