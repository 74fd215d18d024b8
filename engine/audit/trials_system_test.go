//go:build system

package audit

const trials = 10000
