package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func compareLibp11(b *bench) error {
	engines, _ := filepath.Glob("/usr/lib/*/engines-3/pkcs11.so")
	if len(engines) == 0 {
		return errors.New("libp11 is missing: install the package libengine-pkcs11-openssl")
	}
	token, d, err := b.softHSM()
	if err != nil {
		return err
	}
	identity, err := proxytest.Certify(b.dir, keyName, rsaKey())
	if err != nil {
		return err
	}
	options := proxytest.Options{Snippet: "nginx-engine.conf", Identity: identity, Workers: 4 * cores,
		Edit: engineKey("p11accel", keyName)}
	ours, err := b.proxy(d, options)
	if err != nil {
		return err
	}

	if err := giveToWorkers(token.Dir); err != nil {
		return err
	}
	options.Edit = engineKey("pkcs11", token.URI(keyName)+";type=private;pin-value="+hsmtest.PIN)
	options.Env = []string{token.Env(), "OPENSSL_ENGINES=" + filepath.Dir(engines[0]), "PKCS11_MODULE_PATH=" + token.Module}
	theirs, err := b.proxy(nil, options)
	if err != nil {
		return err
	}
	r := row{measure: "nginx, RSA-2048 key in SoftHSM", unit: handshakes, peer: "nginx with libp11"}
	return b.versus(r, b.handshakeRate(ours, d, "rsaprivate"), b.handshakeRate(theirs, nil, ""))
}

// engineKey returns an edit that has nginx take its key from an ENGINE.
func engineKey(engine, key string) func(string) string {
	return strings.NewReplacer(
		"ssl_engine p11accel;", fmt.Sprintf("env SOFTHSM2_CONF;\nssl_engine %s;", engine),
		"/etc/ssl/www.key", fmt.Sprintf(`"engine:%s:%s"`, engine, key),
	).Replace
}

// giveToWorkers is needed because libp11 loads the token in every worker.
func giveToWorkers(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return daemontest.Run(exec.Command("chown", "-R", proxytest.WorkerUser, dir)).Err
}
