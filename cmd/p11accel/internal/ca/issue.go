package ca

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/whole"
)

// An Identity is a certificate and its key, in a folder that is ready to copy to a host.
type Identity struct {
	Subject
	Folder  string    `json:"folder"`
	Expires time.Time `json:"expires"`
	Change  Change    `json:"change,omitempty"`
}

// A Change is what [Authority.Issue] did.
type Change string

// The changes.
const (
	Made    Change = "made"
	Renewed Change = "renewed"
)

// Terms say how to issue.
type Terms struct {
	Life time.Duration // cut short if the CA ends sooner
	// NewKey replaces a key that exists. Without it, a renewal changes only the certificate.
	NewKey bool
}

// Identities lists the servers and then the clients.
func (a *Authority) Identities() (all []Identity, err error) {
	for _, role := range []Role{Server, Client} {
		entries, err := os.ReadDir(a.path(role.folder()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if !entry.IsDir() {
				continue
			}
			id, err := a.identity(role, role.folder()+"/"+entry.Name())
			if err == nil {
				all = append(all, id)
			} else if !errors.Is(err, fs.ErrNotExist) { // one that was cut short has no certificate yet
				return nil, err
			}
		}
	}
	return all, nil
}

func (a *Authority) identity(role Role, folder string) (Identity, error) {
	const fix = "%w: move that folder away, and issue the identity again"
	path := filepath.Join(a.path(folder), CertificateFile)
	chain, err := readCertificates(path)
	if err != nil {
		return Identity{}, fmt.Errorf(fix, err)
	}
	// Renewing whatever lies here would give our signature to names and keys that we never chose.
	if chain[0].CheckSignatureFrom(a.Certificate) != nil {
		return Identity{}, fmt.Errorf(fix, fmt.Errorf("%s is not from this CA", path))
	}
	subject, ok := subjectOf(role, chain[0], folder)
	if !ok || !slices.Contains(chain[0].ExtKeyUsage, role.usage()) {
		return Identity{}, fmt.Errorf(fix, fmt.Errorf("%s is not for the %s that its folder names", path, role))
	}
	return Identity{Subject: subject, Folder: a.path(folder), Expires: chain[0].NotAfter}, nil
}

// A draft is an identity that is signed, and not yet written.
type draft struct {
	Identity
	certificate []byte
	newKey      crypto.Signer // nil if the one in the folder stays
}

// Issue makes or renews each identity. One that exists, and is given by its first name alone, keeps its
// other names. Nothing is written unless all can be signed; with an error, it returns those that were.
func (a *Authority) Issue(subjects []Subject, terms Terms) (issued []Identity, err error) {
	now := time.Now()
	if now.After(a.Certificate.NotAfter) {
		return nil, fmt.Errorf("the CA expired on %s: check the clock, or make a new CA in another folder", a.Certificate.NotAfter.Format(time.DateOnly))
	}
	var drafts []draft
	taken := map[string]bool{}
	for _, s := range subjects {
		if taken[s.folder()] {
			return nil, fmt.Errorf("two identities would share %s: give each another first name, such as its host's", a.path(s.folder()))
		}
		taken[s.folder()] = true
		d, err := a.sign(s, now, terms)
		if err != nil {
			return nil, err
		}
		drafts = append(drafts, d)
	}
	for _, d := range drafts {
		if err := a.write(d); err != nil {
			return issued, err
		}
		issued = append(issued, d.Identity)
	}
	return issued, nil
}

func (a *Authority) sign(s Subject, now time.Time, terms Terms) (draft, error) {
	d := draft{Identity: Identity{Subject: s, Folder: a.path(s.folder()), Change: Renewed}}
	switch old, err := a.identity(s.Role, s.folder()); {
	case errors.Is(err, fs.ErrNotExist):
		d.Change = Made
	case err != nil:
		return d, err
	case old.Names[0] != s.Names[0]:
		return d, fmt.Errorf("%s already holds %s: give %s another first name, such as its host's", d.Folder, old.Names[0], s.Names[0])
	case len(s.Names) == 1:
		d.Subject = old.Subject
	}
	var key crypto.Signer
	var err error
	if d.Change == Made || terms.NewKey {
		key, err = newKey()
		d.newKey = key
	} else if key, err = readKey(filepath.Join(d.Folder, KeyFile)); err != nil {
		err = fmt.Errorf("%w: restore it, or add --new-key", err)
	}
	if err != nil {
		return d, err
	}
	if d.Expires = now.Add(terms.Life).UTC().Truncate(time.Second); d.Expires.After(a.Certificate.NotAfter) {
		d.Expires = a.Certificate.NotAfter
	}
	const maxCommonName = 64
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: d.Names[0][:min(len(d.Names[0]), maxCommonName)]},
		NotBefore:             now.Add(-backdating),
		NotAfter:              d.Expires,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{s.Role.usage()},
		BasicConstraintsValid: true,
	}
	if err = d.fill(template); err == nil {
		d.certificate, err = x509.CreateCertificate(rand.Reader, template, a.Certificate, key.Public(), a.key)
	}
	if err == nil {
		_, err = x509.ParseCertificate(d.certificate) // which is stricter about names
	}
	if err != nil {
		return d, fmt.Errorf("cannot certify %s: %w", d.Names[0], err)
	}
	return d, nil
}

// write ends with the certificate, so that running the command again mends whatever a kill leaves.
func (a *Authority) write(d draft) error {
	if err := os.MkdirAll(d.Folder, 0o700); err != nil {
		return err
	}
	if err := whole.Write(filepath.Join(d.Folder, TrustFile), a.trust, whole.Mine(0o644)); err != nil {
		return err
	}
	if d.newKey != nil {
		if err := writeKey(filepath.Join(d.Folder, KeyFile), d.newKey); err != nil {
			return err
		}
	}
	return writeCertificate(filepath.Join(d.Folder, CertificateFile), d.certificate)
}
