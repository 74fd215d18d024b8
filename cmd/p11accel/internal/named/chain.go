package named

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc/control"
)

// findChain returns a key's certificate and its issuers from its source or the files around it, or nil.
// Only values decide, so another site's certificate is never taken.
func findChain(s control.Source, key op.Key) keyfile.Certificates {
	if spki, _ := keyfile.SPKI(key.PublicOnly()); spki == nil {
		return nil
	}
	options := keyfile.Options{PassphraseFile: s.Passphrase}
	// The certificate that was named may be a copy, which a renewal with the same key leaves behind.
	found := certificatesIn(s.Certificate, options)
	for _, path := range companions(s.Key) {
		found = append(found, certificatesIn(path, options)...)
	}
	if folder := filepath.Dir(s.Key); found.Chains(key) == nil {
		entries, _ := os.ReadDir(folder) // what cannot be read has none
		for _, entry := range entries {
			if slices.Contains([]string{".pem", ".crt", ".cer"}, filepath.Ext(entry.Name())) {
				found = append(found, certificatesIn(filepath.Join(folder, entry.Name()), keyfile.Options{})...)
			}
		}
	}
	return found.Chains(key).At(time.Now())
}

// companions are a key's file, and the names that certbot, lego and their like give its certificates.
func companions(key string) []string {
	paths := []string{key}
	target, err := filepath.EvalSymlinks(key)
	if err != nil {
		return paths
	}
	for _, path := range slices.Compact([]string{key, target}) {
		folder, file := filepath.Split(path)
		stem := strings.TrimSuffix(file, filepath.Ext(file))
		serial := strings.TrimPrefix(stem, "privkey")
		for _, name := range []string{"fullchain" + serial + ".pem", "cert" + serial + ".pem", "chain" + serial + ".pem",
			stem + ".crt", stem + ".issuer.crt", stem + ".pem", stem + ".cer", stem, "fullchain.pem", "fullchain.cer"} {
			if path := folder + name; !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func certificatesIn(path string, o keyfile.Options) keyfile.Certificates {
	data, err := regular.ReadFile(path, maxFile)
	if err != nil {
		return nil
	}
	defer clear(data)
	if _, err := keyfile.ParseReference(data); err == nil {
		return nil // those are what is to be brought up to date
	}
	found, _ := keyfile.ParseCertificates(data, o)
	return found
}
