package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func compareScraped(b *bench) error {
	keys := 1000
	if b.quick {
		keys = 50
	}
	token, err := b.fullToken(keys)
	if err != nil {
		return err
	}
	address, err := freeAddress()
	if err != nil {
		return err
	}
	var config strings.Builder
	fmt.Fprintf(&config, "metrics: {listen: %q}\nproviders:\n%skeys:\n", address, tokenEntry(token))
	for i := range keys {
		fmt.Fprintf(&config, "  - {name: %s, uri: %q}\n", nthKey(i), token.URI(nthKey(i)))
	}

	if _, err := daemontest.Binary(); err != nil { // its first use builds it
		return err
	}
	began := time.Now()
	d, err := b.daemon(config.String(), token.Env())
	if err != nil {
		return err
	}
	c, err := b.dial(d)
	if err != nil {
		return err
	}
	for i := range keys { // in turn, as a proxy that starts does
		if _, err := c.OpenKey(b.ctx, nthKey(i)); err != nil {
			return err
		}
	}
	load := figure(float64(keys)) + " keys on SoftHSM"
	b.add(row{measure: "Start and open each of " + load, unit: "s", lowerIsBetter: true, ours: samples{time.Since(began).Seconds()}})

	calls, err := b.signers(d, 2*cores, openNamedKey)
	if err != nil {
		return err
	}
	r := row{measure: "RSA-2048, " + load + ", scraped every second", unit: signatures, peer: "unscraped", target: 0.9}
	return b.versusFor(time.Second, r, b.scraped(d, address, b.rate(calls...)), b.rate(calls...))
}

func freeAddress() (string, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return free.Addr().String(), free.Close()
}

func nthKey(i int) string {
	if i == 0 {
		return keyName
	}
	return fmt.Sprint("key", i)
}

// scraped takes a sample while the daemon is scraped, at its start and every second.
func (b *bench) scraped(d *daemontest.Daemon, address string, sample sampler) sampler {
	return func() (float64, error) {
		ctx, stop := context.WithTimeout(b.ctx, b.period-time.Millisecond)
		defer stop()
		scrapes := make(chan error)
		go func() {
			var err error
			for tick := time.Tick(time.Second); err == nil && ctx.Err() == nil; {
				err = scrape(d, address)
				select {
				case <-tick:
				case <-ctx.Done():
				}
			}
			scrapes <- err
		}()
		value, err := sample()
		return value, errors.Join(err, <-scrapes)
	}
}

func scrape(d *daemontest.Daemon, address string) error {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}
	response, err := client.Get("http://" + address + "/metrics")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode != http.StatusOK {
		return errors.Join(fmt.Errorf("/metrics answered %s", response.Status), err)
	}
	return d.Run("status").Err
}

// fullToken returns a token with rsaKey, and P-256 pairs to make up this many keys.
func (b *bench) fullToken(keys int) (_ *hsmtest.Token, err error) {
	// SoftHSM rewrites an object's file for each attribute, which takes minutes on a disk.
	dir, err := os.MkdirTemp("/dev/shm", "p11accel-bench")
	if err != nil {
		dir = filepath.Join(b.dir, "softhsm")
	}
	b.atEnd(func() error { return os.RemoveAll(dir) })
	store, err := hsmtest.NewStore(dir)
	if err != nil {
		return nil, err
	}
	token, err := store.NewToken("bench")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(token.Import(keyName, rsaKey()), os.Setenv("SOFTHSM2_CONF", store.Config)); err != nil {
		return nil, err
	}
	defer os.Unsetenv("SOFTHSM2_CONF")
	module := pkcs11.New(store.Module)
	if module == nil {
		return nil, fmt.Errorf("cannot load %s", store.Module)
	}
	if err := module.Initialize(); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, module.Finalize()) }()
	slots, err := module.GetSlotList(true)
	if err != nil {
		return nil, err
	}
	session, err := module.OpenSession(slots[0], pkcs11.CKF_SERIAL_SESSION|pkcs11.CKF_RW_SESSION)
	if err == nil {
		err = module.Login(session, pkcs11.CKU_USER, hsmtest.PIN)
	}
	mechanism := []*pkcs11.Mechanism{pkcs11.NewMechanism(pkcs11.CKM_EC_KEY_PAIR_GEN, nil)}
	p256 := pkcs11.NewAttribute(pkcs11.CKA_EC_PARAMS, "\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07")
	for i := 1; i < keys && err == nil; i++ {
		both := []*pkcs11.Attribute{pkcs11.NewAttribute(pkcs11.CKA_TOKEN, true),
			pkcs11.NewAttribute(pkcs11.CKA_LABEL, nthKey(i)), pkcs11.NewAttribute(pkcs11.CKA_ID, nthKey(i))}
		_, _, err = module.GenerateKeyPair(session, mechanism, append(both, p256), both)
		err = errors.Join(err, b.ctx.Err())
	}
	return token, err
}
