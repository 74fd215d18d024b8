package state

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A Pending record is a key that must not stay, unless it is committed. A
// command stages a record before it makes the key, and withdraws one before it
// destroys the key, so wherever the daemon is killed, the next one knows what
// to take off the token.
type Pending struct {
	Name      string
	Inherited bool // it was found in the folder, and not made by the command that has it
	folder    *Folder
	path      string
}

func (f *Folder) pendingPath() string { return filepath.Join(f.Path, "pending") }

func (f *Folder) newPending(name string) (Pending, error) {
	p := Pending{Name: name, folder: f, path: filepath.Join(f.pendingPath(), name+"."+rand.Text())}
	return p, errors.Join(makeFolder(f.keysPath()), makeFolder(f.pendingPath()))
}

// Stage writes the record of a key that is about to be made.
func (f *Folder) Stage(name string, r Record) (Pending, error) {
	p, err := f.newPending(name)
	if err != nil {
		return p, err
	}
	data, err := r.encode()
	if err != nil {
		return p, err
	}
	return p, writeNew(p.path, data)
}

// Withdraw moves away the record of a key that is about to be destroyed.
func (f *Folder) Withdraw(name string) (Pending, error) {
	p, err := f.newPending(name)
	if err == nil {
		err = link(f.RecordPath(name), p.path)
	}
	if err != nil {
		return p, err
	}
	if err := f.Remove(name); err != nil {
		if undo := p.Commit(); undo != nil { // the record never left
			_ = p.Discard() // or the next start does
		}
		return p, err
	}
	return p, nil
}

// Commit makes p the record of its name. It never replaces one.
func (p Pending) Commit() error {
	if err := link(p.path, p.folder.RecordPath(p.Name)); err != nil {
		return err
	}
	_ = p.Discard() // or the next start does, finding it committed
	return nil
}

// Replace makes p the record of its name, in place of the one that is there.
func (p Pending) Replace() error { return move(p.path, p.folder.RecordPath(p.Name)) }

// Discard forgets p.
func (p Pending) Discard() error { return remove(p.path) }

// Orphan returns p's record if it tells of a key on a token that no other
// record names. That key is to be destroyed before p is discarded.
func (p Pending) Orphan() (_ *Record, err error) {
	var pending Record
	err = readJSON(p.path, &pending)
	pending.Wipe()
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable || errors.Is(err, ErrNewer) {
		return nil, err
	}
	if err != nil || pending.URI == "" { // a command touches no token until its record is whole
		return nil, nil //nolint:nilerr // a torn record is expected after a kill
	}
	committed, err := p.folder.Read(p.Name)
	committed.Wipe()
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(p.folder.keysPath()) // without the folder, its absence proves nothing
	}
	if err != nil || committed.URI == pending.URI {
		return nil, err
	}
	for _, old := range p.folder.Retired()[p.Name] {
		retired, err := old.Read()
		if retired.Wipe(); retired.URI == pending.URI {
			return nil, err
		}
	}
	return &pending, nil
}

// Pending lists the records that are pending.
func (f *Folder) Pending() (list []Pending) {
	entries, _ := os.ReadDir(f.pendingPath()) // it is made when first needed
	for _, entry := range entries {
		name := strings.TrimSuffix(entry.Name(), filepath.Ext(entry.Name()))
		list = append(list, Pending{Name: name, Inherited: true, folder: f, path: filepath.Join(f.pendingPath(), entry.Name())})
	}
	return list
}

// removeDrafts removes the files that a killed daemon had not finished, of which some hold a key.
func (f *Folder) removeDrafts() {
	for _, folder := range []string{f.Path, f.keysPath(), f.retiredPath(), f.pathsPath()} {
		entries, _ := os.ReadDir(folder) // one that cannot be read is reported by whoever needs it
		for _, entry := range entries {
			if name := entry.Name(); strings.HasPrefix(name, draftPrefix) && !strings.HasSuffix(name, ".json") {
				os.Remove(filepath.Join(folder, name))
			}
		}
	}
}
