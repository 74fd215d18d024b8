package state

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/p11accel/p11accel/internal/regular"
)

// maxFile is above what the largest request can store.
const maxFile = 4 << 20

// draftPrefix starts the name of a file that is not yet whole.
const draftPrefix = ".draft"

func errDamaged(path string) error {
	return fmt.Errorf("%s is damaged: restore it from a backup, or remove it", path)
}

// A format is the content of one kind of file.
type format interface {
	// newest is the last version that this release reads.
	newest() int
}

func (secretFile) newest() int { return version }
func (Paths) newest() int      { return version }
func (Record) newest() int     { return recordVersion }

func readJSON[T format](path string, into *T) error {
	data, err := regular.ReadFile(path, maxFile)
	if err != nil {
		return err
	}
	defer clear(data)
	return decode(path, data, into)
}

func decode[T format](path string, data []byte, into *T) error {
	var head struct{ Version int }
	if newest := (*into).newest(); json.Unmarshal(data, &head) == nil && head.Version > newest {
		return fmt.Errorf("%s %w (format %d; this one reads up to %d): upgrade p11accel", path, ErrNewer, head.Version, newest)
	}
	if head.Version < 1 || !hasOnlyFieldsOf[T](data) || json.Unmarshal(data, into) != nil {
		return errDamaged(path)
	}
	return nil
}

// hasOnlyFieldsOf keeps a garbled "users" from reading as a key for everyone.
// A json.Decoder could tell too, but would keep a copy of the key.
func hasOnlyFieldsOf[T any](data []byte) bool {
	var fields map[string]skipped
	err := json.Unmarshal(data, &fields)
	for field := range reflect.TypeFor[T]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		delete(fields, name)
	}
	return err == nil && len(fields) == 0
}

type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// writeNew makes a durable file or none, and wipes data.
func writeNew(path string, data []byte) error {
	defer clear(data)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close(), syncFolder(filepath.Dir(path))); err != nil {
		os.Remove(path)
	}
	return err
}

// writeOver is writeNew for a path that may be taken, and whose folder may be missing.
func writeOver(path string, data []byte) error {
	defer clear(data)
	draft := filepath.Join(filepath.Dir(path), draftPrefix+rand.Text())
	err := makeFolder(filepath.Dir(path))
	if err == nil {
		err = writeNew(draft, data)
	}
	if err == nil {
		if err = move(draft, path); err != nil {
			os.Remove(draft)
		}
	}
	return err
}

// move puts a file in another's place. Once it has, that cannot be undone, so it does not fail.
func move(from, to string) error {
	err := os.Rename(from, to)
	if err == nil {
		_ = syncFolder(filepath.Dir(to))
	}
	return err
}

// link gives a file a second, durable name or none, and never replaces one.
func link(existing, path string) error {
	if err := os.Link(existing, path); err != nil {
		return err
	}
	err := syncFolder(filepath.Dir(path))
	if err != nil {
		os.Remove(path)
	}
	return err
}

func remove(path string) error {
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return syncFolder(filepath.Dir(path))
}

func makeFolder(path string) error {
	if err := os.Mkdir(path, 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	_ = syncFolder(filepath.Dir(path)) // the daemon may have no right to read what is above its folder
	return nil
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}

// MakeReachable makes missing folders that anyone may enter, whatever the
// umask: the mode of what is put in them decides who may use it.
func MakeReachable(folder string) error {
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeReachable(filepath.Dir(folder)); err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	return os.Chmod(folder, 0o755)
}
