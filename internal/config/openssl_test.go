package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func openSSLFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "p11accel.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestOpenSSLSettings(t *testing.T) {
	path := openSSLFile(t, `providers:
  - {name: a, type: openssl, engine: lib/e.so, options: {Z_FIRST: 007, BARE: , a: "x=y"}}
  - {name: b, type: openssl, provider: tpm2}
keys: [{name: k, load: "handle:1"}, {name: l, load: two, providers: [b]}]
`)
	c, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	a, b := c.Providers[0], c.Providers[1]
	if a.Engine != filepath.Join(filepath.Dir(path), "lib/e.so") || b.Provider != "tpm2" || !slices.Equal(a.Options, []string{"Z_FIRST=007", "BARE=", "a=x=y"}) ||
		!slices.Equal(a.Held, []string{"handle:1"}) || !slices.Equal(b.Held, []string{"handle:1", "two"}) {
		t.Errorf("%+v", c.Providers)
	}
}

func TestOpenSSLMistakes(t *testing.T) {
	const entry = "providers: [{name: a, type: openssl, "
	for text, want := range map[string]string{
		entry + "}]":                                                       "missing: give the id or path",
		entry + "engine: a, provider: b}]":                                 "keep one",
		entry + "provider: p11accel}]":                                     "p11accel's own",
		entry + "engine: a b}]":                                            "neither an id",
		entry + "engine: a, token: b}]":                                    "only a provider of type pkcs11",
		entry + "engine: a, options: {PIN: 1}}]":                           "pin_file",
		entry + `provider: a, options: {b: "c\nd"}}]`:                      "control character",
		entry + "provider: a, options: {module: b}}]":                      "sets this itself",
		entry + "engine: absent}]":                                         "absent.so: no such file",
		entry + "engine: pkcs11, options: {MODULE_PATH: /absent.so}}]":     "PKCS#11 module that cannot be found",
		entry + "engine: /bin/sh}]":                                        "has no bind_engine",
		"keys: [{name: k, load: x}]":                                       "none of the key's providers has type openssl",
		"providers: [{name: a, type: cpu, options: {a: b}}]":               "only a provider of type openssl",
		entry + "engine: a}]\nkeys: [{name: k, load: x, file: y}]":         "keep one",
		entry + "engine: a}]\nkeys: [{name: k, uri: \"pkcs11:object=k\"}]": "write load in place of uri",
	} {
		if problems := Check(openSSLFile(t, text)); !slices.ContainsFunc(problems, func(p Problem) bool { return strings.Contains(p.Message, want) }) {
			t.Errorf("%s: got %v; want %q", text, problems, want)
		}
	}
}

func TestOpenSSLWithTwoModulesIsOneMistake(t *testing.T) {
	if problems := Check(openSSLFile(t, "providers: [{name: a, type: openssl, engine: b, provider: c}]")); len(problems) != 1 {
		t.Errorf("got %v", problems)
	}
}
