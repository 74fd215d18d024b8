package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/internal/meter"
)

// moduleSigners loads a PKCS#11 module into this process, with one NAME=value
// setting, and returns n callers that sign in sessions of their own.
func (b *bench) moduleSigners(path, setting, pin string, n int) ([]meter.Call, error) {
	name, value, _ := strings.Cut(setting, "=")
	if err := os.Setenv(name, value); err != nil {
		return nil, err
	}
	defer os.Unsetenv(name)
	module := pkcs11.New(path)
	if module == nil {
		return nil, fmt.Errorf("cannot load %s", path)
	}
	if err := module.Initialize(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	b.atEnd(module.Finalize)
	slots, err := module.GetSlotList(true)
	if err != nil || len(slots) == 0 {
		return nil, errors.Join(fmt.Errorf("%s has no token", path), err)
	}

	var key pkcs11.ObjectHandle
	mechanism := []*pkcs11.Mechanism{pkcs11.NewMechanism(pkcs11.CKM_RSA_PKCS, nil)}
	calls := make([]meter.Call, n)
	for i := range calls {
		session, err := module.OpenSession(slots[0], pkcs11.CKF_SERIAL_SESSION)
		if err == nil && i == 0 {
			key, err = findKey(module, session, pin)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		calls[i] = func(context.Context) error {
			if err := module.SignInit(session, mechanism, key); err != nil {
				return err
			}
			_, err := module.Sign(session, digest)
			return err
		}
	}
	_, err = meter.Run(b.ctx, 0, calls...)
	return calls, err
}

func findKey(module *pkcs11.Ctx, session pkcs11.SessionHandle, pin string) (pkcs11.ObjectHandle, error) {
	if pin != "" {
		if err := module.Login(session, pkcs11.CKU_USER, pin); err != nil {
			return 0, err
		}
	}
	if err := module.FindObjectsInit(session, []*pkcs11.Attribute{
		pkcs11.NewAttribute(pkcs11.CKA_CLASS, pkcs11.CKO_PRIVATE_KEY),
		pkcs11.NewAttribute(pkcs11.CKA_LABEL, keyName),
	}); err != nil {
		return 0, err
	}
	keys, _, err := module.FindObjects(session, 1)
	if err != nil || len(keys) == 0 {
		return 0, errors.Join(fmt.Errorf("no key is labelled %s", keyName), err)
	}
	return keys[0], module.FindObjectsFinal(session)
}
