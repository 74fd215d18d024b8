// Package backup makes and restores the one age file from which a host's keys can be rebuilt. Start at [Make] and [Open].
//
// Inside is a tar archive, so that age and tar alone can open it:
//
//	p11accel-backup.json   the format's version, and each key's source and references
//	state/                 state.json and keys/, as the state folder has them
//	files/                 the configuration and the files that it names, by their full paths
//	references/            the reference files, likewise
package backup

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"filippo.io/age"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/whole"
	"github.com/p11accel/p11accel/ipc/control"
)

const (
	version = 1

	manifestName     = "p11accel-backup.json"
	secretName       = "state/state.json"
	recordsFolder    = "state/keys/"
	filesFolder      = "files"
	referencesFolder = "references"

	maxEntry   = 64 << 20
	maxArchive = 1 << 30
)

type manifest struct {
	Version int                      `json:"version"`
	Paths   map[string]control.Paths `json:"paths"`
	PINs    []string                 `json:"pin_files_left_out,omitempty"`
}

type entry struct {
	*tar.Header
	content []byte
}

// A Backup has keys in the clear, and must be wiped.
type Backup struct {
	manifest
	entries []entry
}

// Wipe overwrites the keys.
func (b *Backup) Wipe() {
	for _, e := range b.entries {
		clear(e.content)
	}
}

// under returns the entries in a folder, with what follows it in their names.
func (b *Backup) under(folder string) iter.Seq2[string, entry] {
	return func(yield func(string, entry) bool) {
		for _, e := range b.entries {
			if rest, ok := strings.CutPrefix(e.Name, folder); ok && !yield(rest, e) {
				return
			}
		}
	}
}

// Seal returns the file.
func (b *Backup) Seal(recipients []age.Recipient) ([]byte, error) {
	var sealed bytes.Buffer
	encrypted, err := age.Encrypt(&sealed, recipients...)
	if err != nil {
		return nil, err
	}
	b.Version = version
	text, err := json.MarshalIndent(b.manifest, "", "  ")
	if err != nil {
		return nil, err
	}
	archive := tar.NewWriter(encrypted)
	for _, e := range append([]entry{{&tar.Header{Name: manifestName, Mode: 0o600, ModTime: time.Now()}, append(text, '\n')}}, b.entries...) {
		e.Size = int64(len(e.content))
		if err := archive.WriteHeader(e.Header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(e.content); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(archive.Close(), encrypted.Close()); err != nil {
		return nil, err
	}
	return sealed.Bytes(), nil
}

var errForeign = errors.New("it is an age file, but not one that `p11accel key backup` made")

// Open reads a backup to its end, so that nothing is restored from one that is damaged.
func Open(sealed io.Reader, identities []age.Identity) (*Backup, error) {
	plain, err := age.Decrypt(dearmored(sealed), identities...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, errors.New("it is encrypted to another identity: give the one whose public key was named with --to")
	} else if err != nil {
		return nil, errors.New("it is not an age file, or its beginning is damaged: name a file that `p11accel key backup` made")
	}
	b, source := new(Backup), &watchedReader{Reader: io.LimitReader(plain, maxArchive)}
	err = b.read(tar.NewReader(source))
	if _, _ = io.Copy(io.Discard, source); source.err != nil {
		err = errors.New("it is damaged or cut short: copy it again, or use another backup")
	}
	if err != nil {
		b.Wipe()
		return nil, err
	}
	return b, nil
}

// A watchedReader remembers a failure to decrypt, to tell it from a fault in what was decrypted.
type watchedReader struct {
	io.Reader
	err error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF { // age wraps an early end, which is a failure
		r.err = err
	}
	return n, err
}

func (b *Backup) read(archive *tar.Reader) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil || header.Size > maxEntry {
			return errForeign
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		e := entry{header, make([]byte, header.Size)}
		b.entries = append(b.entries, e)
		if _, err := io.ReadFull(archive, e.content); err != nil {
			return errForeign
		}
	}
	for _, e := range b.under(manifestName) {
		err := json.Unmarshal(e.content, &b.manifest)
		if b.Version > version {
			return fmt.Errorf("it was made by a newer p11accel (format %d; this one reads up to %d): upgrade p11accel", b.Version, version)
		}
		if err == nil && b.Version == version {
			return nil
		}
	}
	return errForeign
}

// access goes by names, since a rebuilt host may number its accounts differently.
func (e entry) access() (a whole.Access, err error) {
	if a = whole.Mine(fs.FileMode(e.Mode).Perm()); os.Geteuid() != 0 {
		return a, nil
	}
	a.UID, a.GID = e.Uid, e.Gid
	if e.Uname != "" {
		account, err := user.Lookup(e.Uname)
		if err != nil {
			return a, fmt.Errorf("its owner %s does not exist here: install the program that has that user, and run this again", e.Uname)
		}
		a.UID, _ = strconv.Atoi(account.Uid) // always a number on Linux
	}
	if e.Gname != "" {
		group, err := user.LookupGroup(e.Gname)
		if err != nil {
			return a, fmt.Errorf("its group %s does not exist here: install the program that has that group, and run this again", e.Gname)
		}
		a.GID, _ = strconv.Atoi(group.Gid)
	}
	return a, nil
}
