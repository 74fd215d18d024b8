package pkcs11

import (
	"bytes"
	"crypto/tls"
	"encoding/pem"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/client"
)

// newChainHost has keys that the same authority certified, whose chains come from a setting, a
// combined file, a bundle and a token. The key wrong is the token's, with the certificate of another.
func newChainHost(t *testing.T) *host {
	token := hsmtest.SoftHSM(t, "web")
	h := newHost(t, "", token.Env())
	h.run("sh", "-ec", `
		issue() { openssl req -x509 -newkey ec -pkeyopt group:P-256 -noenc -keyout $1.key -out $1.crt -subj /CN=$1 ${2:+-CA $2.crt -CAkey $2.key}; }
		issue root; issue middle root
		for name in named combined bundled held; do issue $name middle; done
		cat root.crt named.crt middle.crt > named.chain
		cat middle.crt combined.key root.crt combined.crt > combined.pem
		cat middle.crt root.crt > issuers
		openssl pkcs12 -export -legacy -inkey bundled.key -in bundled.crt -certfile issuers -passout file:$2 -out bundled.p12
		chmod 600 *.pem *.p12

		module=$1 pin=$(cat $2)
		put() { pkcs11-tool --module $module --token-label web -l -p $pin -w der -y $1 --id $2 --label $3; }
		openssl pkey -in held.key -outform der -out der; put privkey 01 held
		openssl x509 -in held.crt -outform der -out der; put cert 01 held
		openssl x509 -in middle.crt -outform der -out der; put cert 02 one
		openssl x509 -in root.crt -outform der -out der; put cert 03 two`, "sh", token.Module, token.PINFile)
	check(t, h.Configure(`
providers: [{name: cpu, type: cpu}, {name: hsm, type: pkcs11, module: `+token.Module+`, token: web, pin_file: `+token.PINFile+`}]
keys:
  - {name: named, file: named.key, certificate: named.chain}
  - {name: combined, file: combined.pem}
  - {name: bundled, file: bundled.p12, passphrase_file: `+token.PINFile+`}
  - {name: held, uri: "pkcs11:object=held"}
  - {name: wrong, uri: "pkcs11:object=held", certificate: named.crt}`))
	check(t, h.Restart(t.Context()))
	return h
}

func certificatesIn(text string) (all [][]byte) {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		all = append(all, block.Bytes)
	}
	return all
}

func (h *host) chainOf(name string) [][]byte {
	var text []byte
	for _, file := range []string{name, "middle", "root"} {
		text = append(text, must(os.ReadFile(filepath.Join(h.Dir, file+".crt")))...)
	}
	return certificatesIn(string(text))
}

func TestChainsArriveWhole(t *testing.T) {
	h := newChainHost(t)
	c := must(client.Dial(t.Context(), client.Options{Socket: h.Socket}))
	defer c.Close()
	modules := filepath.Join(must(daemontest.Make("lib-provider")), "lib/ossl-modules")
	for name, leaf := range map[string]string{"named": "named", "combined": "combined", "bundled": "bundled", "held": "held", "wrong": "held"} {
		for through, got := range map[string][][]byte{
			"Go":      must(c.OpenKey(t.Context(), name)).Info().Chain,
			"GnuTLS":  certificatesIn(h.run("p11tool", "--provider", h.module, "--export-chain", "pkcs11:token=p11accel;type=cert;object="+name)),
			"OpenSSL": certificatesIn(h.run("openssl", "storeutl", "-provider-path", modules, "-provider", "p11accel", "-provider", "default", "-certs", "p11accel:"+name)),
		} {
			if !reflect.DeepEqual(got, h.chainOf(leaf)) {
				t.Errorf("%s through %s: %d certificates, or the wrong ones", name, through, len(got))
			}
		}
	}
	port := freePort(t)
	h.serve(h.command("sh", h.snippet("gnutls-serv.sh", "object=www", "object=bundled"), "--port", port, "--disable-client-cert"), port)
	conn := must(tls.Dial("tcp", "127.0.0.1:"+port, &tls.Config{InsecureSkipVerify: true})) // the chain is compared below
	defer conn.Close()
	if sent := conn.ConnectionState().PeerCertificates; len(sent) < 2 || !bytes.Equal(sent[1].Raw, h.chainOf("bundled")[1]) {
		t.Errorf("GnuTLS sent %d certificates, and not the issuer", len(sent))
	}
	if listed := h.run("pkcs11-tool", "--module", h.module, "-O", "--type", "cert"); strings.Count(listed, "CN=middle") != 1 {
		t.Errorf("the issuer that the keys share is not listed once:\n%s", listed)
	}
	h.expect(h.Run("status").Stdout, `key "wrong" was given a certificate for another key`)
}
