//go:build !amd64

package ifma

// Available reports whether this CPU and operating system can run the kernel.
func Available() bool { return false }

func native() *routines { return nil }
