package hsmtest

import (
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/miekg/pkcs11"
)

// A host is this process, using a card through its module.
type host struct {
	*pkcs11.Ctx
	t       *testing.T
	card    *TestCard
	slot    uint
	session pkcs11.SessionHandle
}

var rsaKeys = sync.OnceValue(func() map[string]*rsa.PrivateKey {
	keys := map[string]*rsa.PrivateKey{}
	for label, bits := range map[string]int{"small": 1024, "large": 1536} {
		keys[label], _ = rsa.GenerateKey(rand.Reader, bits)
	}
	return keys
})

func cardWithKeys(t *testing.T, formats ...string) *TestCard {
	card := Simulated(t, "web", formats...)
	for label, key := range rsaKeys() {
		check(t, card.Import(label, key))
	}
	return card
}

func load(t *testing.T, card *TestCard) *host {
	module := pkcs11.New(card.Module)
	check(t, module.Initialize())
	t.Cleanup(func() { check(t, module.Finalize()) })
	h := &host{Ctx: module, t: t, card: card, slot: findSlot(t, module, card.Label)}
	h.logIn()
	return h
}

func (h *host) open() pkcs11.SessionHandle {
	h.t.Helper()
	session, err := h.OpenSession(h.slot, pkcs11.CKF_SERIAL_SESSION|pkcs11.CKF_RW_SESSION)
	check(h.t, err)
	return session
}

func (h *host) logIn() {
	h.t.Helper()
	h.session = h.open()
	pin, err := os.ReadFile(h.card.PINFile)
	check(h.t, err)
	check(h.t, h.Login(h.session, pkcs11.CKU_USER, strings.TrimSpace(string(pin))))
}

func (h *host) find(class uint, label string) pkcs11.ObjectHandle {
	h.t.Helper()
	check(h.t, h.FindObjectsInit(h.session, attributes(pkcs11.CKA_CLASS, class, pkcs11.CKA_LABEL, label)))
	found, _, err := h.FindObjects(h.session, 2)
	check(h.t, errors.Join(err, h.FindObjectsFinal(h.session)))
	if len(found) != 1 {
		h.t.Fatalf("found %d objects labelled %q", len(found), label)
	}
	return found[0]
}

func (h *host) key(label string) pkcs11.ObjectHandle { return h.find(pkcs11.CKO_PRIVATE_KEY, label) }

var message = []byte("to be signed")

func (h *host) signOn(session pkcs11.SessionHandle, key pkcs11.ObjectHandle) ([]byte, error) {
	if err := h.SignInit(session, mechanism(pkcs11.CKM_RSA_PKCS, nil), key); err != nil {
		return nil, err
	}
	return h.Sign(session, message)
}

func (h *host) sign(label string) []byte {
	h.t.Helper()
	signature, err := h.signOn(h.session, h.key(label))
	check(h.t, err)
	return signature
}

var aesTemplate = attributes(pkcs11.CKA_CLASS, pkcs11.CKO_SECRET_KEY, pkcs11.CKA_KEY_TYPE, pkcs11.CKK_AES,
	pkcs11.CKA_ENCRYPT, true, pkcs11.CKA_WRAP, true, pkcs11.CKA_UNWRAP, true, pkcs11.CKA_EXTRACTABLE, true)

// importAES imports a key of sixteen zeros.
func (h *host) importAES() (pkcs11.ObjectHandle, error) {
	return h.CreateObject(h.session, append(attributes(pkcs11.CKA_VALUE, make([]byte, 16)), aesTemplate...))
}

func (h *host) encrypt(m []*pkcs11.Mechanism, size int) ([]byte, error) {
	h.t.Helper()
	key, err := h.importAES()
	check(h.t, err)
	if err := h.EncryptInit(h.session, m, key); err != nil {
		return nil, err
	}
	return h.Encrypt(h.session, make([]byte, size))
}

func mechanism(kind uint, parameter any) []*pkcs11.Mechanism {
	return []*pkcs11.Mechanism{pkcs11.NewMechanism(kind, parameter)}
}

func attributes(pairs ...any) (list []*pkcs11.Attribute) {
	for i := 0; i < len(pairs); i += 2 {
		list = append(list, pkcs11.NewAttribute(uint(pairs[i].(int)), pairs[i+1]))
	}
	return list
}

func wantCode(t *testing.T, err error, code uint) {
	t.Helper()
	if !errors.Is(err, pkcs11.Error(code)) {
		t.Fatalf("got %v, want %v", err, pkcs11.Error(code))
	}
}

func (c *TestCard) want(r Record, want int) {
	c.t.Helper()
	if got := c.Get(r); got != want {
		c.t.Fatalf("%s = %d, want %d", r, got, want)
	}
}

func (c *TestCard) await(r Record, want int) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); c.Get(r) != want && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	c.want(r, want)
}

// counter reads a statistic from the card's file in one of Solaris's formats.
func (c *TestCard) counter(format, statistic string) (sum int) {
	c.t.Helper()
	text, err := os.ReadFile(c.CounterPath(format))
	check(c.t, err)
	for _, match := range regexp.MustCompile(":"+statistic+"\t(.*)\n").FindAllSubmatch(text, -1) {
		n, err := strconv.Atoi(string(match[1]))
		check(c.t, err)
		sum += n
	}
	return sum
}

// signElsewhere signs in another process, which loads module.
func signElsewhere(module string, env ...string) error {
	cmd := exec.Command("pkcs11-tool", "--module", module, "--token-label", "web", "--pin", PIN,
		"--sign", "--mechanism", "SHA256-RSA-PKCS", "--input-file", os.DevNull)
	cmd.Env = append(os.Environ(), env...)
	_, err := output(cmd)
	return err
}

// shortGCMParams returns a CK_GCM_PARAMS without ulIvBits.
func shortGCMParams(t *testing.T, iv []byte) []byte {
	var pinner runtime.Pinner
	pinner.Pin(&iv[0])
	t.Cleanup(pinner.Unpin)
	fields := [...]uintptr{uintptr(unsafe.Pointer(&iv[0])), uintptr(len(iv)), 0, 0, 128}
	return unsafe.Slice((*byte)(unsafe.Pointer(&fields)), unsafe.Sizeof(fields))
}
