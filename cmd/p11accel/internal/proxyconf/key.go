package proxyconf

import (
	"bytes"
	"regexp"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/internal/regular"
)

// A Form is how a key is given to a program.
type Form string

// The forms.
const (
	File      Form = "file"      // the private key in Path, or a file that could not be read
	Reference Form = "reference" // a reference to a named key in Path
	Engine    Form = "engine"    // the key Name of the ENGINE Engine
	URI       Form = "uri"       // Name, for OpenSSL's store, such as p11accel:www or pkcs11:object=www
	Inline    Form = "inline"    // nginx's data:
	Variable  Form = "variable"  // Name has a variable that could not be followed to files
)

// A Naming is how a key follows from the word that leads to it.
type Naming int

// The namings.
const (
	Direct   Naming = iota // the word names the key
	Combined               // it names the certificate, whose file has the key too
	Beside                 // it names the certificate, and HAProxy adds .key
)

// A Key is one use of a private key. A file that is named twice gives two.
type Key struct {
	Form         Form
	Path         string
	Engine, Name string
	Certificate  string // its file, which may be Path; empty if that is not known
	Passphrases  string // nginx's ssl_password_file

	Directive Directive
	Word      Word // in Directive
	Naming    Naming
	Listed    bool // Word stands for several: it is HAProxy's folder or bundle, or has nginx's variable

	Conditional  bool // it stands in a section that the program may skip
	NoReferences bool // the program reads it in a way that takes no reference file
}

// Named returns the name of the daemon's key that an Engine or URI form gives.
func (k Key) Named() (name string, ours bool) {
	if k.Form == URI {
		match := ourURI.FindStringSubmatch(k.Name)
		if match == nil {
			return "", false
		}
		return match[1], true
	}
	return k.Name, k.Form == Engine && k.Engine == "p11accel"
}

// InDaemon reports whether the program cannot use the key without p11accel.
func (k Key) InDaemon() bool {
	_, named := k.Named()
	return named || k.Form == Reference
}

// String returns the key's file or name.
func (k Key) String() string {
	switch k.Form {
	case File, Reference:
		return k.Path
	case Inline:
		return "data:"
	}
	if name, ours := k.Named(); ours {
		return "p11accel:" + name
	}
	return hiddenPIN.ReplaceAllString(k.Name, "pin-value=...")
}

var (
	ourURI    = regexp.MustCompile(`^p11accel:(.*)$`)
	anyURI    = regexp.MustCompile(`^(p11accel|pkcs11|handle|object|org\.openssl\.engine):`)
	hiddenPIN = regexp.MustCompile(`pin-value=[^;&]*`)
	keyBlock  = regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----`)
)

// inspect says whether a file has a key, and which form. OpenSSL takes the first.
func inspect(path string) (form Form, found bool) {
	text, err := regular.ReadFile(path, maxFile)
	defer clear(text)
	reference, private := bytes.Index(text, []byte("-----BEGIN "+keyfile.ReferenceLabel+"-----")), keyBlock.FindIndex(text)
	if reference >= 0 && (private == nil || reference < private[0]) {
		return Reference, true
	}
	return File, private != nil || err != nil
}

// addFile records k as the key in a file.
func (r *reader) addFile(k Key, path string) {
	k.Path = path
	k.Form, _ = inspect(path)
	r.Keys = append(r.Keys, k)
}

// addName records a key that is no file.
func (r *reader) addName(k Key, form Form, name string) {
	k.Form, k.Name = form, name
	r.Keys = append(r.Keys, k)
}
