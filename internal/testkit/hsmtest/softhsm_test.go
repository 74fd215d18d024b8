package hsmtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"github.com/miekg/pkcs11"
)

func TestImportReachesOnlyItsToken(t *testing.T) {
	web := SoftHSM(t, "web")
	other, err := web.NewToken("other one")
	check(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	check(t, web.Import("www", key))
	check(t, other.ImportAES("bulk", make([]byte, 16)))

	for token, want := range map[*Token]string{web: "www", other: "bulk"} {
		cmd := exec.Command("pkcs11-tool", "--module", token.Module, "--token-label", token.Label, "--pin", PIN, "--list-objects")
		cmd.Env = append(os.Environ(), token.Env())
		listing, err := output(cmd)
		check(t, err)
		if strings.Count(listing, "label:") != strings.Count(listing, " "+want+"\n") || !strings.Contains(listing, want) {
			t.Errorf("token %q should hold only %q:\n%s", token.Label, want, listing)
		}
	}
	if n, err := web.StoredObjects(); n != 3 || err != nil {
		t.Errorf("StoredObjects() = %d, %v; want 3", n, err)
	}
	if got, want := other.URI("bulk"), "pkcs11:token=other%20one;object=bulk"; got != want {
		t.Errorf("URI() = %q, want %q", got, want)
	}
}

func TestNSSOpensWithItsInitString(t *testing.T) {
	token := NSS(t)
	module := pkcs11.New(token.Module)
	defer module.Destroy()
	initString := append([]byte(token.InitString), 0)
	check(t, module.Initialize(pkcs11.InitializeWithReserved(unsafe.Pointer(&initString[0]))))
	defer func() { check(t, module.Finalize()) }()
	session, err := module.OpenSession(findSlot(t, module, token.Label), pkcs11.CKF_SERIAL_SESSION)
	check(t, err)
	check(t, module.Login(session, pkcs11.CKU_USER, PIN))
}

func findSlot(t *testing.T, module *pkcs11.Ctx, label string) uint {
	t.Helper()
	slots, err := module.GetSlotList(true)
	check(t, err)
	for _, slot := range slots {
		if info, err := module.GetTokenInfo(slot); err == nil && info.Label == label {
			return slot
		}
	}
	t.Fatalf("no token %q in slots %v", label, slots)
	return 0
}

func TestPunctuationInNames(t *testing.T) {
	t.Run("case#01,a=[b]", func(t *testing.T) {
		if _, err := NewStore(filepath.Join(t.TempDir(), "a#b")); err == nil {
			t.Error("a folder that SoftHSM would misread was accepted")
		}
		load(t, Simulated(t, "web"))
	})
}
