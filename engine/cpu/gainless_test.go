package cpu

import (
	"strings"
	"testing"
)

func TestGainlessFollowsTheKernels(t *testing.T) {
	const (
		between = "RSA of 2049 to 3071 bits, RSA of 3073 to 4095 bits, RSA over 4096 bits"
		curves  = ", P-256, P-384?, P-521?"
	)
	for _, c := range []struct {
		ways    map[int]rsaWay
		hasIFMA bool
		want    string
	}{
		{nil, false, "RSA"},
		{map[int]rsaWay{2048: otherKernel, 3072: otherKernel, 4096: otherKernel}, false, "RSA under 2048 bits, " + between},
		{map[int]rsaWay{2048: ifmaKernel, 3072: ifmaKernel, 4096: ifmaKernel}, true, "RSA under 2048 bits, " + between},
		{map[int]rsaWay{2048: otherKernel, 4096: ifmaKernel}, true, "RSA under 2048 bits, RSA-2048?, RSA of 2049 to 4095 bits, RSA over 4096 bits"},
	} {
		var names []string
		for _, g := range gainless(func(bits int) rsaWay { return c.ways[bits] }, c.hasIFMA) {
			names = append(names, g.String()+map[bool]string{true: "?"}[g.IfTuned])
		}
		if got := strings.Join(names, ", "); got != c.want+curves {
			t.Errorf("%v, IFMA %t: %s", c.ways, c.hasIFMA, got)
		}
	}
}
