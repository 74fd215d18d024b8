package contract

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

// A subject is a token, and how it departs from one that does everything.
type subject struct {
	name      string
	start     func(testing.TB) *hsmtest.Device // for a real token
	product   hsmtest.Product                  // for the simulated card
	verdict   string                           // of `verify --key`
	readsOnce bool                             // a process does not see the keys that another makes, so it also runs in two workers

	// Each of these holds the words with which a command must refuse, or nothing if it must work.
	decrypting []string // generating an RSA key that may also decrypt
	curves     []string // generating or importing an ECDSA key
	importing  []string
	reusing    []string // generating a key under the name of a deleted one
}

var subjects = []subject{
	{name: "SoftHSM 2", verdict: "software", start: func(t testing.TB) *hsmtest.Device { return hsmtest.SoftHSM(t, "web").Device(t) }},
	{name: "NSS", verdict: "software", start: func(t testing.TB) *hsmtest.Device { return hsmtest.NSS(t).Device(t) }},
	{name: "NSS in FIPS mode", verdict: "software", start: func(t testing.TB) *hsmtest.Device { return hsmtest.NSSInFIPSMode(t).Device(t) }},
	{name: "opencryptoki's software token", verdict: "software", start: hsmtest.Opencryptoki,
		curves: []string{"ECDSA", "does not list the mechanism"}},
	{name: "tpm2-pkcs11 on swtpm", verdict: "software", start: hsmtest.TPM, readsOnce: true,
		importing: []string{"C_CreateObject", "generate a key on the token instead"}},
	{name: "Solaris metaslot", verdict: "hardware", product: hsmtest.Metaslot},
	{name: "AWS CloudHSM", verdict: "hardware", product: hsmtest.CloudHSM},
	{name: "YubiHSM 2", verdict: "hardware", product: hsmtest.YubiHSM},
	{name: "Google Cloud KMS", verdict: "hardware", product: hsmtest.CloudKMS, readsOnce: true,
		decrypting: []string{"--uses sign"},
		importing:  []string{"C_CreateObject", "CKR_FUNCTION_NOT_SUPPORTED"},
		reusing:    []string{"C_GenerateKeyPair", "CKR_ARGUMENTS_BAD"}},
}

const heading = `| Token | Module | List | Generate | Import | CSR | nginx, TLS 1.2 and 1.3 | Restart | ` + "`verify --key`" + ` | Delete |
|---|---|---|---|---|---|---|---|---|---|
`

func (s subject) row() string {
	unless := func(refusal []string, cell string) string {
		if refusal == nil {
			return ""
		}
		return cell
	}
	kind, verdict := "real", "`"+s.verdict+"`"
	if s.product != 0 {
		kind, verdict = "simulated", verdict+", simulated"
	}
	rsaOnly := unless(s.curves, "RSA only")
	return fmt.Sprintf("| %s | %s | yes | %s | %s | yes | yes | yes | %s | %s |\n", s.name, kind,
		cmp.Or(unless(s.decrypting, "with `--uses sign`"), rsaOnly, "yes"), cmp.Or(unless(s.importing, "refused"), rsaOnly, "yes"),
		verdict, cmp.Or(unless(s.reusing, "yes, but the name stays taken"), "yes"))
}

func TestManualShowsWhatTheSuiteDemands(t *testing.T) {
	page, err := os.ReadFile("../../docs/tokens.md")
	if err != nil {
		t.Fatal(err)
	}
	table := heading
	for _, s := range subjects {
		table += s.row()
	}
	if !strings.Contains(string(page), "\n"+table+"\n") {
		t.Errorf("docs/tokens.md should have this table:\n%s", table)
	}
}
