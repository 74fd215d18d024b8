// Package proxies holds the example configurations for stock programs, so that
// the tests and the demo run the very files that users copy.
package proxies

import "embed"

// Files are the examples, by file name.
//
//go:embed *.conf *.cfg *.cnf
var Files embed.FS
