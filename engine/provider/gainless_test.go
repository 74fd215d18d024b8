package provider

import (
	"fmt"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

func TestOutside(t *testing.T) {
	for _, c := range []struct {
		from, to int
		takes    Capability
		want     string
	}{
		{1, AnyBits, Capability{}, "[]"},
		{1, AnyBits, Capability{MinBits: 1024, MaxBits: 4096}, "[RSA under 1024 bits RSA over 4096 bits]"},
		{1, 2047, Capability{MinBits: 2048}, "[RSA under 2048 bits]"},
		{2049, 3071, Capability{MaxBits: 2048}, "[RSA of 2049 to 3071 bits]"},
		{2048, 2048, Capability{MinBits: 2048, MaxBits: 2048}, "[]"},
	} {
		if got := fmt.Sprint(Gainless{Algorithm: op.RSA, MinBits: c.from, MaxBits: c.to}.Outside(c.takes)); got != c.want {
			t.Errorf("%d to %d outside %+v: %s", c.from, c.to, c.takes, got)
		}
	}
}
