// Package interp runs the IFMA kernel's assembly text on any CPU, for tests.
//
// It is stricter than a processor. It refuses an access outside the slice that
// its pointer came from, a vector access that is not aligned, the use of a register
// that was never set or that Go reserves, a return without VZEROUPPER, and a branch
// or an address that depends on anything read from a slice.
package interp

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type opcode uint8

const (
	opLoadArgument opcode = iota
	opMove
	opLea
	opAdd
	opAnd
	opOr
	opXor
	opShiftLeft
	opShiftRight
	opDecrement
	opJumpIfNotZero
	opReturn
	opMaskToScalar
	opScalarToMask
	opZeroUpper

	opMulLow
	opMulHigh
	opVectorMove
	opVectorStore
	opVectorAdd
	opVectorSub
	opVectorAnd
	opVectorXor
	opVectorShift
	opVectorShiftSigned
	opTernary
	opBlend
	opAlign
	opShuffle
	opBroadcastScalar
	opBroadcastPair
	opTest
	opCompare
)

// forms lists every instruction understood, by its operands' kinds in Go's order:
// i immediate, r general register, z vector, k mask, m memory, a argument, l label.
var forms = map[string]opcode{
	"MOVQ ar": opLoadArgument, "MOVQ ir": opMove, "MOVQ rr": opMove, "LEAQ mr": opLea,
	"ADDQ ir": opAdd, "ADDQ rr": opAdd, "ANDQ rr": opAnd, "ORQ rr": opOr, "XORQ rr": opXor,
	"SHLQ ir": opShiftLeft, "SHRQ ir": opShiftRight, "DECQ r": opDecrement,
	"JNE l": opJumpIfNotZero, "RET ": opReturn, "VZEROUPPER ": opZeroUpper,
	"KMOVW kr": opMaskToScalar, "KMOVW rk": opScalarToMask,
	"VPMADD52LUQ zzz": opMulLow, "VPMADD52LUQ mzz": opMulLow, "VPMADD52HUQ zzz": opMulHigh,
	"VMOVDQA64 zz": opVectorMove, "VMOVDQA64 mz": opVectorMove, "VMOVDQA64 zm": opVectorStore,
	"VPADDQ zzz": opVectorAdd, "VPADDQ mzz": opVectorAdd, "VPSUBQ zzkz": opVectorSub,
	"VPANDQ zzz": opVectorAnd, "VPXORQ zzz": opVectorXor,
	"VPSRLQ izz": opVectorShift, "VPSRLQ.Z izkz": opVectorShift, "VPSRAQ izz": opVectorShiftSigned,
	"VPTERNLOGQ izzz": opTernary, "VPTERNLOGQ imzz": opTernary, "VPTERNLOGQ.Z izzkz": opTernary,
	"VPBLENDMQ zzkz": opBlend, "VALIGNQ izzz": opAlign, "VSHUFI64X2 izzz": opShuffle,
	"VPBROADCASTQ rz": opBroadcastScalar, "VBROADCASTI32X4 mz": opBroadcastPair,
	"VPTESTMQ zzk": opTest, "VPCMPUQ izzk": opCompare,
}

// registers leaves out SP, BP, R14 and R15, which Go reserves.
var registers = strings.Fields("AX BX CX DX SI DI R8 R9 R10 R11 R12 R13")

// An instruction names its operands as Intel's manual does: dst, src1, src2.
// With one source, it is src2.
type instruction struct {
	op              opcode
	dst, src1, src2 uint8
	mask            uint8 // 0 for none
	zeroing         bool
	immediate       bool // src2 is imm
	memory          bool // src2, or a store's dst, is at base+offset
	base            uint8
	offset          int // in bytes; for a jump, the target
	imm             uint64
	reads, writes   registerSet
	line            int
}

// A registerSet has a bit for each vector, general and mask register.
type registerSet uint64

func registerBit(kind byte, n uint8) registerSet {
	return 1 << (n + map[byte]uint8{'z': 0, 'r': 32, 'k': 48}[kind])
}

type routine struct {
	code          []instruction
	argumentBytes int
}

// A Program is parsed assembly. Any number of CPUs may share it.
type Program struct {
	routines map[string]*routine
	lines    []string
}

var (
	textLine        = regexp.MustCompile(`^TEXT ·(\w+)\(SB\), NOSPLIT, \$0(?:-(\d+))?$`)
	argumentOperand = regexp.MustCompile(`^\w+\+(\d+)\(FP\)$`)
	memoryOperand   = regexp.MustCompile(`^(-?\d*)\((\w+)\)$`)
)

