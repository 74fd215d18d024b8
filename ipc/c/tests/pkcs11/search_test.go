package pkcs11

import (
	"fmt"
	"maps"
	"testing"

	"github.com/miekg/pkcs11"
)

func keysNumbered(from, to int) string {
	config := "keys:\n"
	for i := from; i < to; i++ {
		config += fmt.Sprintf("  - {name: k%d, file: ec.key}\n", i)
	}
	return config
}

func TestManyKeysKeepTheirHandles(t *testing.T) {
	h := newHost(t, keysNumbered(0, 300))
	t.Setenv("P11ACCEL_SOCKET", h.Socket)
	module := pkcs11.New(h.module)
	check(t, module.Initialize())
	defer func() { check(t, module.Finalize()) }()
	open := func() pkcs11.SessionHandle {
		return must(module.OpenSession(must(module.GetSlotList(true))[0], pkcs11.CKF_SERIAL_SESSION))
	}
	session := open()
	search := func() map[pkcs11.ObjectHandle]string {
		check(t, module.FindObjectsInit(session, nil))
		handles, _, err := module.FindObjects(session, 1000)
		check(t, err)
		check(t, module.FindObjectsFinal(session))
		labels := map[pkcs11.ObjectHandle]string{}
		for _, handle := range handles {
			labels[handle] = string(must(module.GetAttributeValue(session, handle, []*pkcs11.Attribute{{Type: pkcs11.CKA_LABEL}}))[0].Value)
		}
		return labels
	}
	relist := func(from, to int) map[pkcs11.ObjectHandle]string {
		check(t, h.Configure(keysNumbered(from, to)))
		check(t, h.Reload(t.Context()))
		return search()
	}

	first := search()
	other := open()
	own := must(module.CreateObject(other, []*pkcs11.Attribute{
		pkcs11.NewAttribute(pkcs11.CKA_CLASS, pkcs11.CKO_SECRET_KEY), pkcs11.NewAttribute(pkcs11.CKA_KEY_TYPE, pkcs11.CKK_AES),
		pkcs11.NewAttribute(pkcs11.CKA_VALUE, make([]byte, 16)), pkcs11.NewAttribute(pkcs11.CKA_LABEL, "own"),
	}))
	shifted, kept := relist(100, 400), 0
	for handle, label := range shifted {
		if first[handle] == label {
			kept++
		}
	}
	if len(first) != 600 || len(shifted) != 601 || kept != 400 || shifted[own] != "own" {
		t.Errorf("%d objects, then %d, of which %d kept their handles; the session's is %q", len(first), len(shifted), kept, shifted[own])
	}
	check(t, module.CloseSession(other))
	if !maps.Equal(relist(0, 300), first) {
		t.Error("keys that came back did not get their old handles")
	}
}
