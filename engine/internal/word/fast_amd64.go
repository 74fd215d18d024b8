package word

import "golang.org/x/sys/cpu"

// fast reports whether the assembly can take numbers of these lengths. It checks no bounds.
func fast(x, y []uint64) bool {
	return cpu.X86.HasBMI2 && cpu.X86.HasADX && len(x) > 0 && len(x)%block == 0 && len(y)%block == 0
}
