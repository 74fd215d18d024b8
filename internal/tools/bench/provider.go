package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func compareProvider(b *bench) error {
	d, err := b.daemon("")
	if err != nil {
		return err
	}
	conf, err := proxytest.OpenSSLConf("openssl-provider.cnf", b.lib, d.Socket)
	if err != nil {
		return err
	}
	confPath := filepath.Join(b.dir, "openssl.cnf")
	if err := os.WriteFile(confPath, []byte(conf), 0o644); err != nil {
		return err
	}
	binary, err := findOpenSSL4()
	missing := errors.Is(err, exec.ErrNotFound)
	if err != nil && !missing {
		return err
	}
	ours := meter.OpenSSL{Binary: binary, Processes: saturating, Env: []string{"OPENSSL_CONF=" + confPath}}
	theirs := meter.OpenSSL{Binary: binary, Processes: cores}

	const measure = "RSA-%d, provider, %s, %d processes"
	for _, bits := range rsaSizes {
		r := row{measure: fmt.Sprintf(measure, bits, "IFMA kernel", saturating), unit: signatures,
			peer: "OpenSSL 4.0 on every core", target: 1.2}
		if missing {
			b.skip(r, "OpenSSL 4.0 needs micromamba")
			continue
		}
		if !cpu.HasIFMA() {
			b.skip(r, needsIFMA)
			r.measure, r.target = fmt.Sprintf(measure, bits, "without IFMA", saturating), 0
		}
		if err := b.versus(r, b.opensslOffloaded(d, ours, bits), b.opensslAlone(theirs, bits)); err != nil {
			return err
		}
	}
	return nil
}

// openssl4 is relative to the checkout, because make knows its rule by that name only.
const openssl4 = "build/conda/openssl4/bin/openssl"

// findOpenSSL4 installs it under build/ if need be.
func findOpenSSL4() (string, error) {
	root, err := daemontest.Root()
	if err != nil {
		return "", err
	}
	binary := filepath.Join(root, openssl4)
	if _, err := os.Stat(binary); err == nil {
		return binary, nil
	}
	if _, err := exec.LookPath("micromamba"); err != nil {
		return "", err
	}
	_, err = daemontest.Make(openssl4)
	return binary, err
}
