package setup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
)

// recordPath is outside the daemon's state folder, because root edits the files that it names.
const (
	recordPath    = "/var/lib/p11accel-setup/setup.json"
	recordVersion = 1
)

// A record is all that setup has done to this host. It is written before the
// changes, and may name some that were never made.
type record struct {
	Version int                          `json:"version"`
	Proxies map[proxyconf.Program]*entry `json:"proxies"`
	Files   map[string]*written          `json:"files"`
}

// An entry is what one proxy needs of setup's changes. Another may need some of the same.
type entry struct {
	Binary  string       `json:"binary"`            // its name in the provider's `programs`
	OpenSSL []string     `json:"openssl,omitempty"` // configurations whose block names it
	Files   []string     `json:"files,omitempty"`
	Members []membership `json:"members,omitempty"`
	Folders []string     `json:"folders,omitempty"` // that systemd makes for a socket, innermost first
	// Unfinished stays set until the proxy has taken the changes up.
	Unfinished bool `json:"unfinished,omitempty"`
}

type membership struct {
	User  string `json:"user"`
	Group string `json:"group"`
}

func (e *entry) isEmpty() bool { return len(e.OpenSSL)+len(e.Files)+len(e.Members) == 0 }

func (e *entry) removeEmptyFolders() {
	for _, folder := range e.Folders {
		_ = os.Remove(folder) // unless something is there
	}
}

// anyNeeds reports whether the function holds for some proxy's entry.
func (r *record) anyNeeds(needs func(*entry) bool) bool {
	for _, e := range r.Proxies {
		if needs(e) {
			return true
		}
	}
	return false
}

func readRecord(path string) (*record, error) {
	r := &record{Version: recordVersion}
	text, err := os.ReadFile(path)
	if err == nil {
		err = r.decode(path, text)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if r.Proxies == nil {
		r.Proxies = map[proxyconf.Program]*entry{}
	}
	if r.Files == nil {
		r.Files = map[string]*written{}
	}
	return r, err
}

func (r *record) decode(path string, text []byte) error {
	var head struct{ Version int }
	if json.Unmarshal(text, &head) == nil && head.Version > recordVersion {
		return fmt.Errorf("%s has format version %d, and this p11accel knows only version %d: use the newer p11accel that wrote it", path, head.Version, recordVersion)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if decoder.Decode(r) != nil || head.Version != recordVersion || r.anyNeeds(func(e *entry) bool { return e == nil }) {
		return fmt.Errorf("%s is damaged: restore it from a backup; or delete it, and take setup's marked lines out of the configurations by hand", path)
	}
	return nil
}

// save drops the files that no proxy needs, and leaves no record of nothing.
func (r *record) save(path string) error {
	for file := range r.Files {
		if !r.anyNeeds(func(e *entry) bool { return slices.Contains(e.OpenSSL, file) || slices.Contains(e.Files, file) }) {
			delete(r.Files, file)
		}
	}
	if len(r.Proxies) == 0 {
		err := removeFile(path)
		_ = os.Remove(filepath.Dir(path)) // unless something else is there
		return err
	}
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return writeFile(path, string(text)+"\n")
}

// lock keeps two runs from editing the same files. It is on a folder that every host has, and leaves no file.
func lock() (unlock func(), err error) {
	folder, err := os.Open(filepath.Dir(filepath.Dir(recordPath)))
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		folder.Close()
		return nil, fmt.Errorf("cannot lock %s: %w; wait for the other `p11accel setup` to end", folder.Name(), err)
	}
	return func() { folder.Close() }, nil
}
