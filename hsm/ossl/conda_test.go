//go:build conda

package ossl_test

import (
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

// OpenSSL 4 cannot load an ENGINE, and reaches one through the daemon.
func TestCondaOpenSSL4SignsThroughLibp11(t *testing.T) {
	openssl := filepath.Join(must(daemontest.Make("conda")), "conda", "openssl4", "bin", "openssl")
	token := hsmtest.SoftHSM(t, "web")
	ok(t, token.Import("www", rsaKey()))
	r := start(t, "providers:\n"+libp11Entry(token, token.PINFile, "")+heldKeys(token, "www"))
	mentions(t, daemontest.Run(exec.Command(openssl, "version")).Stdout, "OpenSSL 4.")
	r.counts("p11", "rsaprivate", 1, func() {
		const message = "signed by an ENGINE"
		cmd := exec.Command(openssl, "dgst", "-provider-path", must(daemontest.Libs())+"/ossl-modules", "-provider", "p11accel", "-provider", "default",
			"-sha256", "-sign", "p11accel:www")
		cmd.Env, cmd.Stdin = r.d.Environ(), strings.NewReader(message)
		result, digest := daemontest.Run(cmd), sha256.Sum256([]byte(message))
		ok(t, result.Err)
		ok(t, rsa.VerifyPKCS1v15(&rsaKey().PublicKey, crypto.SHA256, digest[:], []byte(result.Stdout)))
	})
}
