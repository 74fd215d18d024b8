package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

// FuzzArguments reads each input as a subject, as a key type, and as kstat's arguments.
func FuzzArguments(f *testing.F) {
	for _, seed := range []string{`/O=A\/B/CN=host`, "O=A,CN=host", "RSA-4096", "ecdsap384", "ncp:0::/^rsa/ 2 5"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if name, err := parseSubject(text); err == nil {
			if slices.Contains(slices.Concat(name.Country, name.Province, name.Locality, name.Organization, name.OrganizationalUnit), "") ||
				name.CommonName != strings.TrimSpace(name.CommonName) {
				t.Errorf("subject %+v", name)
			}
		}
		if key, err := parseKeyType(text, 0); err == nil {
			if again, ok := op.ParseKeyType(key.Type.String()); !ok || again != key.Type || key.Bits < 0 {
				t.Errorf("key %+v", key)
			}
		}
		if q, err := (kstatFlags{}).parse(strings.Fields(text)); err == nil && (len(q.selectors) == 0 || q.count != 1 && q.interval <= 0) {
			t.Errorf("query %+v", q)
		}
	})
}
