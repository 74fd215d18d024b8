package hsmtest

import (
	"fmt"
	"os/exec"
	"path/filepath"
)

// AddMLDSA gives the card PKCS#11 3.2's ML-DSA, with its parameter sets up to the
// highest: 1 is ML-DSA-44, and 3 is ML-DSA-87. It builds a program, so it must run inside the checkout.
func (c *Card) AddMLDSA(highest int) error {
	const program = "github.com/p11accel/p11accel/internal/testkit/hsmtest/mldsa"
	if _, err := output(exec.Command("go", "build", "-buildvcs=false", "-o", filepath.Join(c.dir, "mldsa"), program)); err != nil {
		return fmt.Errorf("building the simulated card's ML-DSA: %w", err)
	}
	return c.Set("mldsa", highest)
}
