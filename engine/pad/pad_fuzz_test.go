package pad

import (
	"bytes"
	"crypto"
	"testing"
)

// FuzzBlocks gives one block to every decoder. What each accepts must be what its encoder writes.
func FuzzBlocks(f *testing.F) {
	oaep, digest := OAEP{Hash: crypto.SHA256}, make([]byte, 32)
	pss := PSS{Hash: crypto.SHA256, MGFHash: crypto.SHA256, Salt: 32}
	for _, encode := range []func(em, message []byte) error{
		EncodeSignature, EncodeEncryption, oaep.Encode,
		func(em, _ []byte) error { return pss.Encode(em, 1024, digest) },
	} {
		em := make([]byte, 128)
		if err := encode(em, make([]byte, 48)); err != nil {
			f.Fatal(err)
		}
		f.Add(em)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		em := make([]byte, 128)
		copy(em, data)
		if content, ok := ParseSignature(em); ok {
			again := make([]byte, len(em))
			if err := EncodeSignature(again, content); err != nil || !bytes.Equal(again, em) {
				t.Errorf("type 1 block %x encodes again as %x, %v", em, again, err)
			}
		}

		secret := new([32]byte)
		end := bytes.IndexByte(em[2:], 0)
		valid, message := em[0] == 0 && em[1] == 2 && end >= 8, em[3+end:]
		got := DecodeImplicit(bytes.Clone(em), em, secret)
		if valid && !bytes.Equal(got, message) || len(got) > len(em)-11 || !bytes.Equal(got, DecodeImplicit(bytes.Clone(em), em, secret)) {
			t.Errorf("type 2 block %x gave %x", em, got)
		}
		premaster := DecodeTLS(bytes.Clone(em), em, secret, nil)
		if len(premaster) != 48 || bytes.Equal(premaster, message) != (valid && len(message) == 48) {
			t.Errorf("TLS block %x gave %x", em, premaster)
		}

		if salt, _, ok := ParsePSS(em, 1024); (ok || pss.Verify(em, 1024, digest)) && em[len(em)-1] != 0xbc || ok && salt > len(em) {
			t.Errorf("%x passed for PSS", em)
		}
		if message, err := oaep.Decode(bytes.Clone(em)); err == nil && (em[0] != 0 || len(message) > len(em)-66) {
			t.Errorf("%x passed for OAEP", em)
		}
		if again := make([]byte, len(em)); oaep.Encode(again, data) == nil {
			if message, err := oaep.Decode(again); err != nil || !bytes.Equal(message, data) {
				t.Errorf("OAEP turned %x into %x, %v", data, message, err)
			}
		}
	})
}
