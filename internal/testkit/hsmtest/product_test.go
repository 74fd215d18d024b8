package hsmtest

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/pkcs11"
)

func loadAs(t *testing.T, p Product) *host {
	card := cardWithKeys(t, "ncp")
	card.ActAs(p)
	h := load(t, card)
	info, err := h.GetTokenInfo(h.slot)
	check(t, err)
	if !strings.Contains(info.ManufacturerID, "simulated") {
		t.Errorf("its maker is %q", info.ManufacturerID)
	}
	return h
}

var p256 = []byte{6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7}

func (h *host) generate(kind uint, public, private []*pkcs11.Attribute) error {
	_, _, err := h.GenerateKeyPair(h.session, mechanism(kind, nil), public, private)
	return err
}

func (h *host) signWith(m []*pkcs11.Mechanism, label string, input []byte) ([]byte, error) {
	if err := h.SignInit(h.session, m, h.key(label)); err != nil {
		return nil, err
	}
	return h.Sign(h.session, input)
}

func (h *host) read(object pkcs11.ObjectHandle, attribute int) []byte {
	h.t.Helper()
	got, err := h.GetAttributeValue(h.session, object, attributes(attribute, nil))
	check(h.t, err)
	return got[0].Value
}

func (h *host) count(label string) int {
	h.t.Helper()
	check(h.t, h.FindObjectsInit(h.session, attributes(pkcs11.CKA_LABEL, label)))
	found, _, err := h.FindObjects(h.session, 10)
	check(h.t, errors.Join(err, h.FindObjectsFinal(h.session)))
	return len(found)
}

func (h *host) wantCount(label string, want int) {
	h.t.Helper()
	if got := h.count(label); got != want {
		h.t.Errorf("%d objects are labelled %q, want %d", got, label, want)
	}
}

var (
	digest     = sha256.Sum256(message)
	digestInfo = slices.Concat([]byte("\x30\x31\x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\x04\x20"), digest[:])
	pkcs1      = mechanism(pkcs11.CKM_RSA_PKCS, nil)
)

func pss(salt uint) []*pkcs11.Mechanism {
	return mechanism(pkcs11.CKM_RSA_PKCS_PSS, pkcs11.NewPSSParams(pkcs11.CKM_SHA256, pkcs11.CKG_MGF1_SHA256, salt))
}

func TestMetaslot(t *testing.T) {
	h := loadAs(t, Metaslot)
	_, err := h.signWith(pss(32), "small", digest[:])
	wantCode(t, err, pkcs11.CKR_MECHANISM_INVALID)
	raw, err := h.GetMechanismInfo(h.slot, mechanism(pkcs11.CKM_RSA_X_509, nil))
	if err != nil || raw.Flags&pkcs11.CKF_HW != 0 {
		t.Errorf("raw RSA has the flags %#x, %v", raw.Flags, err)
	}

	check(t, h.Logout(h.session))
	h.card.Set(PINUnset, 1)
	check(t, h.Login(h.session, pkcs11.CKU_USER, "anything"))
	token, err := h.GetTokenInfo(h.slot)
	check(t, err)
	session, err := h.GetSessionInfo(h.session)
	check(t, err)
	if token.Flags&pkcs11.CKF_USER_PIN_TO_BE_CHANGED == 0 || session.State != pkcs11.CKS_RW_PUBLIC_SESSION {
		t.Errorf("with no PIN set, the token's flags are %#x and the session's state is %d", token.Flags, session.State)
	}
}

func TestCloudHSM(t *testing.T) {
	h := loadAs(t, CloudHSM)
	_, err := h.OpenSession(h.slot, pkcs11.CKF_SERIAL_SESSION)
	wantCode(t, err, pkcs11.CKR_FUNCTION_FAILED)
	size, name := attributes(pkcs11.CKA_MODULUS_BITS, 1024), attributes(pkcs11.CKA_LABEL, "idle")
	wantCode(t, h.generate(pkcs11.CKM_RSA_PKCS_KEY_PAIR_GEN, size, name), pkcs11.CKR_MECHANISM_INVALID)
	wantCode(t, h.generate(pkcs11.CKM_RSA_X9_31_KEY_PAIR_GEN, append(attributes(pkcs11.CKA_PRIVATE, false), size...), name), pkcs11.CKR_ATTRIBUTE_VALUE_INVALID)
	check(t, h.generate(pkcs11.CKM_RSA_X9_31_KEY_PAIR_GEN, size, name))
	_, err = h.signWith(pkcs1, "idle", digestInfo)
	wantCode(t, err, pkcs11.CKR_KEY_FUNCTION_NOT_PERMITTED)

	ours := pkcs11.NewGCMParams([]byte("twelve bytes"), nil, 128)
	defer ours.Free()
	_, err = h.encrypt(mechanism(pkcs11.CKM_AES_GCM, ours), 16)
	wantCode(t, err, pkcs11.CKR_MECHANISM_PARAM_INVALID)
	theirs := pkcs11.NewGCMParams(make([]byte, 12), nil, 128)
	defer theirs.Free()
	_, err = h.encrypt(mechanism(pkcs11.CKM_AES_GCM, theirs), 16<<10+1)
	wantCode(t, err, pkcs11.CKR_DATA_LEN_RANGE)
}

