package keyfile

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/p11accel/p11accel/engine/op"
)

const openSSHMagic = "openssh-key-v1\x00"

// bcryptRound is what one round of OpenSSH's derivation counts for, in rounds of a hash.
const bcryptRound = 10_000

// openSSH reads the contents of an OPENSSH PRIVATE KEY block.
func (u *unlocker) openSSH(contents []byte) (op.Key, error) {
	var header struct {
		Cipher, Derivation string
		Options            []byte
		Keys               uint32
		Public             []byte
		Rest               []byte `ssh:"rest"`
	}
	var public struct {
		Type string
		Rest []byte `ssh:"rest"`
	}
	var options struct {
		Salt   []byte
		Rounds uint32
	}
	body, ok := bytes.CutPrefix(contents, []byte(openSSHMagic))
	if !ok || ssh.Unmarshal(body, &header) != nil || ssh.Unmarshal(header.Public, &public) != nil ||
		header.Cipher != "none" && ssh.Unmarshal(header.Options, &options) != nil || len(header.Rest) > maxBits {
		return op.Key{}, errDamaged
	}
	const encryptAgain = "ssh-keygen -p -Z aes256-ctr -a 16 -f COPY"
	switch {
	case strings.HasPrefix(public.Type, "sk-"):
		return op.Key{}, op.ErrUnsupported.Errorf("this is OpenSSH's handle for a key that stays in a FIDO security key: make another with `p11accel key generate NAME`")
	case public.Type == "ssh-dss":
		return op.Key{}, op.ErrUnsupported.Errorf("DSA keys in OpenSSH's format are not read: convert a copy with `ssh-keygen -p -m PKCS8 -f COPY`")
	case header.Cipher != "none" && header.Cipher != "aes256-ctr" && header.Cipher != "aes256-cbc":
		return op.Key{}, advise(schemeError("this OpenSSH key has a cipher other than aes256-ctr or aes256-cbc"), encryptAgain)
	}

	text := encodePEM("OPENSSH PRIVATE KEY", contents)
	defer clear(text)
	var key op.Key
	open := func(private any, err error) error {
		if errors.Is(err, x509.IncorrectPasswordError) {
			return errWrongPassphrase
		} else if err != nil {
			return errDamaged
		}
		if pointer, ok := private.(*ed25519.PrivateKey); ok {
			private = *pointer
		}
		der, err := x509.MarshalPKCS8PrivateKey(private)
		if err != nil {
			return errDamaged
		}
		defer clear(der)
		key, err = parsePrivate(der)
		return err
	}
	var err error
	if header.Cipher != "none" {
		err = u.try(lock{rounds: int(options.Rounds) * bcryptRound}, func(secret []byte) error {
			if len(secret) == 0 { // OpenSSH takes that for no encryption
				return errWrongPassphrase
			}
			return open(ssh.ParseRawPrivateKeyWithPassphrase(text, secret))
		})
	} else if err = open(ssh.ParseRawPrivateKey(text)); errors.Is(err, errWrongPassphrase) {
		err = errDamaged
	}
	return key, advise(err, encryptAgain)
}

func isOpenSSH(block *pem.Block) bool {
	return block.Type == "OPENSSH PRIVATE KEY" || bytes.HasPrefix(block.Bytes, []byte(openSSHMagic))
}
