// Package remotev1 is the code that is generated from remote.proto.
package remotev1

//go:generate go run -C ../internal/gen . ../../../.. ipc/remote/v1/remote.proto
