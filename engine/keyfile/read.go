// Package keyfile reads private keys and certificates as people save them,
// and writes key files and reference files. Start at [Read].
//
// Its errors never quote a file's contents.
package keyfile

import (
	"bytes"
	"cmp"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
)

// maxFile leaves room for a key bundled with every public root certificate.
const maxFile = 4 << 20

// Options say what a key file cannot say for itself.
type Options struct {
	// PassphraseFile holds the passphrase of an encrypted key, on its first line.
	PassphraseFile string
	// Type is the type of a bare secret key. It is zero for any other file.
	Type op.KeyType
}

// A File is a key with the certificates that came in the same file.
type File struct {
	Key op.Key
	// Certificates are the key's own, as [Certificates.For] orders them.
	Certificates Certificates
	// Flaw says why there are none though the file has some: they are damaged, or
	// for another key. The key is sound, and the caller decides whether to go on.
	Flaw error
}

// Load is [Read] with the key's certificates. It reads the file once, so that may be a pipe.
func Load(path string, o Options) (File, error) {
	data, err := readFile(path)
	if err != nil {
		return File{}, err
	}
	defer clear(data)
	f, err := ParseFile(data, o)
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	if f.Flaw != nil {
		f.Flaw = fmt.Errorf("%s: %w", path, f.Flaw)
	}
	return f, nil
}

// ParseFile is [Load] for a file's contents.
func ParseFile(data []byte, o Options) (f File, err error) {
	if f.Key, err = Parse(data, o); err != nil || f.Key.Type.Secret() {
		return f, err
	}
	if all, err := ParseCertificates(data, o); err == nil {
		f.Certificates, f.Flaw = all.For(f.Key)
	} else if err != errNoCertificate {
		f.Flaw = err
	}
	return f, nil
}

// Read returns the one private or secret key in a file.
func Read(path string, o Options) (op.Key, error) {
	data, err := readFile(path)
	if err != nil {
		return op.Key{}, err
	}
	defer clear(data)
	key, err := Parse(data, o)
	if err != nil {
		return op.Key{}, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// Parse returns the one private or secret key in a file's contents. The key
// shares no memory with data.
func Parse(data []byte, o Options) (op.Key, error) {
	if len(data) == 0 {
		return op.Key{}, invalid("the file is empty")
	}
	blocks, err := pemBlocks(data)
	if err != nil {
		return op.Key{}, err
	}
	defer wipeBlocks(blocks)
	var key op.Key
	switch {
	case len(blocks) > 0:
		key, err = parsePEM(blocks, o)
	case o.Type != 0 && !isPrivateDER(data):
		return parseBareSecret(data, o.Type)
	default:
		key, err = parseDER(data, o)
	}
	if err == nil && o.Type != 0 && o.Type != key.Type {
		key.Wipe()
		return op.Key{}, invalid("the key's type is %s, not %s: remove the type setting, which only a bare secret key needs", key.Type, o.Type)
	}
	return key, err
}

// Exposed reports whether users other than a file's owner and group can read it.
func Exposed(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Perm()&0o004 != 0
}

func parsePEM(blocks []*pem.Block, o Options) (op.Key, error) {
	var found *pem.Block
	for _, b := range blocks {
		if !strings.HasSuffix(b.Type, "PRIVATE KEY") && b.Type != secretLabel {
			continue
		}
		if found != nil && !bytes.Equal(found.Bytes, b.Bytes) {
			return op.Key{}, invalid("the file holds more than one private key: give each its own file")
		}
		found = b
	}
	switch {
	case found == nil:
		return op.Key{}, notAKey(blocks[0].Type)
	case found.Type == secretLabel:
		return parseSecret(found.Bytes)
	case found.Type == "OPENSSH PRIVATE KEY":
		return op.Key{}, invalid("this key is in OpenSSH's format: convert a copy with `ssh-keygen -p -m PKCS8 -f COPY`")
	case found.Headers["DEK-Info"] != "":
		return parseEncryptedPEM(found, o.PassphraseFile)
	}
	// People paste keys between the wrong markers, so the contents decide.
	key, err := parseDER(found.Bytes, o)
	if errors.Is(err, errUnrecognised) {
		err = invalid("the private key is damaged, or in an unknown format: copy it again from its source")
	}
	return key, err
}

var errUnrecognised = invalid("no private key found: expected PKCS#1, PKCS#8 or SEC 1, as PEM or DER; " +
	"for a bare secret key, give its type")

func parseDER(der []byte, o Options) (op.Key, error) {
	if e, ok := decode[encryptedKeyInfo](der); ok {
		return parseEncryptedPKCS8(e, o.PassphraseFile)
	}
	key, err := parsePrivate(der)
	if errors.Is(err, errUnrecognised) {
		if label := labelOfDER(der); label != "" {
			err = notAKey(label)
		}
	}
	return key, err
}

func isPrivateDER(der []byte) bool {
	key, err := parsePrivate(der)
	key.Wipe()
	return err == nil
}

// notAKey says what a file is instead, from its PEM label.
func notAKey(label string) error {
	what := "a PEM file of another kind"
	switch {
	case label == ReferenceLabel:
		return invalid("this is a p11accel reference file, not a private key: it is for the proxy; give the daemon the key itself")
	case label == "PKCS12":
		return invalid("this is a PKCS#12 bundle: extract the key with `openssl pkcs12 -nocerts -in FILE -out KEY`")
	case strings.HasSuffix(label, "CERTIFICATE REQUEST"):
		what = "a certificate request"
	case strings.HasSuffix(label, "CERTIFICATE"):
		what = "a certificate"
	case strings.HasSuffix(label, "PUBLIC KEY"):
		what = "a public key"
	case strings.HasSuffix(label, "PARAMETERS"):
		what = "a set of key parameters"
	}
	return invalid("this is %s, not a private key: name the file that says BEGIN PRIVATE KEY, or the like", what)
}

// readFile reads a pipe as well as a file, but not without end.
func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var buffer bytes.Buffer
	// Growing the buffer later would strew copies of a key.
	if info, err := f.Stat(); err == nil {
		buffer.Grow(int(min(cmp.Or(info.Size(), 16<<10), maxFile)) + bytes.MinRead) // a pipe has no size
	}
	if _, err := buffer.ReadFrom(io.LimitReader(f, maxFile+1)); err != nil {
		return nil, err
	}
	if buffer.Len() > maxFile {
		return nil, invalid("%s: the file is over %d MiB, too large to be a key or a certificate", path, maxFile>>20)
	}
	return buffer.Bytes(), nil
}

func invalid(format string, args ...any) error { return op.ErrInvalid.Errorf(format, args...) }
