package backup

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"filippo.io/age/armor"

	"github.com/p11accel/p11accel/internal/regular"
)

// ParseRecipient reads an age or SSH public key. Its errors never quote the text, which may be a secret given by mistake.
func ParseRecipient(text string) (age.Recipient, error) {
	switch text = strings.TrimSpace(text); {
	case strings.Contains(strings.ToUpper(text), "AGE-SECRET-KEY-"):
		return nil, errors.New("that is a secret identity, which does not belong on this host: give its public key, which `age-keygen -y FILE` prints")
	case strings.HasPrefix(text, "ssh-"):
		if r, err := agessh.ParseRecipient(text); err == nil {
			return r, nil
		}
	default:
		if all, err := age.ParseRecipients(strings.NewReader(text)); err == nil && len(all) == 1 {
			return all[0], nil
		}
	}
	return nil, errors.New("that is not an age recipient: give the whole public key that age-keygen prints, which starts with age1, or an ssh-ed25519 or ssh-rsa one")
}

// ReadIdentities reads a file that age-keygen made, or an SSH private key. It may be a pipe.
func ReadIdentities(path string) ([]age.Identity, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, 1<<20))
	defer clear(data)
	if err != nil {
		return nil, err
	}
	switch text := bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff"))); {
	case isAge(text):
		return nil, fmt.Errorf("%s is itself encrypted: if it is an identity, pass it as `age -d FILE | p11accel key restore BACKUP --identity -`", path)
	case bytes.HasPrefix(text, []byte("-----BEGIN")):
		if identity, err := agessh.ParseIdentity(text); err == nil {
			return []age.Identity{identity}, nil
		}
		return nil, fmt.Errorf("%s is not an Ed25519 or RSA key of SSH's, or has a passphrase: remove that from a copy with `ssh-keygen -p -f COPY`", path)
	default:
		if identities, err := age.ParseIdentities(bytes.NewReader(text)); err == nil {
			return identities, nil
		}
	}
	return nil, fmt.Errorf("%s is not an age identity: name the file that age-keygen made, which has a line that starts with AGE-SECRET-KEY-", path)
}

const ageHeader = "age-encryption.org/"

func isAge(beginning []byte) bool {
	return bytes.HasPrefix(beginning, []byte(ageHeader)) || bytes.HasPrefix(beginning, []byte(armor.Header))
}

func dearmored(r io.Reader) io.Reader {
	buffered := bufio.NewReader(r)
	if beginning, _ := buffered.Peek(len(armor.Header)); string(beginning) == armor.Header {
		return armor.NewReader(buffered)
	}
	return buffered
}

// CheckReplaceable refuses a path that has anything but an earlier backup, such as the identity itself.
func CheckReplaceable(path string) error {
	file, err := regular.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if beginning, _ := bufio.NewReader(file).Peek(len(armor.Header)); len(beginning) > 0 && !isAge(beginning) {
		return fmt.Errorf("%s exists and is not an age file, so it is left as it is: choose another", path)
	}
	return nil
}
