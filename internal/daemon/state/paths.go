package state

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/url"
	"path/filepath"
	"syscall"
)

// Paths are what the key commands remember of a key's files. They do not
// change how it is served, so they are no part of its record, and a configured key can have them too.
type Paths struct {
	Version    int      `json:"version"`
	Source     Source   `json:"source,omitzero"`
	References []string `json:"references,omitempty"`
}

// A Source is the files that a key was imported from.
type Source struct {
	Key         string `json:"key,omitempty"`
	Certificate string `json:"certificate,omitempty"`
	Passphrase  string `json:"passphrase,omitempty"`
}

func (f *Folder) pathsPath() string { return filepath.Join(f.Path, "paths") }

// A configured key's name may have a slash in it.
func (f *Folder) pathsOf(name string) string {
	return filepath.Join(f.pathsPath(), url.PathEscape(name)+".json")
}

// Paths returns those of a name, which may have none.
func (f *Folder) Paths(name string) (p Paths, err error) {
	err = readJSON(f.pathsOf(name), &p)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENAMETOOLONG) {
		err = nil
	}
	return p, err
}

// SetPaths replaces those of a name.
func (f *Folder) SetPaths(name string, p Paths) error {
	if p.Source == (Source{}) && len(p.References) == 0 {
		return remove(f.pathsOf(name))
	}
	p.Version = version
	data, err := json.MarshalIndent(p, "", "  ")
	if err != nil {
		return err
	}
	return writeOver(f.pathsOf(name), append(data, '\n'))
}
