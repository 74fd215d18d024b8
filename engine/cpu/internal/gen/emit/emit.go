// Package emit holds what the assembly generators share: loops, arguments, and
// the guard that refuses code whose timing could depend on data.
package emit

import (
	"fmt"
	"log"
	"os"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// A File is an assembly file being built.
type File struct {
	*build.Context
	labels int
	words  map[uint64]operand.Mem
}

// NewFile returns an empty file.
func NewFile() *File { return &File{Context: build.NewContext(), words: map[uint64]operand.Mem{}} }

// Func starts a function that has no frame and calls nothing.
func (f *File) Func(name, signature string, doc ...string) {
	f.Function(name)
	f.Attributes(build.NOSPLIT)
	f.SignatureExpr("func" + signature)
	f.Pragma("noescape")
	f.Doc(doc...)
	f.labels = 0
}

// Return ends a function that used vectors, leaving the vector unit as Go's SSE code expects it.
func (f *File) Return() {
	f.VZEROUPPER()
	f.RET()
}

// Slice returns the start of a slice parameter.
func (f *File) Slice(name string) operand.Mem {
	return operand.Mem{Base: f.Load(f.Param(name).Base(), f.GP64())}
}

// Word returns a constant in memory.
func (f *File) Word(word uint64) operand.Mem {
	if _, ok := f.words[word]; !ok {
		f.words[word] = f.ConstData(fmt.Sprintf("x%x", word), operand.U64(word))
	}
	return f.words[word]
}

// Broadcast fills a vector with a constant.
func (f *File) Broadcast(word uint64, to reg.VecPhysical) { f.VPBROADCASTQ(f.Word(word), to) }

// Argument returns where a uint64 parameter lies.
func (f *File) Argument(name string) operand.Mem {
	argument, err := f.Param(name).Resolve()
	if err != nil {
		log.Fatal(err)
	}
	return argument.Addr
}

// Scalar returns a uint64 parameter.
func (f *File) Scalar(name string) reg.Register { return f.Load(f.Param(name), f.GP64()) }

// Cursor returns a pointer to m that can advance on its own.
func (f *File) Cursor(m operand.Mem) operand.Mem {
	r := f.GP64()
	f.LEAQ(m, r)
	return operand.Mem{Base: r}
}

// Advance moves a pointer on.
func (f *File) Advance(m operand.Mem, bytes int) { f.ADDQ(operand.I32(int32(bytes)), m.Base) }

// Repeat emits code that runs body n times.
func (f *File) Repeat(n int, body func()) {
	switch {
	case n == 1:
		body()
	case n > 1:
		f.CountDown(f.Counter(n), body)
	}
}

// Counter returns a register that holds n.
func (f *File) Counter(n int) reg.Register {
	count := f.GP64()
	f.MOVQ(operand.U32(uint32(n)), count)
	return count
}

// AtZero emits code that takes one from count, and runs then if that leaves zero, or else otherwise, which may be nil.
func (f *File) AtZero(count reg.Register, then, otherwise func()) {
	f.labels++
	other, end := fmt.Sprint("other", f.labels), fmt.Sprint("end", f.labels)
	f.DECQ(count)
	f.JNE(operand.LabelRef(other))
	then()
	if otherwise == nil {
		f.Label(other)
		return
	}
	f.JMP(operand.LabelRef(end))
	f.Label(other)
	otherwise()
	f.Label(end)
}

// CountDown emits code that runs body until count, at least 1, reaches zero.
func (f *File) CountDown(count reg.Register, body func()) {
	f.labels++
	label := fmt.Sprintf("loop%d", f.labels)
	f.Label(label)
	body()
	f.DECQ(count)
	f.JNE(operand.LabelRef(label))
}

// Write checks the code, and writes base.s and its declarations, base.go.
func (f *File) Write(pkg, base string) {
	file, err := f.Result()
	if err == nil {
		err = pass.Concat(pass.FunctionPass(Guard), pass.Compile).Execute(file)
	}
	config := printer.Config{Name: "engine/cpu/internal/gen", Pkg: pkg}
	if err == nil {
		err = write(base+".s", printer.NewGoAsm(config), file)
	}
	if err == nil {
		err = write(base+".go", printer.NewStubs(config), file)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func write(path string, p printer.Printer, file *ir.File) error {
	text, err := p.Print(file)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o644)
}