func TestYubiHSM(t *testing.T) {
	h := loadAs(t, YubiHSM)
	signature, err := h.signWith(pkcs1, "small", digest[:])
	check(t, errors.Join(err, rsa.VerifyPKCS1v15(&rsaKeys()["small"].PublicKey, crypto.SHA256, digest[:], signature)))

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	value, _ := key.Bytes()
	point, _ := key.PublicKey.Bytes()
	create := func(class int, more ...any) error {
		_, err := h.CreateObject(h.session, attributes(append(more, pkcs11.CKA_CLASS, class, pkcs11.CKA_KEY_TYPE, pkcs11.CKK_EC,
			pkcs11.CKA_EC_PARAMS, p256, pkcs11.CKA_VALUE, value, pkcs11.CKA_LABEL, "ec", pkcs11.CKA_ID, "long id")...))
		return err
	}
	wantCode(t, create(pkcs11.CKO_PUBLIC_KEY), pkcs11.CKR_TEMPLATE_INCONSISTENT)
	wantCode(t, create(pkcs11.CKO_PRIVATE_KEY, pkcs11.CKA_TOKEN, false), pkcs11.CKR_ATTRIBUTE_VALUE_INVALID)
	wantCode(t, create(pkcs11.CKO_PRIVATE_KEY, pkcs11.CKA_UNWRAP, false), pkcs11.CKR_ATTRIBUTE_TYPE_INVALID)
	check(t, create(pkcs11.CKO_PRIVATE_KEY, pkcs11.CKA_SIGN, true))
	public := h.find(pkcs11.CKO_PUBLIC_KEY, "ec")
	if got := h.read(public, pkcs11.CKA_EC_POINT); !bytes.Equal(got, append([]byte{4, 65}, point...)) {
		t.Errorf("its public object has the point %x", got)
	}
	if id := h.read(h.key("ec"), pkcs11.CKA_ID); string(id) != "lo" {
		t.Errorf("its id is %q", id)
	}
	check(t, h.DestroyObject(h.session, public))
	h.wantCount("ec", 2)
	check(t, h.DestroyObject(h.session, h.key("ec")))
	h.wantCount("ec", 0)
}

func TestCloudKMS(t *testing.T) {
	const attribute, pss2048 = 0x8001e101, 2
	h := loadAs(t, CloudKMS)
	check(t, h.Logout(h.session))
	_, err := h.signWith(pkcs1, "small", digestInfo)
	check(t, err)
	_, err = h.signWith(pkcs1, "small", digest[:])
	wantCode(t, err, pkcs11.CKR_DATA_INVALID)
	_, err = h.signWith(pss(32), "small", digest[:])
	wantCode(t, err, pkcs11.CKR_KEY_FUNCTION_NOT_PERMITTED)
	_, err = h.importAES()
	wantCode(t, err, pkcs11.CKR_FUNCTION_NOT_SUPPORTED)

	request := attributes(pkcs11.CKA_LABEL, "new", attribute, pss2048)
	wantCode(t, h.generate(pkcs11.CKM_RSA_PKCS_KEY_PAIR_GEN, nil, append(attributes(pkcs11.CKA_TOKEN, true), request...)), pkcs11.CKR_TEMPLATE_INCONSISTENT)
	check(t, h.generate(pkcs11.CKM_RSA_PKCS_KEY_PAIR_GEN, nil, request))
	if id := h.read(h.key("new"), pkcs11.CKA_ID); !bytes.HasSuffix(id, []byte("/cryptoKeys/new/cryptoKeyVersions/1")) {
		t.Errorf("its id is %q", id)
	}
	_, err = h.signWith(pss(32), "new", digest[:])
	check(t, err)
	_, err = h.signWith(pss(20), "new", digest[:])
	wantCode(t, err, pkcs11.CKR_MECHANISM_PARAM_INVALID)
	wantCode(t, h.DestroyObject(h.session, h.find(pkcs11.CKO_PUBLIC_KEY, "new")), pkcs11.CKR_ACTION_PROHIBITED)
	check(t, h.DestroyObject(h.session, h.key("new")))
	h.wantCount("new", 0)
	wantCode(t, h.generate(pkcs11.CKM_RSA_PKCS_KEY_PAIR_GEN, nil, request), pkcs11.CKR_ARGUMENTS_BAD)
}

func TestObjectsAtStart(t *testing.T) {
	card := cardWithKeys(t)
	card.Set(ObjectsAtStart, 1)
	h := load(t, card)
	check(t, card.Import("later", rsaKeys()["small"]))
	h.wantCount("small", 2)
	h.wantCount("later", 0)
	card.Set(ObjectsAtStart, 0)
	h.wantCount("later", 2)
}

func TestSessionKeysApartFromStoredOnes(t *testing.T) {
	h := load(t, cardWithKeys(t, "ncp"))
	h.card.Set(StoredInSoftware, 1)
	h.sign("small")
	check(t, h.generate(pkcs11.CKM_RSA_PKCS_KEY_PAIR_GEN, attributes(pkcs11.CKA_MODULUS_BITS, 1024), attributes(pkcs11.CKA_LABEL, "brief")))
	h.sign("brief")
	if got := h.card.counter("ncp", "rsaprivate"); got != 1 {
		t.Errorf("the card counted %d signatures, want only the session key's", got)
	}
	h.card.Set(NoSessionKeys, 1)
	_, err := h.importAES()
	wantCode(t, err, pkcs11.CKR_ATTRIBUTE_VALUE_INVALID)
}

func TestFaultyMechanism(t *testing.T) {
	card := cardWithKeys(t)
	card.Set(CrashOn, pkcs11.CKM_SHA256_RSA_PKCS)
	if err := signElsewhere(card.Module); err == nil || !strings.Contains(err.Error(), "abort") {
		t.Errorf("got %v, want a crash", err)
	}
	card.Set(CrashOn, 0)
	card.Set(HangOn, pkcs11.CKM_SHA256_RSA_PKCS)
	done := make(chan error)
	go func() { done <- signElsewhere(card.Module) }()
	card.await(Struck, 2)
	load(t, card).sign("small")
	card.Release()
	check(t, <-done)
}
