package hsmtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// An NSSToken is a throwaway database for NSS's softokn module.
type NSSToken struct {
	Module  string
	Label   string
	PINFile string // holds [PIN] and a line feed
	// InitString is what softokn wants as pReserved in C_Initialize.
	InitString string

	database string
}

// newNSS makes an empty database in dir, which is created if it is missing.
func newNSS(dir string) (*NSSToken, error) {
	module, err := findLibrary("libsoftokn3.so", "libnss3")
	if err != nil {
		return nil, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	t := &NSSToken{
		Module:     module,
		database:   "sql:" + dir,
		Label:      "NSS Certificate DB",
		PINFile:    filepath.Join(dir, "nss.pin"),
		InitString: fmt.Sprintf("configdir='sql:%s' certPrefix='' keyPrefix='' secmod='' flags=", dir),
	}
	if err := os.WriteFile(t.PINFile, []byte(PIN+"\n"), 0o600); err != nil {
		return nil, err
	}
	if _, err := output(exec.Command("certutil", "-N", "-d", t.database, "-f", t.PINFile)); err != nil {
		return nil, err
	}
	return t, nil
}

// Device returns the database as one.
func (token *NSSToken) Device(t testing.TB) *Device {
	d := &Device{Module: token.Module, Label: token.Label, PINFile: token.PINFile, InitString: token.InitString, t: t}
	d.addKey = func(label string) { // certutil would leave the key itself with no label
		path := filepath.Join(t.TempDir(), "key")
		d.run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", "/CN="+label, "-keyout", path, "-out", path+".crt")
		d.run("openssl", "pkcs12", "-export", "-name", label, "-inkey", path, "-in", path+".crt", "-passout", "file:"+token.PINFile, "-out", path+".p12")
		d.run("pk12util", "-i", path+".p12", "-d", token.database, "-k", token.PINFile, "-w", token.PINFile)
	}
	d.labels = func() []string {
		return matches(`(?m)^<.*> +\S+ +\S+ +(?:.*DB:)?(.*)$`, d.run("certutil", "-K", "-d", token.database, "-f", token.PINFile))
	}
	return d
}

// softokn has a second function list for FIPS mode, which needs a module of its own to be found under the usual name.
const fipsModule = `extern unsigned long FC_GetFunctionList(void *list);
unsigned long C_GetFunctionList(void *list) { return FC_GetFunctionList(list); }`

// NSSInFIPSMode returns a softokn database that takes no key in the clear, and lasts as long as the test.
func NSSInFIPSMode(t testing.TB) *NSSToken {
	t.Helper()
	token := NSS(t)
	_, err := output(exec.Command("modutil", "-force", "-dbdir", token.database, "-fips", "true"))
	check(t, err)
	module := filepath.Join(filepath.Dir(token.PINFile), "fips.so")
	cc := exec.Command("cc", "-shared", "-fPIC", "-o", module, "-x", "c", "-", "-x", "none", token.Module, "-Wl,-rpath,"+filepath.Dir(token.Module))
	cc.Stdin = strings.NewReader(fipsModule)
	_, err = output(cc)
	check(t, err)
	token.Module, token.Label = module, "NSS FIPS 140-2 Certificate DB"
	return token
}
