// Package hsmtest makes throwaway PKCS#11 tokens for tests, the demo and the
// benchmarks. Start at [NewStore] for SoftHSM and [NewCardModule] for the
// simulated card, or in a test at [SoftHSM] and [Simulated]. A [Device] is
// any of these, NSS, opencryptoki or a TPM, behind one type.
package hsmtest

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// PIN is the user PIN of every throwaway token. It protects nothing, and is
// odd enough for a test to search a log for.
const PIN = "throwaway-7319"

// A Store is a folder of SoftHSM tokens, all served by one module.
// Removing the folder is all the cleaning up that it needs.
type Store struct {
	Dir    string
	Module string // the path to load
	Config string // the value for SOFTHSM2_CONF

	softHSM string // differs from Module behind a simulated card
}

// A Token is an initialised token in a [Store].
type Token struct {
	*Store
	Label   string
	PINFile string // holds [PIN] and a line feed
}

// NewStore makes an empty store in dir, which is created if it is missing.
func NewStore(dir string) (*Store, error) {
	module, err := findLibrary("softhsm/libsofthsm2.so", "softhsm2")
	if err != nil {
		return nil, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if strings.ContainsAny(dir, "#=\n") {
		return nil, fmt.Errorf("SoftHSM's configuration cannot name the folder %q: choose one without # or =", dir)
	}
	s := &Store{Dir: dir, Module: module, Config: filepath.Join(dir, "softhsm2.conf"), softHSM: module}
	if err := os.MkdirAll(s.tokenDir(), 0o755); err != nil {
		return nil, err
	}
	config := fmt.Sprintf("directories.tokendir = %s\nobjectstore.backend = file\nlog.level = ERROR\n", s.tokenDir())
	if err := os.WriteFile(s.Config, []byte(config), 0o644); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Store) tokenDir() string { return filepath.Join(s.Dir, "tokens") }

// Env returns the NAME=value pair that a process needs to find the tokens.
func (s *Store) Env() string { return "SOFTHSM2_CONF=" + s.Config }

// NewToken adds a token. A module that is already initialised does not see it.
func (s *Store) NewToken(label string) (*Token, error) {
	if err := s.util("--init-token", "--free", "--label", label, "--pin", PIN, "--so-pin", PIN); err != nil {
		return nil, err
	}
	t := &Token{Store: s, Label: label, PINFile: filepath.Join(s.Dir, url.PathEscape(label)+".pin")}
	if err := os.WriteFile(t.PINFile, []byte(PIN+"\n"), 0o600); err != nil {
		return nil, err
	}
	return t, nil
}

// StoredObjects counts the objects kept on all of the store's tokens.
func (s *Store) StoredObjects() (int, error) {
	// An object's file is named by a UUID; token.object is the token's own.
	files, err := filepath.Glob(filepath.Join(s.tokenDir(), "*", "*-*.object"))
	return len(files), err
}

func (s *Store) util(args ...string) error {
	cmd := exec.Command("softhsm2-util", append([]string{"--module", s.softHSM}, args...)...)
	cmd.Env = append(os.Environ(), s.Env())
	_, err := output(cmd)
	return err
}

// URI returns the pkcs11: URI of the token's object with this label.
func (t *Token) URI(object string) string {
	return "pkcs11:token=" + url.PathEscape(t.Label) + ";object=" + url.PathEscape(object)
}

// Import stores an RSA or ECDSA key pair, with label as both its CKA_LABEL
// and its CKA_ID.
func (t *Token) Import(label string, key crypto.PrivateKey) error {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	return t.importBytes(label, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

// ImportAES stores an AES key, named as [Token.Import] names a pair.
func (t *Token) ImportAES(label string, key []byte) error {
	return t.importBytes(label, key, "--aes")
}

func (t *Token) importBytes(label string, content []byte, flags ...string) error {
	id := hex.EncodeToString([]byte(label))
	path := filepath.Join(t.Dir, "import-"+id)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		return err
	}
	defer os.Remove(path)
	return t.util(append(flags, "--import", path, "--token", t.Label, "--label", label, "--id", id, "--pin", PIN)...)
}

// findLibrary looks in the library folders of every Debian architecture.
func findLibrary(name, debianPackage string) (string, error) {
	for _, dir := range []string{"/usr/lib", "/usr/lib/*-linux-*", "/usr/lib/*-linux-*/nss", "/usr/lib64", "/usr/local/lib"} {
		if found, _ := filepath.Glob(filepath.Join(dir, name)); len(found) > 0 {
			return found[0], nil
		}
	}
	return "", fmt.Errorf("%s is missing: install the package %s", filepath.Base(name), debianPackage)
}

// output runs cmd, and puts what it printed in the error if it fails.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, strings.TrimSpace(stderr.String()+string(stdout)))
	}
	return string(stdout), nil
}
