package hsmtest

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rsa"
	"encoding/asn1"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/pkcs11"
)

func TestCardSaysItIsSimulated(t *testing.T) {
	h := load(t, Simulated(t, "web"))
	token, err := h.GetTokenInfo(h.slot)
	check(t, err)
	slot, err := h.GetSlotInfo(h.slot)
	check(t, err)
	got := []string{token.ManufacturerID, token.Model, slot.ManufacturerID, slot.SlotDescription}
	if !slices.Equal(got, []string{"p11accel", "simulated card", "p11accel", "simulated card"}) {
		t.Errorf("the card calls itself %q", got)
	}
}

func TestCardsAreIndependent(t *testing.T) {
	first, otherModule := cardWithKeys(t, "ncp"), cardWithKeys(t, "ncp")
	sibling := first.Sibling("spare", "ncp")
	h, other := load(t, first), load(t, otherModule)
	findSlot(t, h.Ctx, "spare")
	sibling.Set(Removed, 1)
	sibling.Set(Hang, 1)
	h.sign("small")
	other.sign("small")
	other.sign("small")
	for card, want := range map[*TestCard]int{first: 1, sibling: 0, otherModule: 2} {
		if got := card.counter("ncp", "rsaprivate"); got != want {
			t.Errorf("%s counted %d, want %d", card.dir, got, want)
		}
	}
}

func TestMissingMechanisms(t *testing.T) {
	h := load(t, cardWithKeys(t))
	for s, m := range map[Switch][]*pkcs11.Mechanism{
		NoRawRSA: mechanism(pkcs11.CKM_RSA_X_509, nil),
		NoPSS:    mechanism(pkcs11.CKM_RSA_PKCS_PSS, pkcs11.NewPSSParams(pkcs11.CKM_SHA256, pkcs11.CKG_MGF1_SHA256, 32)),
	} {
		listed := func() bool {
			list, err := h.GetMechanismList(h.slot)
			check(t, err)
			return slices.ContainsFunc(list, func(l *pkcs11.Mechanism) bool { return l.Mechanism == m[0].Mechanism })
		}
		before := listed()
		check(t, h.SignInit(h.open(), m, h.key("small")))
		h.card.Set(s, 1)
		if !before || listed() {
			t.Errorf("%s does not govern the mechanism list", s)
		}
		wantCode(t, h.SignInit(h.session, m, h.key("small")), pkcs11.CKR_MECHANISM_INVALID)
	}
}

func TestImportRules(t *testing.T) {
	h := load(t, Simulated(t, "web"))
	key, err := h.importAES()
	check(t, err)
	wrap := mechanism(pkcs11.CKM_AES_KEY_WRAP, nil)
	wrapped, err := h.WrapKey(h.session, wrap, key, key)
	check(t, err)

	h.card.Set(NoPlainImport, 1)
	_, err = h.importAES()
	wantCode(t, err, pkcs11.CKR_TEMPLATE_INCONSISTENT)
	_, err = h.UnwrapKey(h.session, wrap, key, wrapped, aesTemplate)
	check(t, err)

	h.card.Set(NoImport, 1)
	_, err = h.UnwrapKey(h.session, wrap, key, wrapped, aesTemplate)
	wantCode(t, err, pkcs11.CKR_FUNCTION_NOT_SUPPORTED)

	h.card.want(SessionObjects, 2)
	check(t, h.DestroyObject(h.session, key))
	h.card.want(SessionObjects, 1)
	h.open()
	check(t, h.CloseSession(h.session))
	h.card.want(SessionObjects, 0)
}

func TestGCMQuirks(t *testing.T) {
	h := load(t, Simulated(t, "web"))
	block, _ := aes.NewCipher(make([]byte, 16))
	gcm, _ := cipher.NewGCM(block)
	iv := make([]byte, 12)
	params := pkcs11.NewGCMParams(iv, nil, 128)
	defer params.Free()

	h.card.Set(GCMParams, GCMWithoutIVBits)
	_, err := h.encrypt(mechanism(pkcs11.CKM_AES_GCM, params), 32)
	wantCode(t, err, pkcs11.CKR_MECHANISM_PARAM_INVALID)
	sealed, err := h.encrypt(mechanism(pkcs11.CKM_AES_GCM, shortGCMParams(t, iv)), 32)
	check(t, err)
	_, err = gcm.Open(nil, iv, sealed, nil)
	check(t, err)

	h.card.Set(GCMParams, GCMWithIVBits)
	_, err = h.encrypt(mechanism(pkcs11.CKM_AES_GCM, shortGCMParams(t, iv)), 32)
	wantCode(t, err, pkcs11.CKR_MECHANISM_PARAM_INVALID)

	h.card.Set(OverwriteIV, 1)
	sealed, err = h.encrypt(mechanism(pkcs11.CKM_AES_GCM, params), 32)
	check(t, err)
	if bytes.Equal(params.IV(), iv) {
		t.Error("the IV was left alone")
	}
	_, err = gcm.Open(nil, params.IV(), sealed, nil)
	check(t, err)
}

func TestECPoints(t *testing.T) {
	h := load(t, Simulated(t, "web"))
	for pointSize, curve := range map[int]asn1.ObjectIdentifier{65: {1, 2, 840, 10045, 3, 1, 7}, 133: {1, 3, 132, 0, 35}} {
		params, _ := asn1.Marshal(curve)
		public, _, err := h.GenerateKeyPair(h.session, mechanism(pkcs11.CKM_EC_KEY_PAIR_GEN, nil), attributes(pkcs11.CKA_EC_PARAMS, params), nil)
		check(t, err)
		var points [2][]byte
		for bare := range points {
			h.card.Set(BareECPoints, bare)
			got, err := h.GetAttributeValue(h.session, public, attributes(pkcs11.CKA_EC_POINT, nil))
			check(t, err)
			points[bare] = got[0].Value
		}
		if wrapped, _ := asn1.Marshal(points[1]); len(points[1]) != pointSize || !bytes.Equal(wrapped, points[0]) {
			t.Errorf("wrapped %x, bare %x", points[0], points[1])
		}
	}
}

