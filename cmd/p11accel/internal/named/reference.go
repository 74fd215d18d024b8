package named

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/whole"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc/control"
)

// maxFile is the size of the largest file that package keyfile reads.
const maxFile = 4 << 20

// referenceMode lets any proxy read a new reference, which holds no secret.
const referenceMode = 0o644

// Remember has `key renew` and `key import --replace` keep a reference file up to date.
func (k Keys) Remember(ctx context.Context, name, path string) error {
	_, err := k.remember(ctx, name, path)
	return err
}

func (k Keys) remember(ctx context.Context, name, path string) (already bool, err error) {
	if path, err = absolute(path); err != nil {
		return false, err
	}
	before, err := control.NotePaths.Call(ctx, k.Link, control.PathChange{Name: name, Remember: path})
	return slices.Contains(before.References, path), err
}

// Forget undoes [Keys.Remember], and reports whether there was anything to undo.
func (k Keys) Forget(ctx context.Context, name, path string) (known bool, err error) {
	if path, err = absolute(path); err != nil {
		return false, err
	}
	before, err := control.NotePaths.Call(ctx, k.Link, control.PathChange{Name: name, Forget: path})
	return slices.Contains(before.References, path), err
}

// WriteReference writes and remembers a reference file, with the key's chain
// from among the certificates if there are any. It replaces only a reference, even a damaged one, or an empty file.
func (k Keys) WriteReference(ctx context.Context, key op.KeyInfo, path string, certificates keyfile.Certificates) error {
	old, err := readWith(path, keyfile.SalvageReference)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errEmpty) {
		return fmt.Errorf("%s is left as it is: %w; choose another file, or move this one away first", path, err)
	}
	text, err := old.with(key, certificates)
	if err != nil {
		return fmt.Errorf("%s is left as it is: %w", path, err)
	}
	// In this order, no kill leaves a reference that a renewal would miss.
	already, unremembered := k.remember(ctx, key.Name, path)
	if unremembered != nil && !errors.Is(unremembered, op.ErrDenied) {
		return unremembered
	}
	if !bytes.Equal(old.content, text) {
		err = write(path, text)
	}
	if err != nil {
		if !already {
			_, _ = k.Forget(ctx, key.Name, path) // a renewal passes over what is not a reference
		}
		return err
	}
	if unremembered != nil {
		return fmt.Errorf("%s %w: %w", path, ErrUnremembered, unremembered)
	}
	return nil
}

// ErrUnremembered is in the error of [Keys.WriteReference] for a user who may use a key, but not manage it.
var ErrUnremembered = errors.New("is written, but a renewal will not rewrite it")

var errEmpty = errors.New("it is empty")

// A reference is a reference file as it was read. The zero value is one yet to be made.
type reference struct {
	keyfile.Reference
	content []byte
}

func readReference(path string) (reference, error) { return readWith(path, keyfile.ParseReference) }

func readWith(path string, parse func([]byte) (keyfile.Reference, error)) (reference, error) {
	data, err := regular.ReadFile(path, maxFile)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return reference{}, pathErr.Err
	} else if err != nil {
		return reference{}, err
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return reference{}, errEmpty
	}
	parsed, err := parse(data)
	if err != nil {
		clear(data)
		return reference{}, err
	}
	return reference{parsed, data}, nil
}

var errNeedsCertificate = errors.New("it also holds certificates, and none is at hand for the new key: name that key's with --certificate")

// with returns the file for a key. It has certificates if any are given or if it had some, and they are then that key's.
func (r reference) with(key op.KeyInfo, certificates keyfile.Certificates) ([]byte, error) {
	var chain keyfile.Certificates
	switch {
	case certificates != nil:
		if chain = certificates.Chains(key.Key).At(time.Now()); chain == nil {
			return nil, keyfile.ErrOtherKey
		}
	case r.Certificates != nil && r.Certificates.Chains(key.Key) == nil:
		if chain = key.Chain; len(chain) == 0 {
			return nil, errNeedsCertificate
		}
	}
	if len(chain) == 1 { // it came alone, and the file may have its issuers
		issuers := slices.DeleteFunc(slices.Clone(r.Certificates), func(der []byte) bool { return keyfile.Certifies(der, key.Key) })
		chain = slices.Concat(chain, issuers).Chains(key.Key).At(time.Now())
	}
	return r.Rewrite(key.Name, key.SPKI, chain), nil
}

func write(path string, text []byte) error { return whole.Write(path, text, whole.Mine(referenceMode)) }
