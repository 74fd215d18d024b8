package ifma

import "fmt"

// RunNative is a Runner on the real CPU.
func RunNative(routine string, s [][]uint64, scalars ...uint64) {
	code := native()
	switch routine {
	case "pick":
		code.pick(s[0], s[1], s[2], scalars[0], scalars[1])
	case "clearVectors":
		code.clearVectors()
	}
	for i, size := range sizes {
		switch routine {
		case fmt.Sprint("mulLanes", size.limbs):
			code.mulLanes[i](s[0], s[1], s[2], s[3], s[4])
		case fmt.Sprint("squareLanes", size.limbs):
			code.squareLanes[i](s[0], s[1], s[2], s[3], s[4], s[5], s[6], scalars[0], scalars[1])
		case fmt.Sprint("mulPair", size.limbs):
			code.mulPair[i](s[0], s[1], s[2], s[3])
		}
	}
}

// NewIdleWorker returns a Worker whose assembly does nothing.
func NewIdleWorker() *Worker {
	code := &routines{pick: func(_, _, _ []uint64, _, _ uint64) {}, clearVectors: func() {}}
	for i := range sizes {
		code.mulLanes[i] = func(_, _, _, _, _ []uint64) {}
		code.squareLanes[i] = func(_, _, _, _, _, _, _ []uint64, _, _ uint64) {}
		code.mulPair[i] = func(_, _, _, _ []uint64) {}
	}
	return newWorker(code)
}
