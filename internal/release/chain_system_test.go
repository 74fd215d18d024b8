//go:build system

package release

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// The released module shows whatever the daemon sends as a certificate, so it must be sent no issuers.
func TestReleaseMeetsAChain(t *testing.T) {
	old, now := released(t), today(t)
	for name, pair := range map[string][2]build{"the old module": {old, now}, "the old daemon": {now, old}} {
		module := pair[0].library("pkcs11")
		d := daemontest.New(t, daemontest.Options{Binary: pair[1].binary})
		output(t, pair[0].beside(d, "sh", "-ec", `
			new='openssl req -x509 -newkey ec -pkeyopt group:P-256 -noenc'
			$new -subj /CN=ca -keyout ca.key -out ca.crt
			$new -subj /CN=www -keyout www.key -out www.crt -CA ca.crt -CAkey ca.key
			cat www.crt ca.crt > chain.crt
			openssl x509 -in www.crt -outform der -out leaf`))
		check(t, d.Configure("keys: [{name: www, file: www.key, certificate: chain.crt}]"))
		check(t, d.Restart(t.Context()))
		output(t, pair[0].beside(d, "pkcs11-tool", "--module", module, "-r", "-y", "cert", "--label", "www", "-o", "shown"))
		listed := output(t, pair[0].beside(d, "pkcs11-tool", "--module", module, "-O", "-y", "cert"))
		if !bytes.Equal(readFile(t, filepath.Join(d.Dir, "shown")), readFile(t, filepath.Join(d.Dir, "leaf"))) || strings.Count(listed, "Certificate Object") != 1 {
			t.Errorf("with %s, the certificate is not the leaf alone:\n%s", name, listed)
		}
	}
}
