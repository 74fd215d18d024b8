package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

// measureSearch times the search that each program pays for when it loads the module.
func measureSearch(b *bench) error {
	count := 20000
	if b.quick {
		count = 1000
	}
	id, err := proxytest.NewIdentity(b.dir, keyName, proxytest.P256)
	if err != nil {
		return err
	}
	var config strings.Builder
	fmt.Fprintf(&config, "keys:\n  - {name: %s, file: %q}\n", keyName, id.KeyFile)
	for i := range count - 1 {
		fmt.Fprintf(&config, "  - {name: key%d, file: %q}\n", i, id.KeyFile)
	}
	d, err := b.daemon(config.String())
	if err != nil {
		return err
	}
	if err := os.Setenv("P11ACCEL_SOCKET", d.Socket); err != nil {
		return err
	}
	defer os.Unsetenv("P11ACCEL_SOCKET")

	// The module reads its settings once and is never unloaded, so this daemon needs a copy of its own.
	library, err := os.ReadFile(filepath.Join(b.lib, "pkcs11", "p11accel.so"))
	if err != nil {
		return err
	}
	path := filepath.Join(b.dir, "p11accel.so")
	if err := os.WriteFile(path, library, 0o700); err != nil {
		return err
	}
	module := pkcs11.New(path)
	if module == nil {
		return fmt.Errorf("cannot load %s", path)
	}
	times, err := b.interleave(func() (float64, error) { return firstSearch(module) })
	if err != nil {
		return err
	}
	b.add(row{measure: "PKCS#11 module: first search of " + figure(float64(count)) + " keys", unit: "s",
		lowerIsBetter: true, target: 0.3, ours: times[0]})
	return nil
}

func firstSearch(module *pkcs11.Ctx) (seconds float64, err error) {
	if err := module.Initialize(); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, module.Finalize()) }() // which forgets every object
	slots, err := module.GetSlotList(true)
	if err != nil || len(slots) == 0 {
		return 0, errors.Join(errors.New("the module has no token"), err)
	}
	session, err := module.OpenSession(slots[0], pkcs11.CKF_SERIAL_SESSION)
	if err != nil {
		return 0, err
	}
	start := time.Now()
	_, err = findKey(module, session, "")
	return time.Since(start).Seconds(), err
}
