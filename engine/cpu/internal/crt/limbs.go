package crt

import "github.com/p11accel/p11accel/engine/internal/word"

// These functions move numbers between plain 64-bit words and a lane's limbs.
// Each takes radix modulo 64 so that the compiler drops its checks on the shifts.

// put sets a lane of z to as much of v as fits.
func (m *Machine) put(z []uint64, lane int, v []uint64) { m.putFrom(z, lane, v, 0, 0) }

// putFrom starts at the given bit of v, and adds carry. It returns the carry
// out, which only signed limbs have: a negative one borrows from the next.
func (m *Machine) putFrom(z []uint64, lane int, v []uint64, from int, carry uint64) uint64 {
	radix, lift := uint(m.shape.Radix)%64, m.shape.lift()
	bit, mask := uint(from), uint64(1)<<radix-1
	for _, offset := range m.offsets {
		carry += word.At(v, bit)&mask + lift
		z[offset+lane] = carry&mask - lift
		carry >>= radix
		bit += radix
	}
	return carry
}

// limb returns the value of a word of a number.
func (m *Machine) limb(x, lift uint64) int64 { return int64((x+lift)&m.shape.LimbMask - lift) }

// get returns a lane of x, reduced below its prime p, in the start of v.
func (m *Machine) get(v, x []uint64, lane int, p []uint64) []uint64 {
	radix, lift := uint(m.shape.Radix)%64, m.shape.lift()
	mask := uint64(1)<<radix - 1
	clear(v)
	// Limbs may hold carries, which are passed up as the limbs are packed.
	var bit uint
	var carry int64
	for _, offset := range m.offsets {
		carry += m.limb(x[offset+lane], lift)
		if m.shape.Signed {
			carry += int64(word.At(p, bit) & mask)
		}
		limb := uint64(carry) & mask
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

// add adds y, as put left it, to z in every lane. The sum must fit the limbs.
func (m *Machine) add(z, y []uint64) {
	radix, lift := uint(m.shape.Radix)%64, m.shape.lift()
	mask := uint64(1)<<radix - 1
	for lane := range m.shape.Lanes {
		var carry int64
		for _, offset := range m.offsets {
			carry += m.limb(z[offset+lane], lift) + int64(y[offset+lane]+lift)
			z[offset+lane] = uint64(carry)&mask - lift
			carry >>= radix
		}
	}
}
