// Package keyfile reads private keys and certificates as people save them,
// and writes key files and reference files. Start at [Load].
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
	// Caution says that a secret key may not have the value that was meant.
	Caution error
}

// Load returns the one private or secret key in a file, with its certificates. It reads the file once, so that may be a pipe.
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
	if f.Caution != nil {
		f.Caution = fmt.Errorf("%s: %w", path, f.Caution)
	}
	return f, nil
}

// Read is [Load] for the key alone.
func Read(path string, o Options) (op.Key, error) {
	f, err := Load(path, o)
	return f.Key, err
}

// Parse is [ParseFile] for the key alone.
func Parse(data []byte, o Options) (op.Key, error) {
	f, err := ParseFile(data, o)
	return f.Key, err
}

// ParseFile is [Load] for a file's contents, with which the result shares no memory.
func ParseFile(data []byte, o Options) (f File, err error) {
	if len(data) == 0 {
		return f, invalid("the file is empty")
	}
	blocks, err := pemBlocks(data)
	if err != nil {
		return f, err
	}
	if len(blocks) == 0 && o.Type != 0 && !isPrivateDER(data) {
		return parseBareSecret(data, o.Type)
	}
	if len(blocks) == 0 {
		if blocks, err = bareBlocks(data); err != nil {
			return f, err
		}
	}
	defer wipeBlocks(blocks)
	u := unlocker{path: o.PassphraseFile}
	defer u.wipe()
	if f, err = u.file(blocks); err != nil {
		return File{}, err
	}
	if o.Type != 0 && o.Type != f.Key.Type {
		f.Key.Wipe()
		return File{}, invalid("the key's type is %s, not %s: remove the type setting, which only a bare secret key needs", f.Key.Type, o.Type)
	}
	if f.Flaw != nil || f.Key.Type.Secret() {
		f.Certificates = nil
	} else {
		f.Certificates, f.Flaw = f.Certificates.For(f.Key)
	}
	return f, nil
}

// Exposed reports whether users other than a file's owner and group can read it.
func Exposed(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Perm()&0o004 != 0
}

// file returns the one key in the blocks, and all their certificates.
func (u *unlocker) file(blocks []*pem.Block) (f File, err error) {
	var found *pem.Block
	for _, b := range blocks {
		if !strings.HasSuffix(b.Type, "PRIVATE KEY") && b.Type != secretLabel && b.Type != "PKCS12" && b.Type != unlabelled {
			continue
		}
		if found != nil && !bytes.Equal(found.Bytes, b.Bytes) {
			return f, invalid("the file holds more than one private key: give each its own file")
		}
		found = b
	}
	if found == nil {
		return f, notAKey(blocks[0].Type)
	}
	if pfx := first(found.Bytes); isPKCS12(pfx) {
		var b bundle
		defer b.wipe()
		if err = u.readBundle(&b, pfx); err == nil {
			f.Key, err = u.bundledKey(&b)
		}
		f.Certificates, f.Flaw = b.certificates, b.flaw
		return f, err
	}
	if f.Key, err = u.key(found); err != nil {
		return f, advise(err, "openssl pkey -provider default -provider legacy -aes256 -in FILE -out NEW")
	}
	f.Certificates, f.Flaw = u.certificates(blocks)
	return f, nil
}

var (
	errUnrecognised = invalid("no private key found: expected PEM, DER, PKCS#12 or OpenSSH's format; for a bare secret key, give its type")
	errDamaged      = invalid("the private key is damaged, or in an unknown format: copy it again from its source")
)

// key goes by a block's contents, since people paste keys between the wrong markers.
func (u *unlocker) key(block *pem.Block) (op.Key, error) {
	switch e := first(block.Bytes); {
	case block.Type == secretLabel:
		return parseSecret(block.Bytes)
	case block.Type == "TSS2 PRIVATE KEY":
		return op.Key{}, op.ErrUnsupported.Errorf("only its TPM can open this key: name the file in `load`, with a provider of type openssl that has `provider: tpm2`")
	case isOpenSSH(block):
		return u.openSSH(block.Bytes)
	case block.Headers["DEK-Info"] != "":
		return u.encryptedPEM(block)
	case isEncryptedPKCS8(e):
		return u.encryptedPKCS8(e)
	}
	key, err := parseLenient(block.Bytes)
	if !errors.Is(err, errUnrecognised) {
		return key, err
	}
	if label := labelOfDER(block.Bytes); label != "" {
		return key, notAKey(label)
	}
	if block.Type != unlabelled {
		return key, errDamaged
	}
	return key, cmp.Or(foreign(block.Bytes), err)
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
	case label == "PKCS7":
		what = "a PKCS#7 file of certificates"
	case strings.HasPrefix(label, "PGP "):
		what = "an OpenPGP file"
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
