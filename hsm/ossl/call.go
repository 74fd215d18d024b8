package ossl

/*
#cgo CFLAGS: -D_GNU_SOURCE -Wall -Wextra -Werror -Wno-unused-parameter
#cgo LDFLAGS: -lcrypto -ldl
#include <stdlib.h>
#include "ossl.h"
*/
import "C"

import (
	"crypto"
	"errors"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"github.com/p11accel/p11accel/engine/op"
)

// This file is all that knows the C half's types.

type (
	step  = C.enum_p11o_step
	pkey  = *C.EVP_PKEY
	state = C.struct_p11o_state
	// A lane is the right to make one call. It is nil unless calls run as ASYNC jobs.
	lane = *C.ASYNC_WAIT_CTX
)

const (
	stepOpenEngine   step = C.P11O_OPEN_ENGINE
	stepOpenProvider step = C.P11O_OPEN_PROVIDER
	stepImport       step = C.P11O_IMPORT
	stepImportSeeded step = C.P11O_IMPORT_SEEDED
	stepOpenKey      step = C.P11O_OPEN_KEY
	stepSign         step = C.P11O_SIGN
	stepVerify       step = C.P11O_VERIFY
	stepEncrypt      step = C.P11O_ENCRYPT
	stepDecrypt      step = C.P11O_DECRYPT
	stepDerive       step = C.P11O_DERIVE
	stepCipher       step = C.P11O_CIPHER
	stepDigest       step = C.P11O_DIGEST
	stepHMAC         step = C.P11O_HMAC
	stepCopy         step = C.P11O_COPY
	stepRandom       step = C.P11O_RANDOM
	stepFree         step = C.P11O_FREE

	maxParts = C.P11O_MAX_PARTS
)

var (
	errAbsent   = op.ErrUnsupported.Errorf("the module does not implement it")
	errRejected = errors.New("the module rejected the input")
)

// A call is one entry into OpenSSL. ossl.h says which fields each step reads.
type call struct {
	step        step
	key         pkey
	state, from state
	algorithm   op.Algorithm // a cipher, or the kind of a key to import
	curve       op.KeyType
	hash        crypto.Hash
	padding     op.Padding
	tagSize     int
	name        string
	parts       [][]byte
	room        int // for the output

	padded, private, starved, encrypt, final bool
	wholeMessage, deterministic              bool
	in, extra, iv, secret, tag, pin          []byte

	// What came of it.
	out      []byte
	asked    bool // the module wanted a PIN
	passedOn bool // OpenSSL's own arithmetic did the work
}

var (
	keyTypes = map[op.Algorithm]C.int{op.RSA: C.EVP_PKEY_RSA, op.ECDSA: C.EVP_PKEY_EC, op.DSA: C.EVP_PKEY_DSA, op.DH: C.EVP_PKEY_DH}
	curves   = map[op.KeyType]C.int{op.KeyP256: C.NID_X9_62_prime256v1, op.KeyP384: C.NID_secp384r1, op.KeyP521: C.NID_secp521r1}
	paddings = map[op.Padding]C.int{op.PadNone: C.RSA_NO_PADDING, op.PadPKCS1: C.RSA_PKCS1_PADDING,
		op.PadPSS: C.RSA_PKCS1_PSS_PADDING, op.PadOAEP: C.RSA_PKCS1_OAEP_PADDING}
	hashes = map[crypto.Hash]C.int{crypto.MD5: C.NID_md5, crypto.SHA1: C.NID_sha1, crypto.SHA224: C.NID_sha224,
		crypto.SHA256: C.NID_sha256, crypto.SHA384: C.NID_sha384, crypto.SHA512: C.NID_sha512}
	ciphers = map[op.Algorithm]C.int{}
)

// findCiphers fills in ciphers. It waits for the module, whose opening keeps openssl.cnf from being read.
func findCiphers() {
	for _, a := range op.Algorithms() {
		if a.Info().Class == op.ClassCipher {
			name := C.CString(strings.ToLower(a.String()))
			ciphers[a] = C.OBJ_ln2nid(name)
			C.free(unsafe.Pointer(name))
		}
	}
}

func newLane() lane { return C.ASYNC_WAIT_CTX_new() }

// run makes the call. Its error is errAbsent, errRejected, or has OpenSSL's reason.
func (c *call) run(l lane) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	lend := func(b []byte) (lent C.struct_p11o_bytes) {
		if len(b) > 0 {
			pins.Pin(&b[0])
			lent = C.struct_p11o_bytes{at: (*C.uint8_t)(&b[0]), size: C.size_t(len(b))}
		}
		return lent
	}
	out := make([]byte, c.room+C.P11O_SLACK)
	raw := C.struct_p11o_call{step: c.step, lane: l, key: c.key, state: c.state, from: c.from,
		_type: keyTypes[c.algorithm], nid: ciphers[c.algorithm] | curves[c.curve], hash: hashes[c.hash], tag_size: C.int(c.tagSize),
		private_parts: C.bool(c.private), starved: C.bool(c.starved), encrypt: C.bool(c.encrypt), final: C.bool(c.final),
		whole_message: C.bool(c.wholeMessage), deterministic: C.bool(c.deterministic),
		in: lend(c.in), extra: lend(c.extra), iv: lend(c.iv), secret: lend(c.secret), tag: lend(c.tag), pin: lend(c.pin),
		out: lend(out).at, room: C.size_t(len(out))}
	if c.padded {
		raw.padding = paddings[c.padding]
	}
	if c.name != "" {
		raw.name = lend(append([]byte(c.name), 0))
	}
	for i, part := range c.parts {
		raw.parts[i] = lend(part)
	}
	C.p11o_run(&raw) //nolint:gocritic // it sees the check that cgo generates
	c.key, c.state, c.asked, c.passedOn = raw.key, raw.state, bool(raw.asked), bool(raw.passed_on)
	if raw.outcome == C.P11O_DONE && raw.written <= raw.room {
		c.out = out[:raw.written]
		return nil
	}
	clear(out)
	if raw.outcome == C.P11O_ABSENT {
		return errAbsent
	}
	failure := reasonError{reason: text(raw.reason[:])}
	if failure.deniesPIN() || raw.outcome != C.P11O_REJECTED {
		return failure
	}
	return errRejected
}

func text(chars []C.char) string {
	return string(unsafe.Slice((*byte)(unsafe.Pointer(&chars[0])), slices.Index(chars, 0)))
}

// An identity is what an open module says of itself.
type identity struct {
	id, name, file       string
	holdsKeys, marksKeys bool
}

func identify() identity {
	m := C.p11o_module
	return identity{text(m.id[:]), strings.TrimSpace(text(m.name[:])), text(m.file[:]), bool(m.holds_keys), bool(m.marks_keys)}
}

// builtInFolder is where this libcrypto looks for a module that is named by its id.
func builtInFolder(engines bool) string {
	if engines {
		return C.GoString(C.OPENSSL_info(C.OPENSSL_INFO_ENGINES_DIR))
	}
	return C.GoString(C.OPENSSL_info(C.OPENSSL_INFO_MODULES_DIR))
}
