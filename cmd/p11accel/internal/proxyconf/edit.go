package proxyconf

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// An Edit puts Text where Place is. An empty place makes it an insertion.
type Edit struct {
	Place Place
	Text  string
}

// After returns the empty place that follows p.
func (p Place) After() Place {
	p.Start = p.End
	return p
}

// Unchanged reports whether one of the configuration's files was read with this text, so that its places still hold.
func (c *Config) Unchanged(file string, text []byte) bool {
	read, found := c.texts[file]
	return found && read == string(text)
}

// Apply returns one file's text with the edits made. An edit that is given
// twice, as for a file that is included twice, is made once.
func Apply(text []byte, edits []Edit) ([]byte, error) {
	edits = slices.Clone(edits)
	slices.SortStableFunc(edits, func(a, b Edit) int {
		return cmp.Or(cmp.Compare(a.Place.Start, b.Place.Start), cmp.Compare(a.Place.End, b.Place.End))
	})
	var out []byte
	done := 0
	for _, e := range slices.CompactFunc(edits, func(a, b Edit) bool {
		return a.Place.Start == b.Place.Start && a.Place.End == b.Place.End && a.Text == b.Text
	}) {
		if e.Place.Start < done || e.Place.End < e.Place.Start || e.Place.End > len(text) {
			return nil, fmt.Errorf("%s: two edits overlap, or the file has changed", e.Place)
		}
		out, done = append(append(out, text[done:e.Place.Start]...), e.Text...), e.Place.End
	}
	return append(out, text[done:]...), nil
}

var bareWord = regexp.MustCompile(`^[\w/.,:@+=?-]+$`)

// Quote returns text as one word of the program's configuration.
func (p Program) Quote(text string) (string, error) {
	switch {
	case bareWord.MatchString(text):
		return text, nil
	case strings.ContainsAny(text, "\x00\r\n$"), p == Stunnel && text != strings.TrimSpace(text):
		return "", fmt.Errorf("%q cannot be written in %s's configuration", text, p)
	case p == Stunnel:
		return text, nil
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`, nil
}

// ErrFollowsCertificate says that a key has no name of its own to change.
var ErrFollowsCertificate = errors.New("HAProxy finds this key through its certificate's name")

// MoveKey returns the edit that makes the program read k from path, and its certificate from where it does now.
func (c *Config) MoveKey(k Key, path string) (Edit, error) {
	word, err := c.Program.Quote(path)
	switch {
	case err != nil:
		return Edit{}, err
	case k.Listed && c.Program == Nginx:
		return Edit{}, fmt.Errorf("%s stands for several keys", k.Word.Text)
	case k.Naming == Direct:
		return Edit{k.Word.Place, word}, nil
	case c.Program == Apache:
		return Edit{k.Directive.Place.After(), "\nSSLCertificateKeyFile " + word}, nil
	case c.Program == Stunnel:
		return Edit{k.Directive.Place.After(), "\nkey = " + word}, nil
	case k.Directive.Section == "crt-store" && k.Naming == Beside:
		return Edit{k.Word.Place.After(), " key " + word}, nil
	}
	return Edit{}, ErrFollowsCertificate
}

// MoveCertificate returns the edit that makes HAProxy read k's certificate, and so k, from path.
func (c *Config) MoveCertificate(k Key, path string) (Edit, error) {
	word, err := c.Program.Quote(path)
	switch {
	case err != nil:
		return Edit{}, err
	case k.Listed:
		return Edit{}, fmt.Errorf("%s stands for several certificates", k.Word.Text)
	case k.Directive.Section == "crt-store":
		return Edit{}, fmt.Errorf("other lines may know the certificate by the name %s", k.Word.Text)
	case word != path && !slices.ContainsFunc(c.Directives, func(d Directive) bool { return d.Place == k.Directive.Place }):
		return Edit{}, fmt.Errorf("%q cannot be written in a crt-list", path)
	}
	return Edit{k.Word.Place, word}, nil
}
