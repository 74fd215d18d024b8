//go:build !amd64

package word

func fast(_, _ []uint64) bool { return false }

func addStripMULX(_, _, _, _ []uint64, _ uint64) { panic("no MULX") }

func reduceStripMULX(_, _ []uint64, _, _ uint64) { panic("no MULX") }
