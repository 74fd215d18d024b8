// Command mulx writes package word's inner loops. Run it from the folder above.
//
// Both multiply a long number by a block of eight words. Eight words of the sum stay
// in registers, so that a product costs one multiplication and two additions.
package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/p11accel/p11accel/engine/cpu/internal/gen/emit"
)

const block, wordBytes = 8, 8

// A strip is the registers of either routine.
type strip struct {
	*emit.File
	sum       []reg.Register
	low, high reg.Register
}

func main() {
	f := emit.NewFile()
	f.Func("addStripMULX", "(z, x, y, top []uint64, blocks uint64)",
		"addStripMULX adds x, of so many blocks, times y, of one, to as many blocks of z.",
		"It stores the block that is carried out in top. It needs BMI2 and ADX.")
	s := newStrip(f)
	s.rest(f.Slice("z"), f.Slice("x"), f.Slice("y"), "top")

	f.Func("reduceStripMULX", "(z, m []uint64, secretK0, blocks uint64)",
		"reduceStripMULX adds to z the multiple of m that makes its first block zero, and stores there the",
		"block that is carried out. m has one block more than blocks, which is at least 1.")
	s = newStrip(f)
	z, m := f.Slice("z"), f.Slice("m")
	for i := range block {
		f.MOVQ(at(z, i), reg.RDX)
		f.ADDQ(s.sum[i], reg.RDX)
		f.IMULQ(f.Argument("secretK0"), reg.RDX)
		s.row(i, at(z, i), m, reg.RDX) // the word becomes zero, so its place can keep the multiplier
	}
	f.Advance(m, block*wordBytes)
	s.rest(f.Cursor(at(z, block)), m, z, "z")
	f.Write("word", "../../../internal/word/mulx_amd64")
}

func at(m operand.Mem, i int) operand.Mem { return m.Offset(i * wordBytes) }

func newStrip(f *emit.File) *strip {
	s := &strip{File: f, low: f.GP64(), high: f.GP64()}
	for range block {
		r := f.GP64()
		f.XORQ(r, r)
		s.sum = append(s.sum, r)
	}
	return s
}

// row adds z's word, and RDX times y, to the sum, whose lowest word is in register i. It stores keep
// in z's word, and that register becomes the highest. ADCX and ADOX run two carry chains side by side.
func (s *strip) row(i int, z, y operand.Mem, keep reg.Register) {
	sum := func(j int) reg.Register { return s.sum[(i+j)%block] }
	s.XORQ(s.low, s.low) // for both flags
	s.ADOXQ(z, sum(0))
	for j := range block - 1 {
		s.MULXQ(at(y, j), s.low, s.high)
		if s.ADCXQ(s.low, sum(j)); j == 0 {
			s.MOVQ(keep, z)
		}
		s.ADOXQ(s.high, sum(j+1))
	}
	s.MULXQ(at(y, block-1), s.low, sum(0))
	s.ADCXQ(s.low, sum(block-1))
	s.ADOXQ(s.Word(0), sum(0))
	s.ADCXQ(s.Word(0), sum(0))
}

// rest runs the rows for every word of x, and stores the sum's last block in the parameter top.
func (s *strip) rest(z, x, y operand.Mem, top string) {
	s.CountDown(s.Scalar("blocks"), func() {
		for i := range block {
			s.MOVQ(at(x, i), reg.RDX)
			s.row(i, at(z, i), y, s.sum[i])
		}
		s.Advance(x, block*wordBytes)
		s.Advance(z, block*wordBytes)
	})
	to := s.Slice(top)
	for i, r := range s.sum {
		s.MOVQ(r, at(to, i))
	}
	s.RET()
}
