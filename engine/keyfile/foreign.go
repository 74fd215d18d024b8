package keyfile

import (
	"bytes"
	"regexp"

	"github.com/p11accel/p11accel/engine/op"
)

const convertJava = "convert it with `keytool -importkeystore -srckeystore FILE -destkeystore NEW -deststoretype PKCS12`"

// foreignFormats are known by how they start, and are not read.
var foreignFormats = []struct{ start, name, fix string }{
	{"\xfe\xed\xfe\xed", "a Java keystore (JKS)", convertJava},
	{"\xce\xce\xce\xce", "a Java keystore (JCEKS)", convertJava},
	{"PuTTY-User-Key-File-", "a PuTTY key", "convert it with `puttygen FILE -O private-openssh-new -o NEW`"},
	{"---- BEGIN SSH2 ENCRYPTED PRIVATE KEY", "an ssh.com key", "convert it with `puttygen FILE -O private-openssh-new -o NEW`"},
	{"\x1e\xf1\xb5\xb0", "a Microsoft PVK key", "convert it with `openssl rsa -provider default -provider legacy -inform PVK -in FILE -out NEW`"},
	{"\x07\x02\x00\x00", "a Microsoft key blob", "convert it with `openssl rsa -inform MSBLOB -in FILE -out NEW`"},
	{"SQLite format 3\x00", "a database, such as NSS's", "export the key with `pk12util -d FOLDER -n NICKNAME -o NEW`"},
	{"\x1f\x8b\x08", "compressed with gzip", "unpack it with `gzip -dc FILE > NEW`"},
	{"PK\x03\x04", "a ZIP archive", "unpack it, and name the file inside"},
	{"{\\rtf", "a word processor's document", "save it as plain text"},
}

var jsonWebKey = regexp.MustCompile(`"kty"\s*:`)

// foreign names the format of a file that is not read, or returns nil.
func foreign(data []byte) error {
	text := looseText(data)
	defer clear(text)
	for _, f := range foreignFormats {
		if start := []byte(f.start); bytes.HasPrefix(data, start) || bytes.HasPrefix(bytes.TrimSpace(text), start) {
			return op.ErrUnsupported.Errorf("this is %s: %s", f.name, f.fix)
		}
	}
	if jsonWebKey.Match(text) {
		return op.ErrUnsupported.Errorf("this is a JSON Web Key: have the program that made it export PEM; an ACME account's key is not the one that a site serves")
	}
	return nil
}
