package adopt

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyrun"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/internal/regular"
)

// maxFile is the size of the largest file that package keyfile reads.
const maxFile = 4 << 20

// A use is a line of a proxy's configuration that leads to an item.
type use struct {
	proxy *proxy
	key   proxyconf.Key
	asked bool // that configuration is on the command line
}

func (a *adoption) survey() error {
	for _, service := range proxyrun.All(a.ctx) {
		_, _ = a.addProxy(service) // one that cannot be read uses no key
	}
	var folders []string
	asked := map[proxyconf.Place]bool{}
	for _, path := range a.Paths {
		path, err := filepath.Abs(path)
		if err != nil {
			return err
		}
		info, err := os.Stat(path)
		if err == nil && info.IsDir() {
			folders = append(folders, path)
			continue
		}
		text, _ := regular.ReadFile(path, 16*maxFile) // `read` reports a file that cannot be read
		program := proxyconf.Detect(text)
		if clear(text); program == "" {
			a.give(path)
		} else if err := a.surveyConfig(program, path, asked); err != nil {
			return err
		}
	}
	for _, folder := range folders {
		if err := a.surveyFolder(folder, asked); err != nil {
			return err
		}
	}
	for _, p := range a.proxies {
		for _, k := range p.config.Keys {
			if it := a.byReal[resolve(k.Path)]; k.Path != "" && it != nil {
				it.uses = append(it.uses, use{p, k, asked[k.Word.Place]})
			}
		}
	}
	if len(a.items) == 0 && len(a.report.Problems) == 0 {
		return fmt.Errorf("no PEM private key is in %s, or named there", strings.Join(a.Paths, " or "))
	}
	slices.SortStableFunc(a.items, func(x, y *item) int { return strings.Compare(x.Path, y.Path) })
	return nil
}

// resolve returns a path without links, or as it is if it leads nowhere.
func resolve(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

func (a *adoption) item(path string) *item {
	target := resolve(path)
	if a.byReal[target] == nil {
		a.byReal[target] = &item{File: File{Path: path}, real: target}
		a.items = append(a.items, a.byReal[target])
	}
	return a.byReal[target]
}

func (a *adoption) give(path string) {
	it := a.item(path)
	it.given = append(it.given, path)
}

// surveyConfig takes the keys of a whole configuration, or of one file that a known proxy includes.
func (a *adoption) surveyConfig(program proxyconf.Program, path string, asked map[proxyconf.Place]bool) (err error) {
	isIt := func(file string) bool { return resolve(file) == resolve(path) }
	var p *proxy
	if i := slices.IndexFunc(a.proxies, func(p *proxy) bool { return slices.ContainsFunc(p.config.Files, isIt) }); i >= 0 {
		p = a.proxies[i]
	} else if p, err = a.addProxy(proxyrun.Find(a.ctx, program, path)); err != nil {
		return err
	}
	a.take(p, asked, func(file string) bool { return isIt(p.config.Files[0]) || isIt(file) })
	return nil
}

// take adds the keys that are named in the chosen files of a configuration.
func (a *adoption) take(p *proxy, asked map[proxyconf.Place]bool, chosen func(file string) bool) {
	for _, problem := range p.config.Problems {
		if chosen(problem.Place.File) {
			a.problem("%v, so any key that it names is not adopted", problem)
		}
	}
	for _, k := range p.config.Keys {
		_, err := os.Lstat(k.Path)
		if !chosen(k.Word.Place.File) || k.Path != "" && k.Conditional && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if asked[k.Word.Place] = true; k.Path != "" {
			a.item(k.Path)
			continue
		}
		it := a.item(fmt.Sprintf("%s (%s)", k, k.Word.Place))
		switch name, ours := k.Named(); {
		case ours:
			it.Status, it.Key = Already, name
		case k.Form == proxyconf.Variable:
			it.fail("a variable chooses this key: adopt the folder that holds the files, with --allow-user for the proxy's workers")
		case k.Form == proxyconf.Inline:
			it.fail("the key is not in a file: put it in one, name that in its place, and adopt it")
		default:
			it.Status, it.Problem = Skipped, "the key is on a token or in another ENGINE: to serve it from the daemon, add it under `keys` with its `uri`, and give the proxy `p11accel key ref NAME -o FILE`"
		}
	}
}

// surveyFolder takes each file under a folder that has a PEM key or a reference, and each of HAProxy's files that is there.
func (a *adoption) surveyFolder(folder string, asked map[proxyconf.Place]bool) error {
	backup, _ := filepath.Abs(a.Backup) // the folder's own path was made absolute
	if a.Backup != "" && inside(resolve(backup), resolve(folder)) {
		return fmt.Errorf("%s is within the backup folder: name a new folder with --backup", folder)
	}
	for _, p := range a.proxies {
		if slices.ContainsFunc(p.service.Configs, func(path string) bool { return resolve(path) == resolve(folder) }) {
			a.take(p, asked, func(file string) bool { return inside(resolve(folder), resolve(file)) })
		}
	}
	used := map[string]bool{}
	for _, p := range a.proxies {
		for _, k := range p.config.Keys {
			used[resolve(k.Path)] = true
		}
	}
	// The slash makes the walk follow a link to the folder itself.
	return filepath.WalkDir(folder+"/", func(path string, entry fs.DirEntry, err error) error {
		switch path = filepath.Clean(path); {
		case err != nil:
			a.problem("%v", err)
			return nil
		case entry.IsDir() && (isBackup(path) || entry.Name() == ".git"):
			return fs.SkipDir
		case entry.IsDir() || isDraft(path):
			return nil
		}
		text, err := regular.ReadFile(path, maxFile)
		defer clear(text)
		hasKey := privateMarker.Match(text) && !bytes.Contains(text, []byte("BEGIN OPENSSH")) && proxyconf.Detect(text) == "" ||
			bytes.Contains(text, []byte("-----BEGIN "+keyfile.ReferenceLabel))
		if !hasKey && !errors.Is(err, fs.ErrPermission) {
			return nil
		}
		// An ACME client also keeps its account's key, and old ones.
		if own, client := acmeOwner(path); client == "" || used[resolve(path)] || isCurrent(own) {
			a.give(path)
		}
		return nil
	})
}

// inside reports whether path is folder or lies under it.
func inside(folder, path string) bool {
	rest, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(rest)
}
