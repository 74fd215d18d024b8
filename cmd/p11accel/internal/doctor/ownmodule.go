package doctor

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/eclipse-keypont/crypto11"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/apart"
	"github.com/p11accel/p11accel/engine/op"
)

// TryCommand is the hidden command that runs [TryModule].
const TryCommand = "try-module"

// A moduleTrial is the installed module, and a named key to sign with, if there is one.
type moduleTrial struct {
	Module, Key string
	SPKI        []byte
}

// checkOwnModule uses p11accel's PKCS#11 module through a client that shares no code with it.
func (e *exam) checkOwnModule() {
	e.check = "pkcs11"
	path := findOwnModule()
	_, err := os.Stat(path)
	switch {
	case path == "":
		e.report(Note, "if a PKCS#11 program is to use the daemon, install the package or run `make install`", "the PKCS#11 module is not installed")
		return
	case err != nil:
		e.report(Warning, reinstallFix+"; or correct `module:` in p11-kit's "+id+".module", "p11-kit looks for the PKCS#11 module at %s, which is missing", path)
		return
	case e.status == nil:
		e.report(OK, "", "the PKCS#11 module is at %s", path)
		return
	}
	try := func(trial moduleTrial) error {
		_, err := apart.Ask[moduleTrial, bool](e.ctx, patience, TryCommand, path, trial, append(os.Environ(), "P11ACCEL_SOCKET="+e.socket, "P11ACCEL_OPTIONAL=no"))
		return err
	}
	if err := try(moduleTrial{Module: path}); err != nil {
		e.report(Failure, reinstallFix, "crypto11 cannot use the PKCS#11 module at %s: %v", path, err)
		return
	}
	i := slices.IndexFunc(e.keys, func(k op.KeyInfo) bool {
		return k.Uses&op.UseSign != 0 && k.SPKI != nil && (k.Key.Type == op.KeyRSA || k.Key.Type.Curve() != nil)
	})
	if i < 0 {
		e.report(OK, "", "crypto11 reaches the daemon through the PKCS#11 module at %s; there is no named key to sign with", path)
	} else if err := try(moduleTrial{path, e.keys[i].Name, e.keys[i].SPKI}); err != nil {
		e.report(Warning, e.signingFix(e.keys[i].Name), "crypto11 cannot sign with key %q through the PKCS#11 module at %s: %v", e.keys[i].Name, path, err)
	} else {
		e.report(OK, "", "crypto11 signs with key %q through the PKCS#11 module at %s", e.keys[i].Name, path)
	}
}

// signingFix suspects the daemon first, since PKCS#11 passes on no reason for a refusal.
func (e *exam) signingFix(key string) string {
	if e.status.RequireHardware {
		return "require_hardware may refuse the key: run `p11accel verify --key " + shellWord(key) + "`"
	}
	return "run `p11accel key show " + shellWord(key) + "` and `p11accel engine -t`, which name the key's or the provider's fault"
}

// findOwnModule prefers the module that was installed with this binary, and then the one that p11-kit names.
func findOwnModule() string {
	if self, err := os.Executable(); err == nil {
		for _, lib := range []string{"lib", "lib64", "lib/*"} {
			if found, _ := filepath.Glob(filepath.Join(filepath.Dir(self), "..", lib, "pkcs11", libraryFile)); len(found) > 0 { // a bad pattern matches nothing
				return found[0]
			}
		}
	}
	for _, folder := range p11KitFolders {
		if module := registeredModule(filepath.Join(folder, id+".module")); filepath.IsAbs(module) {
			return module
		}
	}
	return ""
}

// TryModule reads a trial from standard input, and answers how it went.
func TryModule() error {
	return apart.Answer(func(trial moduleTrial) (bool, error) {
		err := trial.run()
		return err == nil, err
	})
}

func (t moduleTrial) run() error {
	client, err := crypto11.Configure(&crypto11.Config{Path: t.Module, TokenLabel: id, LoginNotSupported: true, MaxSessions: 2})
	if err != nil {
		return err
	}
	defer client.Close()
	if t.Key == "" {
		random, err := client.NewRandomReader()
		if err == nil {
			_, err = io.ReadFull(random, make([]byte, 32))
		}
		return err
	}
	signer, err := client.FindKeyPair(nil, []byte(t.Key))
	if err != nil {
		return err
	}
	if signer == nil {
		return errors.New("the module does not show it")
	}
	if spki, err := x509.MarshalPKIXPublicKey(signer.Public()); err != nil || !bytes.Equal(spki, t.SPKI) {
		return errors.New("the module shows another public key than the daemon has")
	}
	return signAndVerify(signer)
}

// signAndVerify tries what TLS may ask until the key does one of them, since its token may allow no other.
func signAndVerify(signer crypto.Signer) (first error) {
	for _, h := range []crypto.Hash{crypto.SHA256, crypto.SHA384, crypto.SHA512} {
		sum := h.New()
		fmt.Fprint(sum, "p11accel doctor is trying this key. This message means nothing else.")
		digest, options := sum.Sum(nil), []crypto.SignerOpts{h}
		if _, isRSA := signer.Public().(*rsa.PublicKey); isRSA {
			options = append(options, &rsa.PSSOptions{Hash: h, SaltLength: rsa.PSSSaltLengthEqualsHash})
		}
		for _, o := range options {
			signature, err := signer.Sign(rand.Reader, digest, o)
			if err == nil {
				return verify(signer.Public(), digest, signature, o)
			}
			if first == nil {
				first = err
			}
		}
	}
	return first
}

func verify(key crypto.PublicKey, digest, signature []byte, o crypto.SignerOpts) error {
	switch public := key.(type) {
	case *rsa.PublicKey:
		if pss, ok := o.(*rsa.PSSOptions); ok {
			return rsa.VerifyPSS(public, o.HashFunc(), digest, signature, pss)
		}
		return rsa.VerifyPKCS1v15(public, o.HashFunc(), digest, signature)
	case *ecdsa.PublicKey:
		if ecdsa.VerifyASN1(public, digest, signature) {
			return nil
		}
	}
	return errors.New("the signature does not verify")
}