func TestWrongSignatures(t *testing.T) {
	h := load(t, cardWithKeys(t))
	h.card.Set(WrongNext, 2)
	for i, wantRight := range []bool{false, false, true} {
		err := rsa.VerifyPKCS1v15(&rsaKeys()["small"].PublicKey, 0, message, h.sign("small"))
		if (err == nil) != wantRight {
			t.Errorf("signature %d: %v", i, err)
		}
	}
}

func TestPINLockout(t *testing.T) {
	h := load(t, Simulated(t, "web"))
	check(t, h.Logout(h.session))
	h.card.Set(PINLimit, 2)
	for _, want := range []uint{pkcs11.CKF_USER_PIN_FINAL_TRY, pkcs11.CKF_USER_PIN_LOCKED} {
		wantCode(t, h.Login(h.session, pkcs11.CKU_USER, "not the PIN"), pkcs11.CKR_PIN_INCORRECT)
		info, err := h.GetTokenInfo(h.slot)
		check(t, err)
		if got := info.Flags & (pkcs11.CKF_USER_PIN_FINAL_TRY | pkcs11.CKF_USER_PIN_LOCKED); got != want {
			t.Errorf("flags %#x, want %#x", got, want)
		}
	}
	wantCode(t, h.Login(h.session, pkcs11.CKU_USER, PIN), pkcs11.CKR_PIN_LOCKED)
	h.card.want(Logins, 4)
	h.card.want(BadLogins, 3)
}

func TestSessionLimitSpansProcesses(t *testing.T) {
	h := load(t, cardWithKeys(t))
	h.card.Set(MaxSessions, 1)
	if err := signElsewhere(h.card.Module); err == nil || !strings.Contains(err.Error(), "CKR_SESSION_COUNT") {
		t.Fatalf("a second session: %v", err)
	}
	check(t, h.CloseSession(h.session))
	check(t, signElsewhere(h.card.Module))
	h.card.want(PeakSessions, 1)
}

func TestDropRenumbersObjects(t *testing.T) {
	h := load(t, cardWithKeys(t))
	small := h.key("small")
	_, err := h.importAES()
	check(t, err)
	h.card.DropSessions()
	h.card.want(Sessions, 0)
	h.card.want(SessionObjects, 0)
	_, err = h.signOn(h.session, small)
	wantCode(t, err, pkcs11.CKR_SESSION_HANDLE_INVALID)

	h.logIn()
	if large := h.key("large"); large != small {
		t.Errorf("handle %d was not given to the next key found, which got %d", small, large)
	}
}

func TestRemoval(t *testing.T) {
	h := load(t, cardWithKeys(t))
	h.card.Set(Removed, 1)
	_, err := h.GetSessionInfo(h.session)
	wantCode(t, err, pkcs11.CKR_DEVICE_REMOVED)
	_, err = h.GetTokenInfo(h.slot)
	wantCode(t, err, pkcs11.CKR_TOKEN_NOT_PRESENT)
	if slots, _ := h.GetSlotList(true); len(slots) != 0 {
		t.Errorf("slots with a token: %v", slots)
	}
	h.card.Set(Removed, 0)
	h.logIn()
	h.sign("small")
}

func TestHangs(t *testing.T) {
	h := load(t, cardWithKeys(t))
	key := h.key("small")
	for i, s := range []Switch{Hang, HangNext} {
		stuck := h.open()
		h.card.Set(s, 1)
		done := make(chan error)
		go func() {
			_, err := h.signOn(stuck, key)
			done <- err
		}()
		h.card.await(Hung, i+1)
		h.card.want(Operations, i)
		if s == HangNext {
			h.sign("small")
			h.card.want(Overlaps, 0)
			_, err := h.GetSessionInfo(stuck)
			check(t, err)
			h.card.want(Overlaps, 1)
		}
		h.card.Release()
		check(t, <-done)
	}
}

func TestCrashLosesSessionsButNotCounters(t *testing.T) {
	card := cardWithKeys(t, "ncp")
	check(t, signElsewhere(card.Module))
	card.Set(CrashNext, 1)
	if err := signElsewhere(card.Module); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Fatalf("no crash: %v", err)
	}
	card.want(Sessions, 0)
	check(t, signElsewhere(card.Module))
	if got := card.counter("ncp", "rsaprivate"); got != 2 {
		t.Errorf("rsaprivate = %d, want 2", got)
	}
}

// Only lower bounds are checked, which a loaded machine cannot break.
func TestDelays(t *testing.T) {
	const delay, callers = 30 * time.Millisecond, 6
	h := load(t, cardWithKeys(t))
	key := h.key("small")
	h.card.Set(LatencyMicros, int(delay.Microseconds()))
	h.card.Set(Engines, 2)
	start := time.Now()
	var wg sync.WaitGroup
	for range callers {
		session := h.open()
		wg.Go(func() {
			if _, err := h.signOn(session, key); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if took := time.Since(start); took < callers/2*delay {
		t.Errorf("%d operations on two engines took only %v", callers, took)
	}

	h.card.Set(KeygenMicros, int(delay.Microseconds()))
	start = time.Now()
	_, err := h.GenerateKey(h.session, mechanism(pkcs11.CKM_AES_KEY_GEN, nil), attributes(pkcs11.CKA_VALUE_LEN, 16))
	check(t, err)
	if took := time.Since(start); took < delay {
		t.Errorf("key generation took only %v", took)
	}
}
