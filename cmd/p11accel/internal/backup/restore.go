package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/named"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/whole"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// A Report is `key restore --json`.
type Report struct {
	Restored []string `json:"restored"`
	Already  []string `json:"already"` // keys that the host had
	Written  []string `json:"written"`
	Warnings []string `json:"warnings"`
	Failures []string `json:"failures"`
}

// NewReport returns one of nothing.
func NewReport() *Report { return &Report{[]string{}, []string{}, []string{}, []string{}, []string{}} }

func (r *Report) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func (r *Report) fail(format string, args ...any) {
	r.Failures = append(r.Failures, fmt.Sprintf(format, args...))
}

// RestoreFiles writes the missing ones among the configuration's files below a folder. Given none, it only says
// which are missing or differ: anyone can make an age file, so one must not choose unasked what root writes and where.
func (b *Backup) RestoreFiles(folder string, r *Report) {
	written := len(r.Written)
	for name, e := range b.under(filesFolder + "/") {
		path := filepath.Join(folder, filepath.Clean("/"+name))
		now, err := regular.ReadFile(path, maxEntry)
		same := err == nil && bytes.Equal(now, e.content)
		switch clear(now); {
		case same:
		case !errors.Is(err, fs.ErrNotExist):
			r.warn("%s differs from the backup's, and is left as it is: --files FOLDER writes the backup's below an empty folder", path)
		case folder == "":
			r.warn("%s is missing, and the backup has it: --files / puts it back", path)
		default:
			r.create(path, e, e.content)
		}
	}
	if len(r.Written) > written && filepath.Clean(folder) == "/" {
		r.warn("the daemon has not read those files yet: run `systemctl restart p11accel`, and then this command once more")
	}
	for _, path := range b.PINs {
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			r.warn("%s is missing, and a backup has no PIN: write the token's PIN there", path)
		}
	}
}

func (r *Report) create(path string, e entry, content []byte) {
	access, err := e.access()
	if err == nil {
		err = makeFolders(filepath.Dir(path))
	}
	if err == nil {
		err = whole.Write(path, content, access)
	}
	if err != nil {
		r.fail("%s is not restored: %v", path, err)
		return
	}
	r.Written = append(r.Written, path)
}

// makeFolders leaves it to each file's own mode to say who may read it, whatever the umask.
func makeFolders(folder string) error {
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolders(filepath.Dir(folder)); err != nil {
		return err
	}
	if err := os.Mkdir(folder, 0o755); err != nil {
		return err
	}
	return os.Chmod(folder, 0o755)
}

// RestoreKeys gives the daemon the keys that it lacks, and writes their missing references.
// One key's failure goes in the report. An error is one that would stop them all.
func (b *Backup) RestoreKeys(ctx context.Context, keys named.Keys, r *Report) error {
	if err := keys.Link.CheckPeer(nil); err != nil {
		return err
	}
	for _, e := range b.under(secretName) {
		if _, err := control.RestoreSecret.Call(ctx, keys.Link, e.content); err != nil {
			return err
		}
	}
	refused := map[string]bool{}
	for file, e := range b.under(recordsFolder) {
		name := strings.TrimSuffix(file, ".json")
		key, err := control.RestoreKey.Call(ctx, keys.Link, control.SavedKey{Name: name, Record: e.content, Source: b.Paths[name].Source})
		switch {
		case errors.Is(err, link.ErrBroken):
			return err
		case err != nil:
			refused[name] = true
			r.fail("key %q is not restored: %v", name, err)
		case key.Already:
			r.Already = append(r.Already, name)
		default:
			r.Restored = append(r.Restored, name)
		}
		if err == nil && key.Problem != "" {
			r.warn("%s", key.Problem)
		}
	}
	for name, e := range b.under(referencesFolder + "/") {
		if saved, err := keyfile.ParseReference(e.content); err == nil && !refused[saved.Name] {
			r.restoreReference(ctx, keys, filepath.Clean("/"+name), saved, e)
		}
	}
	return nil
}

// restoreReference writes nothing but a reference to the backup's key, and that key's certificates.
func (r *Report) restoreReference(ctx context.Context, keys named.Keys, path string, saved keyfile.Reference, e entry) {
	key, err := keys.Info(ctx, saved.Name)
	if err != nil {
		r.warn("%s is not restored; run this again once key %q works: %v", path, saved.Name, err)
		return
	}
	if !bytes.Equal(key.SPKI, saved.SPKI) {
		r.warn("%s is not restored, since it was for another key than %q is now: write it with `p11accel key ref %[2]s -o %[1]s`", path, saved.Name)
		return
	}
	_, missing := os.Lstat(path)
	if !errors.Is(missing, fs.ErrNotExist) {
		now, _ := regular.ReadFile(path, maxEntry)
		defer clear(now)
		if found, err := keyfile.ParseReference(now); err != nil || found.Name != saved.Name {
			r.warn("%s is not a reference to key %q, and is left as it is", path, saved.Name)
			return
		}
	}
	if err := keys.Remember(ctx, saved.Name, path); err != nil {
		r.fail("%s is not restored: %v", path, err)
	} else if missing != nil {
		r.create(path, e, keyfile.Reference{}.Rewrite(saved.Name, saved.SPKI, saved.Certificates))
	}
}
