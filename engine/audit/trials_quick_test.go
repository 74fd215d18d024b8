//go:build !system

package audit

// `make test-system` runs the rest.
const trials = 200
