// Package differential runs the same work without p11accel, with the provider
// and with the ENGINE, and fails on any difference that docs/libraries.md does
// not list. The work is testdata/commands.txt and the program in testdata/calls.
// It has no code but its tests, which `make test-conda` runs.
package differential
