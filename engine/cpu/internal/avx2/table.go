package avx2

import "github.com/p11accel/p11accel/engine/cpu/internal/crt"

// A table holds the powers of the base: the first packed vector of every entry,
// then the second, and so on.
type table []uint64

// tableRows returns the packed vectors of a number with so many words.
func tableRows(words int) int { return (words + width) / (2 * width) }

func newTable(arena *crt.Arena, words int) table {
	return arena.Take(tableRows(words) * width * crt.Entries)
}

// SetEntry packs two vectors into one, which halves what Pick must read:
// it loads every entry, so that no address depends on a digit.
func (t table) SetEntry(entry int, x []uint64) {
	for i := 0; i < len(x); i += 2 * width {
		row := (*[width]uint64)(t[i/2*crt.Entries+entry*width:])
		*row = [width]uint64(x[i:])
		for j, v := range x[i+width : min(i+2*width, len(x))] {
			row[j] = uint64(uint32(row[j])) | v<<32
		}
	}
}

// Pick may write one vector past z. An Arena's numbers have room for that, as they are whole cache lines.
func (t table) Pick(z, digits []uint64, shift uint64) {
	pick(z, t, digits, shift, uint64(tableRows(len(z))))
}