// Parse decodes Go assembly. Jumps may only go backwards.
func Parse(source string) (*Program, error) {
	p := &Program{routines: map[string]*routine{}, lines: strings.Split(source, "\n")}
	current, labels := &routine{}, map[string]int{}
	for n, line := range p.lines {
		line, _, _ = strings.Cut(line, "//")
		line = strings.TrimSpace(line)
		switch {
		case line == "" || strings.HasPrefix(line, "#include"):
		case strings.HasPrefix(line, "TEXT") && textLine.MatchString(line):
			text := textLine.FindStringSubmatch(line)
			current, labels = &routine{argumentBytes: decimal(text[2])}, map[string]int{}
			p.routines[text[1]] = current
		case strings.HasSuffix(line, ":"):
			labels[strings.TrimSuffix(line, ":")] = len(current.code)
		default:
			in, err := decode(line, labels)
			if err != nil {
				return nil, fmt.Errorf("line %d, %q: %w", n+1, line, err)
			}
			in.line = n
			current.code = append(current.code, in)
		}
	}
	return p, nil
}

// decimal reads digits that a pattern has matched. None at all mean zero.
func decimal(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

func decode(line string, labels map[string]int) (in instruction, err error) {
	fields := strings.Fields(strings.ReplaceAll(line, ",", " "))
	var kinds []byte
	var numbers []uint8
	for _, text := range fields[1:] {
		kind, n, err := in.decodeOperand(text, labels)
		if err != nil {
			return in, err
		}
		kinds, numbers = append(kinds, kind), append(numbers, n)
	}
	form := fields[0] + " " + string(kinds)
	op, ok := forms[form]
	if !ok {
		return in, fmt.Errorf("unknown instruction form %q", form)
	}
	in.op, in.zeroing = op, strings.HasSuffix(fields[0], ".Z")
	in.immediate = op < opMulLow && len(kinds) > 0 && kinds[0] == 'i'
	in.assign(kinds, numbers)
	return in, nil
}

func (in *instruction) decodeOperand(text string, labels map[string]int) (kind byte, n uint8, err error) {
	if i := slices.Index(registers, text); i >= 0 {
		return 'r', uint8(i), nil
	}
	if target, ok := labels[text]; ok {
		in.offset = target
		return 'l', 0, nil
	}
	switch number, err := strconv.ParseUint(text[1:], 10, 8); {
	case err == nil && text[0] == 'Z' && number < 32:
		return 'z', uint8(number), nil
	case err == nil && text[0] == 'K' && number >= 1 && number < 8:
		return 'k', uint8(number), nil
	case text[0] == '$':
		in.imm, err = strconv.ParseUint(strings.TrimPrefix(text[1:], "+"), 0, 64)
		return 'i', 0, err
	}
	if m := argumentOperand.FindStringSubmatch(text); m != nil {
		in.offset = decimal(m[1])
		return 'a', 0, nil
	}
	if m := memoryOperand.FindStringSubmatch(text); m != nil && slices.Contains(registers, m[2]) {
		in.memory, in.offset, in.base = true, decimal(m[1]), uint8(slices.Index(registers, m[2]))
		in.reads |= registerBit('r', in.base)
		return 'm', 0, nil
	}
	return 0, 0, fmt.Errorf("unknown or reserved operand %q", text)
}

// assign gives the registers their roles, and notes which are read and written.
func (in *instruction) assign(kinds []byte, numbers []uint8) {
	var sources, dst registerSet
	seen := 0
	for i, kind := range kinds {
		bit := registerBit(kind, numbers[i])
		switch {
		case kind == 'm':
			seen++
		case !strings.ContainsRune("rzk", rune(kind)):
		case i == len(kinds)-1:
			in.dst, dst = numbers[i], bit
		case kind == 'k' && in.op != opMaskToScalar:
			in.mask, in.reads = numbers[i], in.reads|bit
		case seen == 0:
			in.src2, sources, seen = numbers[i], sources|bit, 1
		default:
			in.src1, sources = numbers[i], sources|bit
		}
	}
	in.writes = dst
	switch in.op {
	case opAdd, opAnd, opOr, opXor, opShiftLeft, opShiftRight, opDecrement, opMulLow, opMulHigh, opVectorSub, opTernary:
		sources |= dst
	}
	constant := in.op == opVectorXor && in.src1 == in.src2 || in.op == opTernary && in.imm == 0xff
	if !constant {
		in.reads |= sources
	}
}
