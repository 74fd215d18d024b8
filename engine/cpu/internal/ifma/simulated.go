package ifma

import (
	_ "embed" // for Assembly
	"fmt"
)

// This file serves package ifmatest. The product calls none of it, so the linker drops it.

// Assembly is the kernel's source.
//
//go:embed kernel_amd64.s
var Assembly string

// A Runner stands in for the CPU. It runs the named routine of Assembly, whose
// parameters are some slices and then some scalars. The first slice is the result.
type Runner func(routine string, slices [][]uint64, scalars ...uint64)

// NewSimulatedWorker returns a Worker that works on any CPU, through run.
func NewSimulatedWorker(run Runner) *Worker {
	code := &routines{
		pick: func(picked, table, digits []uint64, bit, rows uint64) {
			run("pick", [][]uint64{picked, table, digits}, bit, rows)
		},
		clearVectors: func() { run("clearVectors", nil) },
	}
	for i, size := range sizes {
		mul, square, pair := fmt.Sprint("mulLanes", size.limbs), fmt.Sprint("squareLanes", size.limbs), fmt.Sprint("mulPair", size.limbs)
		code.mulLanes[i] = func(z, x, y, m, t []uint64) { run(mul, [][]uint64{z, x, y, m, t}) }
		code.squareLanes[i] = func(z, x, m, t, picked, table, digits []uint64, bit, times uint64) {
			run(square, [][]uint64{z, x, m, t, picked, table, digits}, bit, times)
		}
		code.mulPair[i] = func(z, x, y, m []uint64) { run(pair, [][]uint64{z, x, y, m}) }
	}
	return newWorker(code)
}
