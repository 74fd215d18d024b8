package avx2

import "golang.org/x/sys/cpu"

// sizes is empty unless the CPU and operating system offer AVX2.
var sizes = func() []*size {
	if !cpu.X86.HasAVX || !cpu.X86.HasAVX2 {
		return nil
	}
	return []*size{
		{bits: 1024, limbs: 18, pair: pair18, lanes: laneCode{lanes18, triangle18, toeplitz18}},
		{bits: 2048, limbs: 36, pair: pair36, lanes: laneCode{lanes36, triangle36, toeplitz36}},
		{bits: 3072, limbs: 54, pair: pair54, lanes: laneCode{lanes54, triangle54, toeplitz54}},
		{bits: 4096, limbs: 72, pair: pair72, lanes: laneCode{lanes72, triangle72, toeplitz72}},
	}
}()
