//go:build !amd64

package avx2

var sizes []*size

func pick(_, _, _ []uint64, _, _ uint64) { panic("no AVX2") }
