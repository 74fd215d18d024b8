package emit

import (
	"strings"
	"testing"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func TestGuard(t *testing.T) {
	for name, c := range map[string]struct {
		body func(f *File, x operand.Mem, r reg.Register)
		want string
	}{
		"public loop": {func(f *File, x operand.Mem, r reg.Register) {
			f.CountDown(f.Scalar("n"), func() { f.MOVQ(x, r); f.Advance(x, 8) })
		}, ""},
		"secret loop": {func(f *File, x operand.Mem, r reg.Register) {
			f.MOVQ(x, r)
			f.CountDown(r, func() {})
		}, "branches"},
		"secret flags": {func(f *File, x operand.Mem, r reg.Register) {
			f.Label("top")
			f.ADDQ(x, r)
			f.JNE(operand.LabelRef("top"))
		}, "branches"},
		"computed jump": {func(f *File, x operand.Mem, r reg.Register) {
			f.MOVQ(x, r)
			f.JMP(r)
		}, "branches"},
		"index from a mask": {func(f *File, x operand.Mem, _ reg.Register) {
			r := f.GP64()
			f.KMOVW(reg.K1, r.As32())
			f.VMOVDQA64(x.Idx(r, 8), reg.Z0)
		}, "address"},
		"pointer spoiled on the previous turn": {func(f *File, x operand.Mem, r reg.Register) {
			f.Repeat(2, func() { f.ADDQ(r, x.Base); f.MOVQ(x, r) })
		}, "address"},
		"masked load": {func(f *File, x operand.Mem, _ reg.Register) { f.VMOVDQA64(x, reg.K1, reg.Z0) }, "mask"},
		"division":    {func(f *File, x operand.Mem, _ reg.Register) { f.DIVQ(x) }, "constant time"},
	} {
		f := NewFile()
		f.Func("f", "(x []uint64, n uint64)")
		c.body(f, f.Slice("x"), f.GP64())
		f.Return()
		file, err := f.Result()
		if err != nil {
			t.Fatal(name, err)
		}
		err = Guard(file.Functions()[0])
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
