package adopt

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/named"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/whole"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc/control"
)

var (
	privateMarker     = regexp.MustCompile(`(?m)^(\x{FEFF})?[ \t]*-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----`)
	certificateMarker = regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*CERTIFICATE-----`)
	pemBlock          = regexp.MustCompile(`(?s)[ \t]*-----BEGIN ([^-\n]*)-----.*?-----END [^-\n]*-----[ \t]*\r?\n?`)
)

// standIn returns a PEM file with a reference where its key was. The other blocks stay.
// The text between them goes, since `openssl rsa -text` and certtool write the key's numbers there.
func standIn(original, reference []byte) (text []byte) {
	for _, block := range pemBlock.FindAllSubmatch(original, -1) {
		switch label := string(block[1]); {
		case strings.HasSuffix(label, "PRIVATE KEY"):
			text, reference = append(text, reference...), nil
		case label != keyfile.ReferenceLabel && label != "EC PARAMETERS":
			if text = append(text, block[0]...); !bytes.HasSuffix(text, []byte("\n")) {
				text = append(text, '\n')
			}
		}
	}
	return text
}

func (a *adoption) read(it *item) {
	var err error
	it.inode, it.links = inode(it.real)
	if it.text, err = regular.ReadFile(it.real, maxFile); err == nil {
		err = a.parse(it)
	} else if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		it.fail("%v", err)
	}
}

func (a *adoption) parse(it *item) error {
	if reference, err := keyfile.ParseReference(it.text); err == nil {
		return a.readAdopted(it, reference)
	}
	options := keyfile.Options{PassphraseFile: a.PassphraseFile}
	for _, u := range it.uses {
		if options.PassphraseFile = cmp.Or(u.key.Passphrases, options.PassphraseFile); u.key.NoReferences {
			return fmt.Errorf("%s reads it in a way that takes no reference, at %s", u.proxy.config.Program, u.key.Word.Place)
		}
	}
	file, options, err := a.open(it.text, options)
	if err != nil {
		return err
	}
	it.key, it.certificates, it.Type = file.Key, file.Certificates, file.Key.String()
	if algorithm := it.key.Type.Algorithm(); algorithm.Info().Private != op.Sign || algorithm == op.DSA {
		return fmt.Errorf("a reference cannot stand in for a key of type %s: get a certificate for an RSA or ECDSA key", it.key.Type)
	}
	if !privateMarker.Match(it.text) || bytes.Contains(it.text, []byte("BEGIN OPENSSH")) || !pemBlock.Match(it.text) {
		return errors.New("it is not a PEM file as OpenSSL reads them, so whatever reads it would not read a reference: use `p11accel key import`")
	}
	if it.spki, err = keyfile.SPKI(it.key); err != nil {
		return err
	}
	if err := it.findCertificates(file.Flaw); err != nil {
		return err
	}
	it.source = control.Source{Key: it.Path, Passphrase: options.PassphraseFile}
	if own, client := acmeOwner(it.Path); client != "" {
		return a.readACME(it, own, client)
	}
	if source, copied := a.copiedFrom(file.Certificates); copied {
		it.source, it.renewed = source, true
	}
	return a.checkReplaceable(it)
}

// open also returns the options that were needed: a passphrase is remembered only for a key that has one.
func (a *adoption) open(text []byte, with keyfile.Options) (keyfile.File, keyfile.Options, error) {
	if !bytes.Contains(text, []byte("ENCRYPTED")) {
		file, err := keyfile.ParseFile(text, keyfile.Options{})
		return file, keyfile.Options{}, err
	}
	if with.PassphraseFile == "" {
		return keyfile.File{}, with, errors.New("the key is encrypted: name a file that holds its passphrase with --passphrase-file")
	}
	file, err := keyfile.ParseFile(text, with)
	if err != nil && a.PassphraseFile != "" && with.PassphraseFile != a.PassphraseFile {
		return a.open(text, keyfile.Options{PassphraseFile: a.PassphraseFile})
	}
	return file, with, err
}

// findCertificates adds those that the proxies serve with the key. flaw is that of the file's own.
func (it *item) findCertificates(flaw error) (err error) {
	all, seen := it.certificates, map[string]bool{it.real: true}
	for _, u := range it.uses {
		path := u.key.Certificate
		if path == "" || seen[resolve(path)] || u.key.Conditional && !exists(path) {
			continue
		}
		seen[resolve(path)] = true
		more, err := readCertificates(path, it.key)
		if err != nil {
			return fmt.Errorf("%s pairs it with %s: %w", u.key.Word.Place, path, err)
		}
		all = append(all, more...)
	}
	if len(all) == 0 {
		return flaw
	}
	it.certificates, err = all.For(it.key)
	return err
}

func readCertificates(path string, key op.Key) (keyfile.Certificates, error) {
	text, err := regular.ReadFile(path, maxFile)
	defer clear(text)
	if err != nil {
		return nil, err
	}
	all, err := keyfile.ParseCertificates(text, keyfile.Options{})
	if err != nil {
		return nil, err
	}
	return all.For(key)
}

func (a *adoption) readACME(it *item, own, client string) error {
	it.ACME, it.renewed = client, true
	it.source.Key, it.source.Certificate = own, acmeCertificate(own)
	if chain, err := readCertificates(it.source.Certificate, it.key); err == nil {
		it.certificates, _ = append(it.certificates, chain...).For(it.key) // both lists are the key's
	}
	return a.planMoves(it)
}

// checkReplaceable refuses a file that the daemon itself needs, that is an original, or that cannot be written.
func (a *adoption) checkReplaceable(it *item) error {
	for _, k := range a.held {
		if !k.Managed && strings.HasPrefix(k.Location, "/") && resolve(k.Location) == it.real {
			return fmt.Errorf("the daemon's configuration reads key %q from this file: point the proxy at the output of `p11accel key ref %s -o FILE`", k.Name, k.Name)
		}
	}
	if inBackup(it.real) {
		return errors.New("it is an original in a backup folder: copy it to where it belongs, and adopt that")
	}
	return cmp.Or(named.CheckPath(it.real), whole.Check(it.real))
}
