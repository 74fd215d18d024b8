package daemon

import (
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/plain"
)

const (
	nameMemory = time.Minute
	// nameWait is how long a message waits for a name, once: a user directory may be slow or away.
	nameWait = 50 * time.Millisecond
	maxNames = 4096
)

// userNames names users in messages, without holding up the request that a message is for.
type userNames struct {
	mu    sync.Mutex
	known map[uint32]*userName
}

type userName struct {
	asked time.Time
	done  chan struct{} // closed once name is set
	name  string
}

// lookUp returns a user's name, or its number if it has none yet.
func (n *userNames) lookUp(uid uint32) string {
	u := n.ask(uid)
	select {
	case <-u.done:
		return u.name
	default:
	}
	select {
	case <-u.done:
		return u.name
	case <-time.After(time.Until(u.asked.Add(nameWait))):
		return strconv.FormatUint(uint64(uid), 10)
	}
}

func (n *userNames) ask(uid uint32) *userName {
	n.mu.Lock()
	defer n.mu.Unlock()
	if u := n.known[uid]; u != nil && time.Since(u.asked) < nameMemory {
		return u
	}
	if n.known == nil || len(n.known) >= maxNames {
		n.known = map[uint32]*userName{}
	}
	u := &userName{asked: time.Now(), done: make(chan struct{})}
	n.known[uid] = u
	go func() {
		u.name = plain.Text(config.UserName(uid))
		close(u.done)
	}()
	return u
}

// describe is how an error speaks of a user.
func (n *userNames) describe(uid uint32) string {
	if name := n.lookUp(uid); name != strconv.FormatUint(uint64(uid), 10) {
		return fmt.Sprintf("user %d (%s)", uid, name)
	}
	return fmt.Sprintf("user %d", uid)
}
