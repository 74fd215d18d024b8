package main

import (
	"errors"
	"fmt"
	"strings"
)

// compareAccounting turns on all of the accounting but `key_use: all`. Its cost
// is the same for each request, so the cheapest signature shows it best.
func compareAccounting(b *bench) error {
	for _, key := range []struct{ kind, title string }{{"rsa2048", "RSA-2048"}, {"p256", "P-256"}} {
		address, err := freeAddress()
		if err != nil {
			return err
		}
		const unreached = "1000000/s"
		config := fmt.Sprintf("log: {key_use: summary}\nmetrics: {listen: %q, keys: true}\nlimits: {rate_per_user: %s}\n", address, unreached)
		accounted, err := b.daemon(config)
		if err != nil {
			return err
		}
		plain, err := b.daemon("")
		if err != nil {
			return err
		}
		if err := errors.Join(accounted.Run("key", "generate", keyName, "--type", key.kind, "--rate", unreached).Err,
			plain.Run("key", "generate", keyName, "--type", key.kind).Err); err != nil {
			return err
		}
		ours, errOurs := b.signers(accounted, saturating, openNamedKey)
		theirs, errTheirs := b.signers(plain, saturating, openNamedKey)
		if err := errors.Join(errOurs, errTheirs); err != nil {
			return err
		}
		r := row{measure: "Named " + key.title + ", with key use logged, counted and limited", unit: signatures, peer: "the same without", target: 0.98}
		if err := b.versus(r, b.rate(ours...), b.rate(theirs...)); err != nil {
			return err
		}
		if err := errors.Join(accounted.Stop(), plain.Stop()); err != nil {
			return err
		}
		if !strings.Contains(accounted.Log(), "key use:") {
			return errors.New("no key use was logged")
		}
	}
	return nil
}
