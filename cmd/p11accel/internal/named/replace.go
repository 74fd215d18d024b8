package named

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/whole"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/control"
)

// An Outcome is what a change did to a key and its references. It holds even if there is an error too.
type Outcome struct {
	control.Replaced
	Written  []string `json:"written,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Replace gives a name a new version, and rewrites its references. It changes nothing unless it expects
// to finish. If it is cut short, running it again finishes it. The caller wipes the key.
func (k Keys) Replace(ctx context.Context, r control.Replacement) (out Outcome, err error) {
	was, err := control.ShowKey.Call(ctx, k.Link, r.Name)
	if err == nil {
		err = k.checkPeer(r.Key)
	}
	if err != nil {
		return out, err
	}
	r.Source = lasting(r.Source)
	if was.Paths.Source.Key != "" && r.Source.Key != was.Paths.Source.Key {
		defer func() {
			if out.Name != "" {
				out.Warnings = append(out.Warnings, fmt.Sprintf("`key renew` no longer reads key %q from %s: to keep that, run `p11accel key set %[1]s --source %[3]s`", r.Name, was.Paths.Source.Key, plain.Shell(was.Paths.Source.Key)))
			}
		}()
	}
	certificates := keyfile.Certificates(r.Certificates)
	if certificates == nil && r.Source.Key != "" {
		if certificates = findChain(r.Source, r.Key); was.Certificate != nil {
			r.Certificates = certificates
		}
	}
	err = out.change(was, r.Key, certificates, func() (err error) {
		out.Replaced, err = control.ReplaceKey.Call(ctx, k.Link, r)
		return err
	})
	if out.Name != "" && !out.Same && was.Certificate != nil && r.Certificates == nil {
		out.Warnings = append(out.Warnings, fmt.Sprintf("key %q now has no certificate: attach one with `p11accel key set %[1]s --certificate FILE`", r.Name))
	}
	return out, err
}

// Set changes a key's rules or certificates. New certificates also go into the references that have some.
func (k Keys) Set(ctx context.Context, c control.KeyChange) (out Outcome, err error) {
	set := func() (err error) {
		out.Same = true
		out.Key, err = control.SetKey.Call(ctx, k.Link, c)
		return err
	}
	if len(c.Certificates) == 0 {
		err = set()
		return out, err
	}
	was, err := control.ShowKey.Call(ctx, k.Link, c.Name)
	if err != nil {
		return out, err
	}
	info, err := k.Info(ctx, c.Name)
	if err == nil {
		err = out.change(was, info.Key, c.Certificates, set)
	}
	return out, err
}

// change runs commit, after which the name has this key, between preparing its references and writing them.
func (out *Outcome) change(was control.KeyDetail, key op.Key, certificates keyfile.Certificates, commit func() error) error {
	if was.Paths.Problem != "" {
		return fmt.Errorf("key %q is left as it is, since its references are not known: %s", was.Name, was.Paths.Problem)
	}
	if _, err := certificates.For(key); err != nil {
		return err
	}
	next := op.KeyInfo{Name: was.Name, Key: key.PublicOnly()}
	next.SPKI, _ = keyfile.SPKI(next.Key) // without one, no reference can be written
	var stale []string
	for _, path := range was.Paths.References {
		text, err := rewritten(path, next, certificates)
		if foreign, ok := errors.AsType[foreignError](err); ok {
			out.Warnings = append(out.Warnings, foreign.warning(path, was.Name))
			continue
		}
		if err == nil && text != nil {
			stale, err = append(stale, path), whole.Check(path)
		}
		if err != nil {
			return fmt.Errorf("key %q is left as it is, since %s could not follow it: %w", was.Name, path, err)
		}
	}
	if err := commit(); err != nil {
		return err
	}
	var failures []error
	for _, path := range stale {
		text, err := rewritten(path, next, certificates) // a token may have taken its time
		if err == nil && text != nil {
			err = write(path, text)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s is out of date, and a proxy will not start with it; mend the cause and run this again: %w", path, err))
		} else {
			out.Written = append(out.Written, path)
		}
	}
	return errors.Join(failures...)
}

// A foreignError tells of a file that someone has removed, or put to another use.
type foreignError struct{ error }

func (e foreignError) warning(path, name string) string {
	fix := fmt.Sprintf("if it is no longer a reference to key %q, run `p11accel key ref %[1]s --forget %s`", name, plain.Shell(path))
	if errors.Is(e.error, keyfile.ErrPrivateKey) {
		fix = fmt.Sprintf("to take that out, run `p11accel key adopt %s --backup FOLDER`; %s", plain.Shell(path), fix)
	}
	return fmt.Sprintf("%s is left as it is: %v; %s", path, e.error, fix)
}

// rewritten returns what a remembered reference must become, or nil if it is that already.
func rewritten(path string, key op.KeyInfo, certificates keyfile.Certificates) ([]byte, error) {
	old, err := readReference(path)
	errno, isSystem := errors.AsType[syscall.Errno](err)
	switch {
	case isSystem && !errors.Is(errno, fs.ErrNotExist) && errno != syscall.ENOTDIR:
		return nil, err
	case err != nil:
		return nil, foreignError{err}
	case old.Name != key.Name:
		return nil, foreignError{fmt.Errorf("it now names key %q", old.Name)}
	case key.SPKI == nil:
		return nil, fmt.Errorf("a reference cannot stand in for a %s key", key.Key)
	case old.Certificates == nil:
		certificates = nil
	}
	text, err := old.with(key, certificates)
	if bytes.Equal(text, old.content) {
		return nil, err
	}
	return text, err
}
