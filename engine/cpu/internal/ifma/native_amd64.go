package ifma

import "golang.org/x/sys/cpu"

// Available reports whether this CPU and operating system can run the kernel.
func Available() bool {
	// x/sys/cpu reports AVX-512 only if the system saves its registers.
	// VZEROUPPER belongs to AVX.
	return cpu.X86.HasAVX && cpu.X86.HasAVX512F && cpu.X86.HasAVX512IFMA
}

func native() *routines {
	return &routines{
		mulLanes:     [...]mulLanesFunc{mulLanes10, mulLanes20, mulLanes30, mulLanes40},
		squareLanes:  [...]squareLanesFunc{squareLanes10, squareLanes20, squareLanes30, squareLanes40},
		mulPair:      [...]mulPairFunc{mulPair10, mulPair20, mulPair30, mulPair40},
		pick:         pick,
		clearVectors: clearVectors,
	}
}
