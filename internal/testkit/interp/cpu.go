package interp

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"
)

// Counts are instructions executed.
type Counts struct {
	Instructions    int
	Multiplications int // VPMADD52LUQ and VPMADD52HUQ
}

// A CPU runs a Program for one goroutine.
type CPU struct {
	Counts
	program *Program

	vectors [32]vector
	masks   [8]uint16
	scalars [16]scalar
	flags   scalar // the last arithmetic result; only its being zero is used
	slices  [][]uint64
	frame   []scalar
}

// A scalar is a general register. A pointer is an offset into the slice it came from.
type scalar struct {
	value  uint64
	slice  int // 1 for the first slice; 0 for a plain number
	secret bool
}

var (
	errUnset         = errors.New("reads a register that was never set")
	errSecretBranch  = errors.New("branches on a secret")
	errSecretAddress = errors.New("uses a secret as an address")
	errBounds        = errors.New("is out of bounds")
	errAlignment     = errors.New("is not aligned")
	errDirty         = errors.New("returns without VZEROUPPER")
)

// NewCPU returns a CPU whose counts are zero.
func NewCPU(p *Program) *CPU { return &CPU{program: p} }

// Run calls a routine whose parameters are slices and then scalars. What the
// slices hold is secret; the scalars are public.
func (c *CPU) Run(name string, slices [][]uint64, scalars ...uint64) error {
	c.slices, c.frame = slices, c.frame[:0]
	for i, s := range slices {
		c.frame = append(c.frame, scalar{slice: i + 1}, scalar{value: uint64(len(s))}, scalar{value: uint64(cap(s))})
	}
	for _, v := range scalars {
		c.frame = append(c.frame, scalar{value: v})
	}
	r := c.program.routines[name]
	if r == nil || r.argumentBytes != 8*len(c.frame) {
		return fmt.Errorf("no routine %s with %d bytes of arguments", name, 8*len(c.frame))
	}
	c.flags = scalar{secret: true}
	if in, err := c.run(r.code); err != nil {
		return fmt.Errorf("%s: line %d, %s, %w", name, in.line+1, strings.Join(strings.Fields(c.program.lines[in.line]), " "), err)
	}
	return nil
}

// run returns the instruction at which it stopped. It and what it calls touch only
// their own goroutine's memory, and would be ten times slower under the race detector.
//
//go:norace
//go:nocheckptr
func (c *CPU) run(code []instruction) (*instruction, error) {
	var set registerSet
	for pc := 0; pc < len(code); pc++ {
		in := &code[pc]
		c.Instructions++
		if in.reads&^set != 0 {
			return in, errUnset
		}
		set |= in.writes
		var err error
		switch {
		case in.op >= opMulLow:
			err = c.stepVector(in)
		case in.op == opJumpIfNotZero && c.flags.secret:
			err = errSecretBranch
		case in.op == opJumpIfNotZero:
			if c.flags.value != 0 {
				pc = in.offset - 1
			}
		case in.op == opZeroUpper:
			set &^= 0xffff // the lower sixteen vectors lose most of their value
		case in.op == opReturn && set&0xffff != 0:
			err = errDirty
		case in.op == opReturn:
			return in, nil
		default:
			err = c.stepScalar(in)
		}
		if err != nil {
			return in, err
		}
	}
	return &code[len(code)-1], errors.New("runs off the end")
}

func (c *CPU) stepScalar(in *instruction) error {
	dst, src := &c.scalars[in.dst], c.scalars[in.src2]
	if in.immediate || in.op == opDecrement {
		src = scalar{value: in.imm}
	}
	switch in.op {
	case opLoadArgument:
		if in.offset%8 != 0 || in.offset/8 >= len(c.frame) {
			return errBounds
		}
		*dst = c.frame[in.offset/8]
	case opMove:
		*dst = src
	case opLea:
		*dst = c.scalars[in.base]
		dst.value += uint64(in.offset)
	case opMaskToScalar:
		*dst = scalar{value: uint64(c.masks[in.src2]), secret: true}
	case opScalarToMask:
		c.masks[in.dst] = uint16(src.value)
	default:
		if src.slice != 0 || dst.slice != 0 && in.op != opAdd {
			return errors.New("computes with a pointer")
		}
		dst.value, dst.secret = arithmetic(in.op, dst.value, src.value), dst.secret || src.secret
		c.flags = *dst
	}
	return nil
}

func arithmetic(op opcode, dst, src uint64) uint64 {
	switch op {
	case opAdd:
		return dst + src
	case opAnd:
		return dst & src
	case opOr:
		return dst | src
	case opXor:
		return dst ^ src
	case opShiftLeft:
		return dst << (src % 64)
	case opShiftRight:
		return dst >> (src % 64)
	default:
		return dst - 1
	}
}

// address returns the words of in's memory operand. Only VMOVDQA64 would fault
// if they were not aligned, but any other access would be slow.
//
//go:norace
//go:nocheckptr
func (c *CPU) address(in *instruction, words uint64) ([]uint64, error) {
	base := &c.scalars[in.base]
	if base.secret {
		return nil, errSecretAddress
	}
	if base.slice == 0 {
		return nil, errBounds
	}
	s, offset := c.slices[base.slice-1], base.value+uint64(in.offset)
	if offset/8+words > uint64(len(s)) {
		return nil, errBounds
	}
	if (uint64(uintptr(unsafe.Pointer(&s[0])))+offset)&(8*words-1) != 0 {
		return nil, errAlignment
	}
	return s[offset/8:][:words], nil
}
