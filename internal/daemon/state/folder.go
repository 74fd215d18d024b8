// Package state is the folder that holds what outlives the daemon. Start at [Open].
//
//	state.json   the host's secret
//	keys/        a [Record] for each key that a key command made
//	pending/     records on their way into keys/ or out of it: see [Pending]
//	lock         held by the one daemon that may change keys
//
// Files are only ever created whole, moved or removed, and never rewritten.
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
)

// version is the format of state.json and of each record.
const version = 1

// ErrNewer is in the chain of an error about a file that this release must leave alone.
var ErrNewer = errors.New("was written by a newer p11accel")

// A Folder is a state folder.
type Folder struct {
	Path   string
	Secret [32]byte
	lock   lock
}

type secretFile struct {
	Version int    `json:"version"`
	Secret  []byte `json:"secret"`
}

// Open makes the folder if it is missing. If the error is an [*fs.PathError],
// the Folder cannot be used, but has a Secret that lasts as long as it does.
func Open(path string) (*Folder, error) {
	f := &Folder{Path: path}
	rand.Read(f.Secret[:])
	err := f.saveSecret()
	if err == nil {
		err = f.readSecret()
	}
	if _, inaccessible := errors.AsType[*fs.PathError](err); inaccessible {
		err = fmt.Errorf("cannot use the state folder %s: %w; let this user write there, or set state_dir", path, err)
	}
	return f, err
}

func (f *Folder) secretPath() string { return filepath.Join(f.Path, "state.json") }

func (f *Folder) readSecret() error {
	var file secretFile
	if err := readJSON(f.secretPath(), &file); err != nil {
		return err
	}
	defer clear(file.Secret)
	if len(file.Secret) < len(f.Secret) {
		return errDamaged(f.secretPath())
	}
	copy(f.Secret[:], file.Secret)
	return nil
}

// saveSecret does nothing if there is a state.json already.
func (f *Folder) saveSecret() error {
	if _, err := os.Lstat(f.secretPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeReachable(filepath.Dir(f.Path)); err != nil {
		return err
	}
	if err := makeFolder(f.Path); err != nil {
		return err
	}
	data, err := json.MarshalIndent(secretFile{version, f.Secret[:]}, "", "  ")
	if err != nil {
		return err
	}
	draft := filepath.Join(f.Path, draftPrefix+rand.Text())
	defer os.Remove(draft)
	if err = writeNew(draft, append(data, '\n')); err == nil {
		err = link(draft, f.secretPath())
	}
	if _, missing := os.Lstat(f.secretPath()); err != nil && missing == nil {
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

// Remove drops the record of that name, if there is one.
func (f *Folder) Remove(name string) error { return remove(f.RecordPath(name)) }
