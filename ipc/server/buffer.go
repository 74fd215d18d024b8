package server

import (
	"math/bits"
	"sync"
	"unsafe"
)

// buffers holds spare buffers by the power of two that is their capacity.
// Each is stored as its first byte's address, which needs no allocation.
var buffers [23]sync.Pool

const smallestBuffer = 9

// grow returns b with room for n more bytes. If it moves b, it wipes the old copy.
func grow(b []byte, n int) []byte {
	if cap(b)-len(b) >= n {
		return b
	}
	class := max(bits.Len(uint(len(b)+n-1)), smallestBuffer)
	var bigger []byte
	if class >= len(buffers) {
		bigger = make([]byte, 0, len(b)+len(b)/4+n) // so that small additions do not each move it
	} else if first, ok := buffers[class].Get().(*byte); ok {
		bigger = unsafe.Slice(first, 1<<class)[:0]
	} else {
		bigger = make([]byte, 0, 1<<class)
	}
	bigger = append(bigger, b...)
	recycle(b)
	return bigger
}

// recycle wipes b and offers it to grow.
func recycle(b []byte) {
	clear(b)
	if class := bits.Len(uint(cap(b))) - 1; class >= smallestBuffer && class < len(buffers) {
		buffers[class].Put(unsafe.SliceData(b))
	}
}
