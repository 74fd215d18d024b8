// Package ifmatest runs the IFMA kernel on any CPU, through an interpreter that
// is about a hundred times slower, and can inject faults into it.
package ifmatest

import (
	"sync"

	"github.com/p11accel/p11accel/engine/cpu/internal/ifma"
	"github.com/p11accel/p11accel/internal/testkit/interp"
)

var program = sync.OnceValues(func() (*interp.Program, error) { return interp.Parse(ifma.Assembly) })

// NewRunner returns an interpreter of the kernel, and its running counts. It
// panics if the kernel breaks one of package interp's rules.
func NewRunner() (ifma.Runner, *interp.Counts) {
	p, err := program()
	if err != nil {
		panic(err)
	}
	cpu := interp.NewCPU(p)
	return func(routine string, slices [][]uint64, scalars ...uint64) {
		if err := cpu.Run(routine, slices, scalars...); err != nil {
			panic(err)
		}
	}, &cpu.Counts
}

// NewWorker returns a Worker that interprets the kernel.
func NewWorker() *ifma.Worker {
	run, _ := NewRunner()
	return ifma.NewSimulatedWorker(run)
}

// NewFaultyWorker is like NewWorker, but flips a bit of the lowest lane in the
// middle of every exponentiation. That spoils the first request of each batch.
func NewFaultyWorker() *ifma.Worker {
	run, _ := NewRunner()
	return ifma.NewSimulatedWorker(func(routine string, slices [][]uint64, scalars ...uint64) {
		run(routine, slices, scalars...)
		if routine == "pick" {
			slices[0][0] ^= 1
		}
	})
}
