package pkcs11

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func (h *host) tool(line string) string {
	h.t.Helper()
	return h.run("pkcs11-tool", append([]string{"--module", h.module}, strings.Fields(line)...)...)
}

func TestToolsGenerateNamedKeys(t *testing.T) {
	token := hsmtest.SoftHSM(t, "web")
	h := newHost(t, "providers: [{name: card, type: pkcs11, module: "+token.Module+", token: web, pin_file: "+token.PINFile+"}, {name: cpu, type: cpu}]", token.Env())
	h.expect(h.tool("-I"), "Cryptoki version 3.2")
	h.tool("--keypairgen --key-type rsa:1024 --label rsa --id 01 --usage-sign")
	h.tool("--keypairgen --key-type EC:secp384r1 --id 02")
	h.tool("--keypairgen --key-type EC:edwards25519 --label ed --id 03")
	h.run("p11tool", "--provider", h.module, "--generate-privkey", "ed25519", "--label", "gnutls", "pkcs11:token=p11accel")
	h.expect(strings.Join(strings.Fields(h.MustRun(t, "key", "list")), " "),
		"rsa RSA-1024 sign pkcs11:", "P-384 sign,decrypt pkcs11:", "ed Ed25519 sign pkcs11:", "gnutls Ed25519")

	// The ids are kept, since pkcs11-tool finds a key by nothing else.
	h.Kill()
	check(t, h.Restart(t.Context()))
	check(t, h.WriteFile("message", []byte("hello")))
	for id, mechanism := range map[string]string{"01": "SHA256-RSA-PKCS", "02": "ECDSA-SHA384"} {
		h.tool("--sign -i message -o signature --signature-format openssl --id " + id + " -m " + mechanism)
		h.expect(h.tool("--verify -i message --signature-file signature --signature-format openssl --id "+id+" -m "+mechanism), "Signature is valid")
	}
	h.tool("--sign -i message -o signature --id 03 -m EDDSA")
	block, _ := pem.Decode([]byte(h.run("p11tool", "--provider", h.module, "--export-pubkey", "pkcs11:token=p11accel;object=ed;type=public")))
	if block == nil || !ed25519.Verify(must(x509.ParsePKIXPublicKey(block.Bytes)).(ed25519.PublicKey), []byte("hello"), must(os.ReadFile(filepath.Join(h.Dir, "signature")))) {
		t.Error("the Ed25519 signature is bad")
	}
	h.expect(h.run("p11tool", "--provider", h.module, "--test-sign", "--hash", "sha512", "pkcs11:token=p11accel;object=gnutls"), "in the token... ok")
}

func TestOnlyAnAdministratorStoresKeys(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can run a program as another user")
	}
	h := newHost(t, "")
	h.tool("--keypairgen --key-type EC:prime256v1 --label roots --id 01")
	check(t, h.WriteFile("module.so", must(os.ReadFile(h.module))))
	check(t, os.Chmod(filepath.Join(h.Dir, "module.so"), 0o755))
	for _, line := range []string{"--keypairgen --key-type EC:prime256v1 --label theirs", "--set-id 02 --id 01 --type privkey"} {
		cmd := h.command("pkcs11-tool", append([]string{"--module", filepath.Join(h.Dir, "module.so")}, strings.Fields(line)...)...)
		check(t, daemontest.AsUser(cmd, "nobody"))
		h.expect(daemontest.Run(cmd).Stderr, "may not manage keys", "CKR_TOKEN_WRITE_PROTECTED")
	}
	if objects := h.tool("-O"); strings.Contains(objects, "theirs") || !strings.Contains(objects, "ID:         01") {
		t.Errorf("the token has changed:\n%s", objects)
	}
}

func TestRestrictedKeyAllowsOnlyPSS(t *testing.T) {
	h := newHost(t, "")
	h.run("openssl", strings.Fields("genpkey -algorithm RSA-PSS -pkeyopt rsa_keygen_bits:1024 -pkeyopt rsa_pss_keygen_md:sha256 -pkeyopt rsa_pss_keygen_mgf1_md:sha256 -out pss.key")...)
	h.MustRun(t, "key", "import", "pss", filepath.Join(h.Dir, "pss.key"))
	h.expect(h.tool("-O --type privkey"), "Usage:      sign\n", "Allowed mechanisms: RSA-PKCS-PSS,SHA256-RSA-PKCS-PSS\n")
	check(t, h.WriteFile("message", []byte("hello")))
	h.tool("--sign -m SHA256-RSA-PKCS-PSS -i message -o signature")
	h.run("openssl", strings.Fields("dgst -sha256 -prverify pss.key -sigopt rsa_pss_saltlen:32 -signature signature message")...)
	h.expect(daemontest.Run(h.command("pkcs11-tool", "--module", h.module, "--sign", "-m", "SHA256-RSA-PKCS", "-i", "message")).Stderr, "CKR_MECHANISM_INVALID")
}
