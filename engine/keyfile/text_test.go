package keyfile

import (
	"encoding/hex"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/p11accel/p11accel/engine/op"
)

// asSaved returns a line as editors and shells write it.
func asSaved(line string) (files []string) {
	for _, text := range []string{line, line + "\n", line + "\r\n", line + "\r", line + "\n\n", line + "\r\n \r\n\t", "\n" + line + "\n", line + "\r\n\x1a"} {
		files = append(files, text, "\uFEFF"+text)
		for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
			wide, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
			if files = append(files, wide); text != line {
				files = append(files, wide[2:])
			}
		}
	}
	return files
}

func TestSecretsAsEditorsSaveThem(t *testing.T) {
	t.Chdir(t.TempDir())
	const line = " sésame 4711 "
	key := mustParse(t, content(t, save(t, "key", openssl(t, newP256))), Options{})
	encrypted := openssl(t, "ec -aes128 -in key -passout file:"+save(t, "pass", []byte(line)))
	for _, file := range asSaved(line) {
		if pin, err := ParsePIN([]byte(file)); err != nil || string(pin) != line {
			t.Errorf("the PIN in %q: %q, %v", file, pin, err)
		}
		parsesTo(t, "the passphrase in "+hex.EncodeToString([]byte(file)), encrypted, Options{PassphraseFile: save(t, "pass", []byte(file))}, key)
		isSecret(t, file, op.KeyHMAC, line)
	}
	for _, file := range asSaved(hex.EncodeToString([]byte("sixteen byte key"))) {
		isSecret(t, file, op.KeyAES, "sixteen byte key")
	}
	o := Options{PassphraseFile: save(t, "pass", []byte("\uFEFFsesame\r\n"))}
	parsesTo(t, "the mark that OpenSSL keeps", openssl(t, "ec -aes128 -in key -passout file:pass"), o, key)
}

func isSecret(t *testing.T, file string, kind op.KeyType, want string) File {
	t.Helper()
	f, err := ParseFile([]byte(file), Options{Type: kind})
	if err != nil || string(f.Key.Private[0]) != want {
		t.Errorf("the %s key in %q: %q, %v", kind, file, f.Key.Private, err)
	}
	return f
}

func TestSecretsThatWorkedKeepTheirValue(t *testing.T) {
	for _, file := range []string{
		"\x00\x9c\x01binary\n\n", "\xff\xfe\x41\x53\x42\x54\x43\x55\x44\x56", "\xef\xbb\xbf\x01\x02\x03\x04\r", "two\nlines\n", "w\x00i\x00d\x00e\x00", " spaces ",
	} {
		if f := isSecret(t, file, op.KeyHMAC, file); f.Caution != nil {
			t.Errorf("%q: %v", file, f.Caution)
		}
	}
	isSecret(t, "fourteen bytes\n\n", op.KeyAES, "fourteen bytes\n\n")
	if isSecret(t, "a space \n", op.KeyHMAC, "a space ").Caution == nil {
		t.Error("a final space goes unremarked")
	}
	isSecret(t, "rc4 key\n", op.KeyRC4, "rc4 key\n")
	for file, want := range map[string]string{"\x01\x02\n\n": "\x01\x02\n", "user\npassword\n": "user\npassword", "  \n": "  ", "caf\xe9\r\n": "caf\xe9"} {
		if pin, err := ParsePIN([]byte(file)); err != nil || string(pin) != want {
			t.Errorf("the PIN in %q: %q, %v", file, pin, err)
		}
	}

	// Where the value has changed, the file says so, and how to keep the old one.
	t.Chdir(t.TempDir())
	const file = "open sesame\n\n"
	save(t, "FILE", []byte(file))
	shell(t, advice(t, isSecret(t, file, op.KeyHMAC, "open sesame").Caution, "first release")+" > NEW")
	isSecret(t, string(content(t, "NEW")), op.KeyHMAC, file)
}

func TestFilesThatHoldNoPIN(t *testing.T) {
	for file, want := range map[string]string{
		"": "empty", "\uFEFF\r\n\r\n": "empty", "\xff\xfe": "empty", "\t\n \n": "empty", "\xff\xfe\x00\x004\x00\x00\x00": "UTF-8", strings.Repeat("1", 1025): "1024",
	} {
		if _, err := ParsePIN([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", file, err)
		}
	}
}
