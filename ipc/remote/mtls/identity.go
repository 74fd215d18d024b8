// Package mtls is the mutual TLS between daemons: a host's identity, which
// follows its files, and handshakes whose errors name the fault. Start at [Watch].
package mtls

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc/control"
)

const (
	maxFile = 1 << 20
	// rereadAfter keeps a burst of handshakes from reading the files for each.
	rereadAfter = 100 * time.Millisecond
)

// An Error is a fault, with its cause and its fix.
type Error struct {
	Fault   control.Fault
	Message string
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an [*Error] whose message is safe to print.
func Errorf(fault control.Fault, format string, args ...any) error {
	return &Error{fault, plain.Text(fmt.Errorf(format, args...).Error())}
}

// FaultOf returns the fault in err's chain, or none.
func FaultOf(err error) control.Fault {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Fault
	}
	return ""
}

// Files name a host's certificate and key, and the CAs that it trusts. All are PEM.
type Files struct{ Certificate, Key, CA string }

// Credentials are what the files held at one moment.
type Credentials struct {
	files  Files
	own    tls.Certificate
	roots  *x509.CertPool
	digest [sha256.Size]byte
}

// Load reads the files once.
func Load(files Files) (*Credentials, error) { return load(files, nil) }

// load returns known if the files still hold it.
func load(files Files, known *Credentials) (*Credentials, error) {
	var contents [3][]byte
	defer func() { clear(contents[1]) }()
	sum := sha256.New()
	for i, path := range []string{files.Certificate, files.Key, files.CA} {
		var err error
		if contents[i], err = regular.ReadFile(path, maxFile); err != nil {
			return nil, Errorf(control.FaultFiles, "%w", err)
		}
		sum.Write(contents[i])
	}
	c := &Credentials{files: files, roots: x509.NewCertPool(), digest: [sha256.Size]byte(sum.Sum(nil))}
	if known != nil && known.digest == c.digest {
		return known, nil
	}
	var err error
	if c.own, err = tls.X509KeyPair(contents[0], contents[1]); err != nil {
		if bytes.Contains(contents[1], []byte("ENCRYPTED")) {
			err = errors.New("the key has a passphrase: store it without one")
		}
		return nil, Errorf(control.FaultFiles, "%s and %s are not a certificate and its key: %s", files.Certificate, files.Key, strings.TrimPrefix(err.Error(), "tls: "))
	}
	if !c.roots.AppendCertsFromPEM(contents[2]) {
		return nil, Errorf(control.FaultFiles, "%s holds no PEM certificate: name the CA's certificate", files.CA)
	}
	return c, nil
}

// Leaf returns the host's own certificate.
func (c *Credentials) Leaf() *x509.Certificate { return c.own.Leaf }

// Valid says why the host's own certificate is of no use at this time.
func (c *Credentials) Valid(now time.Time) error {
	return validAt(c.own.Leaf, now, c.files.Certificate)
}

func validAt(cert *x509.Certificate, now time.Time, what string) error {
	stamp := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	switch {
	case now.After(cert.NotAfter):
		return Errorf(control.FaultExpiry, "%s expired at %s, and this host's clock says %s: renew it", what, stamp(cert.NotAfter), stamp(now))
	case now.Before(cert.NotBefore):
		return Errorf(control.FaultClock, "%s is not valid until %s, and this host's clock says %s: check the clocks of this host and of the CA", what, stamp(cert.NotBefore), stamp(now))
	}
	return nil
}

// Names returns a certificate's DNS and URI names, in order.
func Names(cert *x509.Certificate) []string {
	var names []string
	for _, name := range cert.DNSNames {
		// Or it could pass for a URI name, which a CA's constraints on DNS names would not catch.
		if !strings.ContainsAny(name, ":/") {
			names = append(names, strings.ToLower(name))
		}
	}
	for _, uri := range cert.URIs {
		if uri.Scheme != "" { // and the reverse
			names = append(names, uri.String())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// An Identity follows its files as they are replaced. It is safe for concurrent use.
type Identity struct {
	Files Files

	mu      sync.Mutex
	read    time.Time
	current *Credentials
	problem error
}

// Watch returns the identity in these files, whether or not they can be read yet.
func Watch(files Files) *Identity { return &Identity{Files: files} }

// Current returns the newest credentials that were sound, or nil if none ever
// were, and what is wrong with the files now. A certificate and its key are
// seldom replaced in one step, so a problem may last only a moment.
func (i *Identity) Current() (*Credentials, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if now := time.Now(); now.Sub(i.read) >= rereadAfter {
		next, err := load(i.Files, i.current)
		if err == nil {
			if err = next.Valid(now); err == nil || i.current == nil || i.current.Valid(now) != nil {
				i.current = next
			}
		}
		i.read, i.problem = now, err
	}
	return i.current, i.problem
}
