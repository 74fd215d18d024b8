package pkcs11

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

func (h *host) tool(line string) string {
	h.t.Helper()
	return h.run("pkcs11-tool", append([]string{"--module", h.module}, strings.Fields(line)...)...)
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
