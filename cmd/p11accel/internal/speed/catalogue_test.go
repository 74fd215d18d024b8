package speed

import (
	"fmt"
	"slices"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

func TestCatalogueCoversBothTables(t *testing.T) {
	all := catalogue()
	for _, a := range op.Algorithms() {
		if !slices.ContainsFunc(all, func(c test) bool { return c.algorithm == a }) {
			t.Errorf("no test of %s", a)
		}
	}
	for _, key := range op.KeyTypes() {
		if !slices.ContainsFunc(all, func(c test) bool { return c.key.Type == key || c.algorithm.Info().Secret == key }) {
			t.Errorf("no test with a key of %s", key)
		}
	}
}

func TestKeyTestsKeepOpenSSLsNamesAndNumbers(t *testing.T) {
	tests, err := testsNamed([]string{"rsa", "dsa", "ecdsa", "ffdh"})
	var got string
	for _, c := range tests {
		got += fmt.Sprintf("%s:%d ", c.name, c.number)
	}
	const want = "rsa512:0 rsa1024:1 rsa2048:2 rsa3072:3 rsa4096:4 dsa1024:1 dsa2048:2 " +
		"ecdsap256:3 ecdsap384:4 ecdsap521:5 ffdh2048:0 ffdh3072:1 ffdh4096:2 "
	if err != nil || got != want {
		t.Errorf("got %s, %v", got, err)
	}
}
