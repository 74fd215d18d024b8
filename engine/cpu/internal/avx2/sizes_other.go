//go:build !amd64

package avx2

var sizes []*size
