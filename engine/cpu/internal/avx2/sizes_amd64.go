package avx2

import "golang.org/x/sys/cpu"

// sizes is empty unless the CPU and operating system offer AVX2.
var sizes = func() []*size {
	if !cpu.X86.HasAVX || !cpu.X86.HasAVX2 {
		return nil
	}
	return []*size{
		{bits: 1024, limbs: 18, product: product18, square: square18, reduce: reduce18, pick: pick18},
		{bits: 2048, limbs: 36, product: product36, square: square36, reduce: reduce36, pick: pick36},
		{bits: 3072, limbs: 54, product: product54, square: square54, reduce: reduce54, pick: pick54},
		{bits: 4096, limbs: 72, product: product72, square: square72, reduce: reduce72, pick: pick72},
	}
}()
