package state

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// A Retired record is a key that its name had before, kept for the programs that still hold it.
// It is written before the name's record is replaced, so after a kill it may tell of the current key.
type Retired struct {
	Name   string
	Path   string
	folder *Folder
}

func (f *Folder) retiredPath() string { return filepath.Join(f.Path, "retired") }

// Retire keeps a record that is about to be replaced.
func (f *Folder) Retire(name string, r Record) (Retired, error) {
	old := Retired{name, filepath.Join(f.retiredPath(), name+"."+rand.Text()), f}
	data, err := r.encode()
	if err != nil {
		return old, err
	}
	return old, writeOver(old.Path, data)
}

// Retired lists the retired records by name.
func (f *Folder) Retired() map[string][]Retired {
	byName := map[string][]Retired{}
	entries, _ := os.ReadDir(f.retiredPath()) // it is made when first needed
	for _, entry := range entries {
		if file := entry.Name(); !strings.HasPrefix(file, draftPrefix) {
			name := strings.TrimSuffix(file, filepath.Ext(file))
			byName[name] = append(byName[name], Retired{name, filepath.Join(f.retiredPath(), file), f})
		}
	}
	return byName
}

// Read returns the record, which must be wiped.
func (old Retired) Read() (r Record, err error) {
	err = readJSON(old.Path, &r)
	return r, err
}

// LastHeld returns when the key was retired, or last passed to [Retired.NoteHeld].
func (old Retired) LastHeld() (time.Time, error) {
	info, err := os.Stat(old.Path)
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}

// NoteHeld needs no room on the disk.
func (old Retired) NoteHeld(now time.Time) error { return os.Chtimes(old.Path, now, now) }

// Forget drops the record, and touches no token.
func (old Retired) Forget() error { return remove(old.Path) }

// End drops the record. If its key is on a token, it leaves a [Pending] one, for that to be destroyed.
func (old Retired) End() error {
	r, err := old.Read()
	r.Wipe()
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable || errors.Is(err, ErrNewer) {
		return err
	}
	if err == nil && r.URI != "" { // a damaged record names no key for certain
		if _, err := old.folder.Stage(old.Name, Record{Uses: r.Uses, Provider: r.Provider, URI: r.URI}); err != nil {
			return err
		}
	}
	return old.Forget()
}
