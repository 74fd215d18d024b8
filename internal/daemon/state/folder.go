// Package state is the folder that holds what outlives the daemon. Start at [Open].
//
//	state.json   the host's secret
//	keys/        a [Record] for each key that a key command made
//	retired/     the records of keys that have been replaced: see [Retired]
//	paths/       the files that each key came from and is named in: see [Paths]
//	pending/     records on their way into keys/ or out of it: see [Pending]
//	lock         held by the one daemon that may change keys
//
// Files are only ever created, replaced, moved or removed whole.
// A Folder has no lock of its own: its user changes it from one goroutine at a time.
package state

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/p11accel/p11accel/internal/regular"
)

// version is the format of every file but a record that needs [recordVersion].
const version = 1

// ErrNewer is in the chain of an error about a file that this release must leave alone.
var ErrNewer = errors.New("was written by a newer p11accel")

// A Folder is a state folder.
type Folder struct {
	Path   string
	secret atomic.Pointer[[32]byte] // the last that was read or saved
	lock   lock
}

type secretFile struct {
	Version int    `json:"version"`
	Secret  []byte `json:"secret"`
}

// Open makes the folder if it is missing. It fails if that cannot be done, or if the folder is a newer release's.
func Open(path string) (*Folder, error) {
	f := &Folder{Path: path}
	if err := f.saveSecret(); err != nil {
		return f, f.errUnusable(err)
	}
	if _, err := f.Secret(); errors.Is(err, ErrNewer) {
		return f, err
	}
	return f, nil
}

func (f *Folder) errUnusable(cause error) error {
	return fmt.Errorf("cannot use the state folder %s: %w; let this user write there, or set state_dir", f.Path, cause)
}

// SecretPath returns where state.json is.
func (f *Folder) SecretPath() string { return filepath.Join(f.Path, "state.json") }

// Secret reads state.json again. If that fails, it returns the secret that the
// file last had, or nil: another would change what callers get.
func (f *Folder) Secret() (*[32]byte, error) {
	if f.secret.Load() == nil { // a damaged file may have been removed, as its error advises
		_ = f.saveSecret() // reading it says what is wrong
	}
	data, err := regular.ReadFile(f.SecretPath(), maxFile)
	if err != nil {
		return f.secret.Load(), err
	}
	defer clear(data)
	secret, err := ParseSecret(f.SecretPath(), data)
	if err == nil {
		f.secret.Store(secret)
	}
	return f.secret.Load(), err
}

// ParseSecret reads the content of a state.json. Its errors call that by name.
func ParseSecret(name string, data []byte) (*[32]byte, error) {
	var file secretFile
	err := decode(name, data, &file)
	defer clear(file.Secret)
	if err == nil && len(file.Secret) < 32 {
		err = errDamaged(name)
	}
	if err != nil {
		return nil, err
	}
	return new([32]byte(file.Secret)), nil
}

// ReplaceSecret is for a host that is being rebuilt.
func (f *Folder) ReplaceSecret(secret *[32]byte) error {
	if _, err := f.Secret(); errors.Is(err, ErrNewer) {
		return err
	}
	data, err := json.MarshalIndent(secretFile{version, secret[:]}, "", "  ")
	if err != nil {
		return err
	}
	return writeOver(f.SecretPath(), append(data, '\n'))
}

// saveSecret does nothing if there is a state.json already.
func (f *Folder) saveSecret() error {
	if _, err := os.Lstat(f.SecretPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeReachable(filepath.Dir(f.Path)); err != nil {
		return err
	}
	if err := makeFolder(f.Path); err != nil {
		return err
	}
	secret := f.secret.Load()
	if secret == nil {
		secret = new([32]byte)
		rand.Read(secret[:])
	}
	data, err := json.MarshalIndent(secretFile{version, secret[:]}, "", "  ")
	if err != nil {
		return err
	}
	draft := filepath.Join(f.Path, draftPrefix+rand.Text())
	defer os.Remove(draft)
	if err = writeNew(draft, append(data, '\n')); err == nil {
		err = link(draft, f.SecretPath())
	}
	if _, missing := os.Lstat(f.SecretPath()); err != nil && missing == nil {
		return nil // another daemon got there first
	}
	return err
}

func (f *Folder) keysPath() string { return filepath.Join(f.Path, "keys") }

// RecordPath returns where the record of that name belongs.
func (f *Folder) RecordPath(name string) string { return filepath.Join(f.keysPath(), name+".json") }

// Names lists the records. Before the first is stored, the error is [fs.ErrNotExist].
func (f *Folder) Names() (names []string, err error) {
	entries, err := os.ReadDir(f.keysPath())
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			names = append(names, name)
		}
	}
	return names, err
}

// Read returns the record of that name, which must be wiped.
func (f *Folder) Read(name string) (r Record, err error) {
	err = readJSON(f.RecordPath(name), &r)
	return r, err
}

// Rewrite replaces the record of that name, for a change that leaves its key where it is.
func (f *Folder) Rewrite(name string, r Record) error {
	data, err := r.encode()
	if err != nil {
		return err
	}
	return writeOver(f.RecordPath(name), data)
}

// Remove drops the record of that name, if there is one.
func (f *Folder) Remove(name string) error { return remove(f.RecordPath(name)) }
