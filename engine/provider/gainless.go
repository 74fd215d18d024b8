package provider

import (
	"fmt"
	"math"

	"github.com/p11accel/p11accel/engine/op"
)

// AnyBits is the MaxBits of a range with no upper end.
const AnyBits = math.MaxInt32

// Gainless is private-key work that a program's own OpenSSL does for less than
// the trip to a provider and back.
type Gainless struct {
	Algorithm        op.Algorithm
	MinBits, MaxBits int
	// IfTuned limits that to an OpenSSL with code of its own for the curve, or IFMA code for RSA of the size.
	IfTuned bool
}

// Outside returns the parts of g whose sizes c does not take.
func (g Gainless) Outside(c Capability) (parts []Gainless) {
	below, above := g, g
	if below.MaxBits = min(g.MaxBits, c.MinBits-1); below.MinBits <= below.MaxBits {
		parts = append(parts, below)
	}
	if above.MinBits = max(g.MinBits, c.MaxBits+1); c.MaxBits != 0 && above.MinBits <= above.MaxBits {
		parts = append(parts, above)
	}
	return parts
}

// String names the keys.
func (g Gainless) String() string {
	switch {
	case g.Algorithm == op.ECDSA && g.MinBits == g.MaxBits:
		return fmt.Sprintf("P-%d", g.MinBits)
	case g.MinBits == g.MaxBits:
		return fmt.Sprintf("%s-%d", g.Algorithm, g.MinBits)
	case g.MinBits <= 1 && g.MaxBits == AnyBits:
		return g.Algorithm.String()
	case g.MinBits <= 1:
		return fmt.Sprintf("%s under %d bits", g.Algorithm, g.MaxBits+1)
	case g.MaxBits == AnyBits:
		return fmt.Sprintf("%s over %d bits", g.Algorithm, g.MinBits-1)
	}
	return fmt.Sprintf("%s of %d to %d bits", g.Algorithm, g.MinBits, g.MaxBits)
}
