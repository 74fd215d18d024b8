package named

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// Renew reads again each key that was imported from a folder, or from one file. A key
// that fails does not stop the others, and one that has not changed costs no version.
func (k Keys) Renew(ctx context.Context, place string) (outcomes []Outcome, err error) {
	if place, err = absolute(place); err != nil {
		return nil, err
	}
	all, err := control.KeyPaths.Call(ctx, k.Link, control.None{})
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if problem := all[name].Problem; problem != "" {
			failures = append(failures, fmt.Errorf("it is not known where key %q came from: %s", name, problem))
		}
		source, ok := sourceIn(place, all[name].Source)
		if !ok {
			continue
		}
		out, err := k.renew(ctx, name, source)
		if out.Name != "" || out.Warnings != nil {
			outcomes = append(outcomes, out)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("renewing key %q: %w", name, err))
		}
		if errors.Is(err, link.ErrBroken) {
			break
		}
	}
	return outcomes, errors.Join(failures...)
}

func (k Keys) renew(ctx context.Context, name string, source control.Source) (out Outcome, err error) {
	data, err := regular.ReadFile(source.Key, maxFile)
	defer clear(data)
	if errors.Is(err, fs.ErrNotExist) {
		out.Warnings = []string{fmt.Sprintf("key %q is not renewed, since %s is gone: name its new file with `p11accel key set %[1]s --source FILE`, or none with --unset source", name, source.Key)}
		return out, nil
	} else if err != nil {
		return out, err
	}
	if _, err := keyfile.ParseReference(data); err == nil {
		return out, nil // the key was adopted, and its file no longer has it
	}
	was, err := control.ShowKey.Call(ctx, k.Link, name)
	if err != nil {
		return out, err
	}
	info, _ := k.Info(ctx, name) // a key that its token has lost is renewed like any other
	options := keyfile.Options{PassphraseFile: source.Passphrase}
	if info.Key.Type.Secret() {
		options.Type = info.Key.Type
	}
	file, err := keyfile.ParseFile(data, options)
	defer file.Key.Wipe()
	if err != nil {
		return out, fmt.Errorf("%s: %w", source.Key, err)
	}
	r := control.Replacement{KeyChange: control.KeyChange{Name: name}, Key: file.Key, Source: source}
	same, chain := !info.Key.Type.Secret() && info.Key.SamePublic(file.Key), findChain(source, file.Key)
	if was.Certificate != nil {
		if r.Certificates = chain; chain == nil && !same {
			return out, fmt.Errorf("no certificate in %s is for the new key in %s, so nothing has changed: run this again once the certificate is there",
				filepath.Dir(source.Key), filepath.Base(source.Key))
		}
	}
	err = out.change(was, file.Key, chain, func() (err error) {
		if same && (r.Certificates == nil || slices.EqualFunc(chain, info.Chain, slices.Equal)) {
			out.Replaced = control.Replaced{Key: was.Key, Same: true}
		} else if err = k.checkPeer(r.Key); err == nil {
			out.Replaced, err = control.ReplaceKey.Call(ctx, k.Link, r)
		}
		return err
	})
	return out, err
}

// maxLinks is the kernel's limit on the symbolic links in one path.
const maxLinks = 40

// archived is a key in certbot's archive, which gains a file at each renewal and changes none.
var archived = regexp.MustCompile(`^privkey\d+\.pem$`)

// sourceIn reports whether a key's source, or a link on the way to it, is the place or directly in it.
func sourceIn(place string, s control.Source) (control.Source, bool) {
	path := s.Key
	for range maxLinks {
		if path == "" {
			break
		}
		folder, file := filepath.Split(path)
		live := filepath.Join(place, "privkey.pem")
		if target, err := filepath.EvalSymlinks(live); err == nil && archived.MatchString(file) && sameFolder(filepath.Dir(target), folder) {
			if !regular.Same(s.Key, live) || path == s.Key {
				s.Key, s.Certificate = live, ""
			}
			return s, true
		}
		if sameFolder(place, folder) || filepath.Base(place) == file && sameFolder(filepath.Dir(place), folder) {
			return s, true
		}
		target, _ := os.Readlink(path)
		if path = target; target != "" && !filepath.IsAbs(target) {
			path = folder + target // not cleaned, since folder may itself be a link
		}
	}
	return s, false
}

func sameFolder(a, b string) bool {
	return filepath.Clean(a) == filepath.Clean(b) || regular.Same(a, b)
}
