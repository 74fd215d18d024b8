package backup

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// Contents is `key backup --json`.
type Contents struct {
	Keys       []string `json:"keys"`        // whole
	RecordOnly []string `json:"record_only"` // the key itself stays on its token or host
	Files      []string `json:"files"`
	References []string `json:"references"`
	LeftOut    []string `json:"left_out"` // each with the reason
}

// Make reads what the daemon says that it is made of.
func Make(ctx context.Context, l *link.Link) (b *Backup, c Contents, err error) {
	b, c = new(Backup), Contents{[]string{}, []string{}, []string{}, []string{}, []string{}}
	if err := l.CheckPeer(nil); err != nil { // it chooses which files are read
		return b, c, err
	}
	all, err := control.ListState.Call(ctx, l, control.None{})
	if err == nil {
		b.Paths, err = control.KeyPaths.Call(ctx, l, control.None{})
	}
	if err == nil {
		err = b.addState(all, &c)
	}
	if err != nil {
		return b, c, err
	}
	for _, path := range all.Files {
		if path, err = filepath.Abs(path); err == nil {
			err = b.add(filesFolder+path, path)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
			c.LeftOut = append(c.LeftOut, path+" is missing")
		case err != nil:
			return b, c, fmt.Errorf("%w; run this as root", err)
		default:
			c.Files = append(c.Files, path)
		}
	}
	b.PINs = all.PINs
	for _, path := range all.PINs {
		c.LeftOut = append(c.LeftOut, path+" is a token's PIN: keep that apart from the backup")
	}
	b.addReferences(&c)
	return b, c, nil
}

func (b *Backup) addState(all control.Inventory, c *Contents) error {
	err := b.add(secretName, all.Secret)
	for _, r := range all.Records {
		if err == nil {
			err = b.add(recordsFolder+r.Name+".json", r.Path)
		}
		if r.OnToken {
			c.RecordOnly = append(c.RecordOnly, r.Name)
		} else {
			c.Keys = append(c.Keys, r.Name)
		}
	}
	c.RecordOnly = append(c.RecordOnly, all.Elsewhere...)
	if err != nil {
		return fmt.Errorf("%w; the daemon hands out no key, so run this as root, where its state folder can be read", err)
	}
	return nil
}

func (b *Backup) addReferences(c *Contents) {
	for _, name := range slices.Sorted(maps.Keys(b.Paths)) {
		if problem := b.Paths[name].Problem; problem != "" {
			c.LeftOut = append(c.LeftOut, problem)
		}
		for _, path := range b.Paths[name].References {
			e, err := readEntry(referencesFolder+path, path)
			if err == nil {
				_, err = keyfile.ParseReference(e.content)
			}
			if err != nil {
				clear(e.content)
				c.LeftOut = append(c.LeftOut, fmt.Sprintf("%s is no longer a reference that can be read: %s", path, strings.TrimPrefix(err.Error(), "open "+path+": ")))
				continue
			}
			b.entries, c.References = append(b.entries, e), append(c.References, path)
		}
	}
}

func (b *Backup) add(name, path string) error {
	e, err := readEntry(name, path)
	if err == nil {
		b.entries = append(b.entries, e)
	}
	return err
}

func readEntry(name, path string) (e entry, err error) {
	info, err := os.Stat(path)
	if err == nil {
		e.Header, err = tar.FileInfoHeader(info, "")
	}
	if err == nil {
		e.Name = name
		e.content, err = regular.ReadFile(path, maxEntry)
	}
	return e, err
}
