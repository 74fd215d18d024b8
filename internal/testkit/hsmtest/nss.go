package hsmtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// An NSSToken is a throwaway database for NSS's softokn module.
type NSSToken struct {
	Module  string
	Label   string
	PINFile string // holds [PIN] and a line feed
	// InitString is what softokn wants as pReserved in C_Initialize.
	InitString string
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
		Label:      "NSS Certificate DB",
		PINFile:    filepath.Join(dir, "nss.pin"),
		InitString: fmt.Sprintf("configdir='sql:%s' certPrefix='' keyPrefix='' secmod='' flags=", dir),
	}
	if err := os.WriteFile(t.PINFile, []byte(PIN+"\n"), 0o600); err != nil {
		return nil, err
	}
	if _, err := output(exec.Command("certutil", "-N", "-d", "sql:"+dir, "-f", t.PINFile)); err != nil {
		return nil, err
	}
	return t, nil
}
