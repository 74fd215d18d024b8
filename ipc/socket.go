package ipc

import (
	"cmp"
	"os"

	"github.com/p11accel/p11accel/engine/op"
)

// DefaultSocket is where the daemon listens when nothing names another place.
const DefaultSocket = "/run/p11accel/p11accel.sock"

// maxSocketPath is what sockaddr_un holds.
const maxSocketPath = 107

// ChosenSocket returns the flag, else P11ACCEL_SOCKET, else the configured
// socket. Empty strings are unset.
func ChosenSocket(flag, configured string) string {
	return cmp.Or(flag, os.Getenv("P11ACCEL_SOCKET"), configured)
}

// SocketPath is [ChosenSocket], or else [DefaultSocket].
func SocketPath(flag, configured string) string {
	return cmp.Or(ChosenSocket(flag, configured), DefaultSocket)
}

// CheckSocketPath explains a path that the kernel would only call invalid.
func CheckSocketPath(path string) error {
	if len(path) > maxSocketPath {
		return op.ErrInvalid.Errorf("the socket path %s has %d bytes, and Linux allows %d: choose a shorter one", path, len(path), maxSocketPath)
	}
	return nil
}
