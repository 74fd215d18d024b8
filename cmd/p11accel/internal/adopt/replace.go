package adopt

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/whole"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/internal/regular"
)

// draftPrefix starts the name of a file that is about to be renamed into place.
const draftPrefix = ".p11accel-"

func isDraft(path string) bool {
	return strings.HasPrefix(filepath.Base(path), draftPrefix) && strings.HasSuffix(path, ".key")
}

// reference returns the text that takes the key's place, at its own path or for a move.
func (it *item) reference(m *move) []byte {
	if m == nil {
		return standIn(it.text, keyfile.MarshalReference(it.Key, it.spki))
	}
	var chain keyfile.Certificates
	if m.chain {
		chain = it.certificates.Chains(it.key).At(time.Now())
	}
	return keyfile.Reference{}.Rewrite(it.Key, it.spki, chain)
}

// An undo puts one file back.
type undo func() error

// replace swaps the files, and puts them all back if that breaks a proxy's own test.
func (a *adoption) replace() error {
	if exists(a.backup.path, unfinishedMark) {
		a.resumed = true
		a.sweep()
	}
	if len(a.pending()) == 0 {
		return nil
	}
	a.testBefore()
	if err := a.backup.mark(unfinishedMark); err != nil {
		return err
	}
	var undos []undo
	for _, it := range a.pending() {
		if err := a.swap(it, &undos); err != nil {
			it.fail("%v", err)
		}
	}
	a.edit(&undos)
	broken := a.testAfter()
	if broken == nil {
		return nil
	}
	var errs []error
	for _, undo := range slices.Backward(undos) {
		errs = append(errs, undo())
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%w\nand some files could not be put back, so copy them from %s: %w", broken, a.backup.path, err)
	}
	for _, it := range a.pending() {
		it.replaced = false
		it.fail("it was put back, since with references %v", broken)
	}
	return nil
}

func (a *adoption) swap(it *item, undos *[]undo) error {
	now, err := regular.ReadFile(it.real, maxFile)
	same := bytes.Equal(now, it.text)
	if clear(now); err != nil || !same {
		return errors.New("it changed while it was being adopted: run this again")
	}
	// Each reference is remembered first, so that no kill leaves one that a renewal would miss.
	write := func(path string, do func() (undo, error)) error {
		if err := a.keys.Remember(a.ctx, it.Key, path); err != nil {
			return err
		}
		back, err := do()
		if err == nil {
			it.replaced, *undos = true, append(*undos, back)
		}
		return err
	}
	if it.ACME == "" {
		return write(it.real, func() (undo, error) { return rewrite(it.real, it.text, it.reference(nil)) })
	}
	done := map[string]bool{}
	for _, m := range it.moves {
		put := create
		if m.link {
			put = replaceLink
		}
		if !done[resolveFolder(m.path)] && err == nil {
			done[resolveFolder(m.path)] = true
			err = write(m.path, func() (undo, error) { return put(m.path, it.Key, it.reference(&m)) })
		}
	}
	return err
}

func resolveFolder(path string) string {
	return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
}

func rewrite(path string, old, text []byte) (undo, error) {
	return func() error { return whole.Write(path, old, whole.Mine(0o600)) }, whole.Write(path, text, whole.Mine(0o600))
}

// create writes a new reference, which any proxy may read since it holds no secret.
func create(path, name string, text []byte) (undo, error) {
	if old, err := regular.ReadFile(path, maxFile); exists(path) {
		defer clear(old)
		if reference, other := keyfile.ParseReference(old); err != nil || other != nil || reference.Name != name {
			return nil, fmt.Errorf("its reference would go in %s, which holds something else: name another folder with --references", path)
		}
		return rewrite(path, bytes.Clone(old), text)
	}
	folder := filepath.Dir(path)
	made := !exists(folder)
	if err := makeFolder(folder, 0o755); err != nil {
		return nil, err
	}
	return func() error {
		if err := os.Remove(path); err != nil || !made {
			return err
		}
		return os.Remove(folder)
	}, whole.Write(path, text, whole.Mine(0o644))
}

// replaceLink puts a reference where a link is, and leaves what the link leads to.
func replaceLink(path, _ string, text []byte) (undo, error) {
	target, err := os.Readlink(path)
	if err != nil {
		return nil, err
	}
	draft := filepath.Join(filepath.Dir(path), fmt.Sprintf("%s%d.key", draftPrefix, os.Getpid()))
	settle := func(err error) error {
		if err == nil {
			err = os.Rename(draft, path)
		}
		_ = os.Remove(draft) // it is there only if that failed
		return err
	}
	return func() error { return settle(os.Symlink(target, draft)) }, settle(whole.Write(draft, text, whole.Mine(0o644)))
}

// edit points the configurations at the references that were written elsewhere.
func (a *adoption) edit(undos *[]undo) {
	edits, items := map[string][]proxyconf.Edit{}, map[string][]*item{}
	for _, it := range a.pending() {
		for _, m := range it.moves {
			if m.edit != nil {
				file := resolve(m.edit.Place.File)
				edits[file], items[file] = append(edits[file], *m.edit), append(items[file], it)
			}
		}
	}
	for _, file := range slices.Sorted(maps.Keys(edits)) {
		back, err := a.editFile(file, edits[file])
		if err == nil {
			*undos = append(*undos, back)
			continue
		}
		for _, it := range items[file] {
			it.fail("%v", err)
		}
	}
}

func (a *adoption) editFile(file string, edits []proxyconf.Edit) (undo, error) {
	old, err := regular.ReadFile(file, 16*maxFile)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(a.proxies, func(p *proxy) bool { return p.config.Unchanged(edits[0].Place.File, old) }) {
		return nil, fmt.Errorf("%s changed while its keys were being adopted: run this again", file)
	}
	text, err := proxyconf.Apply(old, edits)
	if err == nil {
		_, err = a.backup.keep(file, old)
	}
	if err != nil {
		return nil, err
	}
	return rewrite(file, old, text)
}

// sweep removes the drafts that a killed run left.
func (a *adoption) sweep() {
	folders := map[string]bool{}
	for _, it := range a.items {
		folders[filepath.Dir(it.real)] = true
		for _, m := range it.moves {
			if folders[filepath.Dir(m.path)] = true; m.edit != nil {
				folders[filepath.Dir(resolve(m.edit.Place.File))] = true
			}
		}
	}
	for folder := range folders {
		entries, _ := os.ReadDir(folder) // a draft that stays holds no secret
		for _, entry := range entries {
			if path := filepath.Join(folder, entry.Name()); isDraft(path) && filepath.IsAbs(path) {
				_ = os.Remove(path) // likewise
			}
		}
	}
}

// inode returns what a file's hard links share, and how many there are.
func inode(path string) (id [2]uint64, links int) {
	var stat syscall.Stat_t
	if syscall.Stat(path, &stat) != nil {
		return id, 0
	}
	return [2]uint64{stat.Dev, stat.Ino}, int(stat.Nlink)
}

// noteHardLinks tells of the names that still lead to a key, since a replacement changes only one.
func (a *adoption) noteHardLinks(done []*item) {
	replaced := map[[2]uint64]int{}
	for _, it := range done {
		replaced[it.inode]++
	}
	for _, it := range done {
		if it.ACME == "" && it.links > replaced[it.inode] {
			a.note("%s has other hard links, which keep the private key. Find them with `find MOUNT-POINT -xdev -inum %d`, and adopt or remove them.", it.Path, it.inode[1])
		}
	}
}
