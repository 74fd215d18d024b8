package crt

import "github.com/p11accel/p11accel/engine/cpu/internal/word"

// These functions move numbers between plain 64-bit words and a lane's limbs.
// Each takes radix modulo 64 so that the compiler drops its checks on the shifts.

// put sets a lane of z to as much of v as fits, from the given bit up.
func (m *Machine) put(z []uint64, lane int, v []uint64, from int) {
	radix := uint(m.shape.Radix) % 64
	bit, mask := uint(from), uint64(1)<<radix-1
	for _, offset := range m.offsets {
		z[offset+lane] = word.At(v, bit) & mask
		bit += radix
	}
}

// get returns a lane of x, reduced below its prime p, in the start of v.
func (m *Machine) get(v, x []uint64, lane int, p []uint64) []uint64 {
	radix := uint(m.shape.Radix) % 64
	mask := uint64(1)<<radix - 1
	clear(v)
	// Limbs may hold carries, which are passed up as the limbs are packed.
	var bit uint
	var carry uint64
	for _, offset := range m.offsets {
		carry += x[offset+lane] & m.shape.LimbMask
		limb := carry & mask
		carry >>= radix
		v[bit/64] |= limb << (bit % 64)
		if bit%64+radix > 64 { // it straddles two words
			v[bit/64+1] |= limb >> (-bit % 64)
		}
		bit += radix
	}
	// v is below p<<Excess. Each step halves that bound, with a masked subtraction.
	for shift := m.shape.Excess - 1; shift >= 0; shift-- {
		clear(m.multiple)
		m.multiple[len(p)] = word.AddMul(m.multiple, p, 1<<shift)
		word.Settle(v, 0, m.multiple)
	}
	return v[:len(p)]
}

// add adds y, as put left it, to z in every lane. The sum must be below R.
func (m *Machine) add(z, y []uint64) {
	radix := uint(m.shape.Radix) % 64
	mask := uint64(1)<<radix - 1
	for lane := range m.shape.Lanes {
		var carry uint64
		for _, offset := range m.offsets {
			carry += z[offset+lane]&m.shape.LimbMask + y[offset+lane]
			z[offset+lane] = carry & mask
			carry >>= radix
		}
	}
}
