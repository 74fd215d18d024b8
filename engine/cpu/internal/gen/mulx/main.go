// Command mulx writes package word's inner loop. Run it from the folder above.
package main

import (
	"github.com/mmcloughlin/avo/reg"

	"github.com/p11accel/p11accel/engine/cpu/internal/gen/emit"
)

func main() {
	f := emit.NewFile()
	addRows(f)
	f.Write("word", "../word/mulx_amd64")
}

// addRows runs two carry chains side by side: ADCX for the high halves, ADOX for z.
func addRows(f *emit.File) {
	const block, wordBytes = 8, 8
	f.Func("addRowsMULX", "(z, x, y, carries []uint64, secretScale, rows, blocks uint64)",
		"addRowsMULX is addRows for one or more rows, and blocks of eight words. It needs BMI2 and ADX.")
	row, y, carries := f.Slice("z"), f.Slice("y"), f.Slice("carries")
	carry, high, low, zero := f.GP64(), f.GP64(), f.GP64(), f.GP64()
	f.CountDown(f.Scalar("rows"), func() {
		z, x := f.Cursor(row), f.Slice("x")
		f.Load(f.Param("secretScale"), reg.RDX)
		f.IMULQ(y, reg.RDX)
		f.XORQ(carry, carry)
		f.CountDown(f.Scalar("blocks"), func() {
			f.XORQ(zero, zero) // and both flags
			for i := range block {
				f.MULXQ(x.Offset(i*wordBytes), low, high)
				f.ADCXQ(carry, low)
				f.ADOXQ(z.Offset(i*wordBytes), low)
				f.MOVQ(low, z.Offset(i*wordBytes))
				carry, high = high, carry
			}
			f.ADCXQ(zero, carry)
			f.ADOXQ(zero, carry)
			f.Advance(x, block*wordBytes)
			f.Advance(z, block*wordBytes)
		})
		f.MOVQ(carry, carries)
		f.Advance(row, wordBytes)
		f.Advance(y, wordBytes)
		f.Advance(carries, wordBytes)
	})
	f.RET()
}
