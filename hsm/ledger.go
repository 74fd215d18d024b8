package hsm

import (
	"bytes"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/regular"
)

const (
	recordVersion = 1
	draftSuffix   = ".new" // of a record until it is whole
	// hashRounds makes guessing slow. A rejected PIN is often a near miss, or another token's.
	hashRounds = 600_000
	// maxHashRounds keeps a damaged record from stalling a login for hours.
	maxHashRounds = 20 * hashRounds
	maxRejected   = 32
	maxRecord     = 1 << 20
	// maxUnanswered bounds the logins with an unproven PIN that may end in a
	// crash or a hang, on a token that does not say whether they counted.
	maxUnanswered = 2
)

// A ledger remembers, in a file for each token, the PINs that it has rejected.
// Nothing derived from an accepted PIN is written.
type ledger struct {
	dir    string
	rounds int // for new records

	mu      sync.Mutex
	entries map[string]*entry
	unsaved error
}

// A record is the file's content. There is a file only while something is amiss, or a login is under way.
type record struct {
	Version    int      `json:"version"`
	Token      string   `json:"token"`
	Unanswered int      `json:"unanswered"` // logins begun with no verdict since
	Rounds     int      `json:"rounds,omitempty"`
	Salt       []byte   `json:"salt,omitempty"`
	Rejected   [][]byte `json:"rejected,omitempty"` // PBKDF2 with HMAC-SHA256
}

// An entry is one token's record, locked from open to close.
type entry struct {
	mu     sync.Mutex
	ledger *ledger
	path   string
	record
	read     bool
	damage   error
	accepted [sha256.Size]byte
}

func (l *ledger) open(token string) *entry {
	l.mu.Lock()
	if l.entries == nil {
		l.entries = map[string]*entry{}
	}
	e := l.entries[token]
	if e == nil {
		name := sha256.Sum256([]byte(token))
		e = &entry{ledger: l, path: filepath.Join(l.dir, fmt.Sprintf("%x.json", name[:8])), record: record{Version: recordVersion, Token: token}}
		l.entries[token] = e
	}
	l.mu.Unlock()
	e.mu.Lock()
	if !e.read {
		e.damage = e.load()
		e.read = e.damage == nil
	}
	return e
}

func (l *ledger) saveError() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unsaved
}

func (e *entry) close() { e.mu.Unlock() }

func (e *entry) load() error {
	text, err := regular.ReadFile(e.path, maxRecord)
	if err != nil {
		// A state folder that is unusable altogether is a warning, and no reason to stay down.
		if _, unreachable := os.Stat(e.path); unreachable != nil {
			err = nil
		}
		return err
	}
	var r record
	if isNewer(text) {
		return newerError{e.path}
	}
	if json.Unmarshal(text, &r) != nil || r.Version != recordVersion || r.Rounds > maxHashRounds || r.Unanswered < 0 {
		return fmt.Errorf("%s is damaged", e.path)
	}
	e.record = r
	return nil
}

// A newerError names a record that only a newer release may change.
type newerError struct{ path string }

func (e newerError) Error() string { return e.path + " is from a newer release, and is left as it is" }

// isNewer reads only the version, since any other field may have changed its form.
func isNewer(text []byte) bool {
	var r struct {
		Version int `json:"version"`
	}
	return json.Unmarshal(text, &r) == nil && r.Version > recordVersion
}

// checkWritable looks at the file afresh: a newer daemon may share the folder.
func (e *entry) checkWritable() error {
	if text, err := os.ReadFile(e.path); err == nil && isNewer(text) {
		return newerError{e.path}
	}
	return nil
}

func (e *entry) hash(pin []byte) []byte {
	sum, _ := pbkdf2.Key(sha256.New, string(pin), e.Salt, e.Rounds, sha256.Size) // the sizes are valid
	return sum
}

func (e *entry) hasRejected(pin []byte) bool {
	if len(e.Rejected) == 0 {
		return false
	}
	sum := e.hash(pin)
	return slices.ContainsFunc(e.Rejected, func(old []byte) bool { return bytes.Equal(old, sum) })
}

func (e *entry) hasAccepted(pin []byte) bool { return e.accepted == sha256.Sum256(pin) }

// begin is on disk before the PIN leaves, so that a crash cannot hide the try.
func (e *entry) begin() {
	e.Unanswered++
	e.save()
}

// accept forgets the failures, as the token has.
func (e *entry) accept(pin []byte) {
	e.record = record{Version: recordVersion, Token: e.Token}
	e.accepted = sha256.Sum256(pin)
	e.save()
}

func (e *entry) reject(pin []byte) {
	if e.Salt == nil {
		e.Salt, e.Rounds = []byte(rand.Text()), e.ledger.rounds
	}
	e.Rejected = append(e.Rejected[max(len(e.Rejected)+1-maxRejected, 0):], e.hash(pin))
	e.Unanswered, e.accepted = 0, [sha256.Size]byte{}
	e.save()
}

// save leaves a failure for status to show. The entry still holds in memory.
func (e *entry) save() {
	e.read, e.damage = true, nil
	if e.checkWritable() != nil {
		return // driver.Warnings names it
	}
	err := e.write()
	e.ledger.mu.Lock()
	defer e.ledger.mu.Unlock()
	e.ledger.unsaved = err
}

func (e *entry) write() error {
	if err := os.MkdirAll(e.ledger.dir, 0o700); err != nil {
		return err
	}
	if e.Unanswered == 0 && len(e.Rejected) == 0 {
		return os.Remove(e.path)
	}
	dir, err := os.Open(e.ledger.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	_ = unix.Flock(int(dir.Fd()), unix.LOCK_SH) // it only keeps another daemon's sweep away
	file, err := os.OpenFile(e.path+draftSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(json.NewEncoder(file).Encode(e.record), file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), e.path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return dir.Sync()
}

// sweep removes the drafts of a daemon that was killed while it wrote one.
// If another daemon is writing now, it leaves them for the next start.
func (l *ledger) sweep() {
	dir, err := os.Open(l.dir)
	if err != nil {
		return
	}
	defer dir.Close()
	if errors.Is(unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		return
	}
	names, _ := dir.Readdirnames(0) // an unusable folder is reported when it is written to
	for _, name := range names {
		if strings.HasSuffix(name, ".json"+draftSuffix) {
			_ = os.Remove(filepath.Join(l.dir, name))
		}
	}
}
