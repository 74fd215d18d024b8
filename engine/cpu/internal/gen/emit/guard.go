package emit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

var (
	// steady lists the instructions allowed. None takes a time that depends on its operands.
	steady = strings.Fields(`
		ADCXQ ADDQ ADOXQ ANDQ DECQ IMULQ JMP JNE KMOVW LEAQ MOVQ MULXQ ORQ RET SHLQ SHRQ XORQ
		VALIGNQ VBLENDVPD VBROADCASTI128 VBROADCASTI32X4 VINSERTI128 VMOVDQA VMOVDQA64 VMOVQ
		VPADDQ VPAND VPANDQ VPBLENDMQ VPBROADCASTQ VPCMPEQQ VPCMPUQ VPERM2I128 VPMADD52HUQ
		VPMADD52LUQ VPMULDQ VPMULUDQ VPSLLQ VPSRAQ VPSRLQ VPSUBQ VPTERNLOGQ VPTESTMQ VPXOR VPXORQ
		VSHUFI64X2 VZEROUPPER`)
	// readFlags lists those that compute with the flags, which may hold anything.
	readFlags = []string{"ADCXQ", "ADOXQ"}
)

// Guard refuses a function in which a branch or an address could depend on data.
// Only pointers and counts given as arguments are public. All that they point to
// is secret, and so is every vector and mask register, an argument whose name
// starts with "secret", and any register that ever derives from one of these.
func Guard(fn *ir.Function) error {
	secret := secretRegisters(fn.Instructions())
	var previous *ir.Instruction
	for _, node := range fn.Nodes {
		switch n := node.(type) {
		case ir.Label:
			previous = nil // the flags may come from elsewhere
		case *ir.Instruction:
			if fault := secret.fault(n, previous); fault != "" {
				return fmt.Errorf("%s: %s %s", fn.Name, n.Opcode, fault)
			}
			previous = n
		}
	}
	return nil
}

type secrets map[reg.ID]bool

func secretRegisters(code []*ir.Instruction) secrets {
	s := secrets{}
	for known := -1; known != len(s); {
		known = len(s)
		for _, in := range code {
			if !s.feeds(in) {
				continue
			}
			for _, out := range in.Outputs {
				if r, ok := out.(reg.Register); ok {
					s[r.ID()] = true
				}
			}
		}
	}
	return s
}

// feeds reports whether any input of in is secret.
func (s secrets) feeds(in *ir.Instruction) bool {
	return slices.Contains(readFlags, in.Opcode) || slices.ContainsFunc(in.Inputs, func(op operand.Op) bool {
		switch op := op.(type) {
		case reg.Register:
			return s.holds(op)
		case operand.Mem:
			if in.Opcode == "LEAQ" {
				return s.locates(op)
			}
			return op.Base != reg.FramePointer || strings.HasPrefix(op.Symbol.Name, "secret")
		}
		return false
	})
}

func (s secrets) holds(r reg.Register) bool {
	return r != nil && r.Kind() != reg.KindPseudo && (r.Kind() != reg.KindGP || s[r.ID()])
}

func (s secrets) locates(m operand.Mem) bool { return s.holds(m.Base) || s.holds(m.Index) }

// fault says what is wrong with in, if anything.
func (s secrets) fault(in, previous *ir.Instruction) string {
	if !slices.Contains(steady, in.Opcode) {
		return "is not known to take constant time"
	}
	if in.IsBranch && !operand.IsREL32(in.Operands[0]) {
		return "branches to something other than a label"
	}
	if in.IsConditional && (previous == nil || previous.Opcode != "DECQ" || s.feeds(previous)) {
		return "branches on something other than a public counter"
	}
	for _, op := range in.Operands {
		m, ok := op.(operand.Mem)
		switch {
		case !ok:
		case s.locates(m):
			return "uses an address that depends on data"
		case slices.ContainsFunc(in.Operands, operand.IsK):
			return "accesses memory under a mask"
		}
	}
	return ""
}
