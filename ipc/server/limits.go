package server

import "github.com/p11accel/p11accel/engine/op"

// Limits bound what callers can make the server hold. Zero is no limit.
type Limits struct {
	Connections, ConnectionsPerUser   int
	SharedMemory, SharedMemoryPerUser int64
	// Descriptors is how many the process can spare for connections, refused ones included.
	Descriptors int
}

// RefusalDescriptors is the most connections that may wait to be told why they
// are refused. One user gets half. Any more are closed without a word.
const RefusalDescriptors = 128

const raiseOpenFiles = "raise the daemon's limit of open files (LimitNOFILE, or `ulimit -Hn`)"

func (l Limits) refusing() int {
	if l.Descriptors == 0 {
		return RefusalDescriptors
	}
	return min(RefusalDescriptors, max(l.Descriptors/8, 2))
}

// Admitted is Connections, or fewer if Descriptors does not allow so many.
func (l Limits) Admitted() int {
	room := max(l.Descriptors-l.refusing(), 1)
	if l.Descriptors == 0 || over(room, l.Connections) {
		return l.Connections
	}
	return room
}

// admit returns the reason, if any, that a user who has own of all connections may not have another.
func (l Limits) admit(uid uint32, own, all int) error {
	admitted := l.Admitted()
	switch {
	case over(own+1, l.ConnectionsPerUser):
		return op.ErrOverloaded.Errorf("user %d has %d connections: close some, or raise limits.connections_per_user", uid, own)
	case over(all+1, l.Connections):
		return op.ErrOverloaded.Errorf("the daemon has %d connections: close some, or raise limits.connections", all)
	case admitted == l.Connections:
		return nil
	case all >= admitted:
		return op.ErrOverloaded.Errorf("the daemon has %d connections, and descriptors for no more: close some, or %s", all, raiseOpenFiles)
	case own >= admitted-admitted/8: // ConnectionsPerUser may be too high to leave others any
		return op.ErrOverloaded.Errorf("user %d has %d of the %d connections that there are descriptors for: close some, or %s", uid, own, admitted, raiseOpenFiles)
	}
	return nil
}

func over[N int | int64](n, limit N) bool { return limit > 0 && n > limit }
