package token

/*
#cgo CFLAGS: -Wall -Wextra -Werror -Wno-unused-parameter
#cgo LDFLAGS: -ldl
#include <stdlib.h>
#include "direct.h"
*/
import "C"

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/miekg/pkcs11"
)

type functions = *C.struct_p11a_hsm_functions

// A miekgContext is the layout of a pkcs11.Ctx, which does not export its
// function list. Asking the module again will not do: p11-kit's client answers
// each C_GetFunctionList with a separate, uninitialised instance.
type miekgContext struct {
	loaded *struct {
		library   unsafe.Pointer
		functions functions
	}
}

func load(path string) (*pkcs11.Ctx, functions, error) {
	if api := pkcs11.New(path); api != nil {
		if f := (*miekgContext)(unsafe.Pointer(api)).loaded.functions; f != nil {
			return api, f, nil
		}
	}
	cPath := C.CString(path)
	defer C.free(unsafe.Pointer(cPath))
	var reason [1024]C.char
	C.p11a_hsm_explain(cPath, &reason[0], C.size_t(len(reason)))
	return nil, nil, fmt.Errorf("cannot load module %q as %s: %s", path, thisUser(), strings.TrimPrefix(C.GoString(&reason[0]), path+": "))
}

// reserved returns C_Initialize's pReserved. It is never freed: the module may keep it.
func reserved(initString string) unsafe.Pointer {
	if initString == "" {
		return nil
	}
	return unsafe.Pointer(C.CString(initString))
}

// A verb is a family of PKCS#11 functions.
type verb int

const (
	encrypt verb = C.P11A_HSM_ENCRYPT
	decrypt verb = C.P11A_HSM_DECRYPT
	digest  verb = C.P11A_HSM_DIGEST
	sign    verb = C.P11A_HSM_SIGN
	verify  verb = C.P11A_HSM_VERIFY
)

func (v verb) String() string {
	return [...]string{encrypt: "C_Encrypt", decrypt: "C_Decrypt", digest: "C_Digest", sign: "C_Sign", verify: "C_Verify"}[v]
}

// A layout says how a mechanism's parameter is built; direct.h has the details.
type layout int

const (
	layoutOAEP     layout = C.P11A_HSM_OAEP
	layoutGCM      layout = C.P11A_HSM_GCM
	layoutGCMShort layout = C.P11A_HSM_GCM_SHORT
	layoutContext  layout = C.P11A_HSM_CONTEXT
)

// A call is a one-shot operation.
type call struct {
	verb               verb
	mechanism          uint
	layout             layout
	hash, mgf, tagBits uint
	hedge              uint
	param, extra       []byte // the module may overwrite param
	key                pkcs11.ObjectHandle
	login              bool
	pin                []byte
	input, signature   []byte
	room               int // the most output that it can make
}

// operate runs c, and appends its result to out.
func (s *session) operate(c *call, out []byte) ([]byte, error) {
	out = slices.Grow(out, c.room)
	target := out[len(out) : len(out)+c.room]
	if c.verb == verify {
		target = bytes.Clone(c.signature)
	}
	args := C.struct_p11a_hsm_call{
		verb: uint32(c.verb), layout: uint32(c.layout), login: C.bool(c.login),
		session: C.ulong(s.handle), key: C.ulong(c.key), mechanism: C.ulong(c.mechanism),
		hash: C.ulong(c.hash), mgf: C.ulong(c.mgf), tag_bits: C.ulong(c.tagBits), hedge: C.ulong(c.hedge),
		param_len: C.ulong(len(c.param)), extra_len: C.ulong(len(c.extra)), pin_len: C.ulong(len(c.pin)),
		in_len: C.ulong(len(c.input)), out_len: C.ulong(len(target)),
	}
	code := uint(C.p11a_hsm_operate(s.direct, &args, first(c.param), first(c.extra), first(c.pin), first(c.input), first(target)))
	switch {
	case code == pkcs11.CKR_OK && c.verb == verify:
		return out, nil
	case code == pkcs11.CKR_OK:
		return out[:len(out)+int(args.out_len)], nil
	case args.step == C.P11A_HSM_INIT:
		return nil, callError{c.verb.String() + "Init", code}
	case args.step == C.P11A_HSM_LOGIN:
		s.doubtful = true // its operation is still open
		return nil, callError{"C_Login", code}
	}
	return nil, callError{c.verb.String(), code}
}

// finish ends an operation in parts, and appends its last output to out.
func (s *session) finish(v verb, out []byte) ([]byte, error) {
	var last [256]byte
	defer clear(last[:])
	length := C.ulong(len(last))
	code := uint(C.p11a_hsm_finish(s.direct, uint32(v), C.ulong(s.handle), first(last[:]), &length))
	if code != pkcs11.CKR_OK {
		return out, callError{v.String() + "Final", code}
	}
	return append(out, last[:length]...), nil
}

// attributeLength returns how long an attribute is without reading it, or zero.
func (s *session) attributeLength(object pkcs11.ObjectHandle, attribute uint) uint {
	return uint(C.p11a_hsm_attribute_length(s.direct, C.ulong(s.handle), C.ulong(object), C.ulong(attribute)))
}

func first(b []byte) *C.uchar {
	if len(b) == 0 {
		return nil
	}
	return (*C.uchar)(&b[0])
}
