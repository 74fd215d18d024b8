// Package named does the part of a key command that lies in files, which the
// daemon's sandbox keeps it from: reading a key's source, and writing its references. Start at [Keys].
package named

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// Keys are the named keys of the daemon at the far end of a link.
type Keys struct{ Link *link.Link }

// Info describes a name's current key, without becoming one of its holders.
func (k Keys) Info(ctx context.Context, name string) (op.KeyInfo, error) {
	var key ipc.OpenedKey
	if err := k.Link.Call(ctx, &ipc.OpenKey{Name: name}, &key); err != nil {
		return op.KeyInfo{}, err
	}
	return key.Info, k.Link.Call(ctx, &ipc.Release{Handle: ipc.Handle{Value: key.Handle}}, &ipc.Empty{})
}

// Add imports a key with its certificates, or generates one. The caller wipes the key.
func (k Keys) Add(ctx context.Context, key control.NewKey, certificates keyfile.Certificates) (control.Key, error) {
	if err := k.checkPeer(key.Key); err != nil {
		return control.Key{}, err
	}
	if len(certificates) > 0 {
		key.Certificate, key.Chain = certificates[0], certificates[1:]
	}
	key.Source = lasting(key.Source)
	if key.Clients != nil || key.Rate != "" {
		return control.AddLimitedKey.Call(ctx, k.Link, key)
	}
	return control.AddKey.Call(ctx, k.Link, key)
}

func (k Keys) checkPeer(key op.Key) error {
	if len(key.Private) == 0 {
		return nil
	}
	return k.Link.CheckPeer(nil)
}

// SetSource tells `key renew` where the next version of a key will be.
func (k Keys) SetSource(ctx context.Context, name string, source control.Source) error {
	_, err := control.NotePaths.Call(ctx, k.Link, control.PathChange{Name: name, Source: new(lasting(source))})
	return err
}

// lasting returns the paths that another process could read again.
func lasting(s control.Source) control.Source {
	keep := func(path string) string {
		info, err := os.Stat(path)
		if path, _ = absolute(path); err != nil || !info.Mode().IsRegular() {
			return ""
		}
		return path
	}
	if keep(s.Key) == "" {
		return control.Source{}
	}
	return control.Source{Key: keep(s.Key), Certificate: keep(s.Certificate), Passphrase: keep(s.Passphrase)}
}

// CheckPath says why the daemon could not remember a path.
func CheckPath(path string) error {
	_, err := absolute(path)
	return err
}

// absolute returns a path as the daemon remembers it. Its links stay, since an ACME client repoints them.
func absolute(path string) (string, error) {
	// Cleaning takes .. by its spelling, which is wrong after a link.
	if at := strings.LastIndex("/"+path, "/../"); at >= 0 {
		above, err := filepath.EvalSymlinks(path[:at+2])
		if here, missing := syscall.Getwd(); err == nil && missing == nil && !filepath.IsAbs(above) {
			above = filepath.Join(here, above)
		}
		if err != nil {
			return "", err
		}
		path = filepath.Join(above, path[at+2:])
	}
	path, err := filepath.Abs(path)
	if err == nil && !utf8.ValidString(path) {
		return "", fmt.Errorf("the path %q cannot be remembered, since it is not UTF-8: rename it", path)
	}
	for _, descriptors := range []string{"/dev/std", "/dev/fd/", "/proc/"} {
		if strings.HasPrefix(path, descriptors) {
			return "", fmt.Errorf("%s means another file to each process: name the file itself", path)
		}
	}
	return path, err
}
