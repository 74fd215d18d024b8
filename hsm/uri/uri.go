// Package uri reads and writes the pkcs11: URIs of RFC 7512. Start at [Parse].
//
// It builds without cgo.
package uri

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

const scheme = "pkcs11:"

// An Attribute is the name of one of a URI's path attributes.
type Attribute string

// The attributes that select a token, and then those that select an object on it.
const (
	LibraryManufacturer Attribute = "library-manufacturer"
	LibraryDescription  Attribute = "library-description"
	LibraryVersion      Attribute = "library-version"
	SlotManufacturer    Attribute = "slot-manufacturer"
	SlotDescription     Attribute = "slot-description"
	Model               Attribute = "model"
	Manufacturer        Attribute = "manufacturer"
	Serial              Attribute = "serial"
	Token               Attribute = "token"

	ID     Attribute = "id"
	Object Attribute = "object"
	Type   Attribute = "type"
)

var (
	tokenAttributes = []Attribute{LibraryManufacturer, LibraryDescription, LibraryVersion,
		SlotManufacturer, SlotDescription, Model, Manufacturer, Serial, Token}
	attributes = append(slices.Clone(tokenAttributes), ID, Object, Type)
	types      = []string{"private", "secret-key", "public", "cert", "data"}
)

// refused explains the attributes that people write and that would not do what they expect.
var refused = map[string]string{
	"label":      "write object= for a key's label, or token= for a token's",
	"slot":       "slot numbers change, so name the token with token= or serial=",
	"slot-id":    "slot numbers change, so name the token with token= or serial=",
	"pin-value":  "put the PIN in a file, and name it in the provider's pin_file",
	"pin-source": "name the file in the provider's pin_file",
}

// A URI maps attributes to their decoded values. An absent attribute matches
// anything, and an empty one only an empty value.
type URI map[Attribute]string

// Parse reads a URI. Its errors never quote a value, which could be a PIN.
// The query's module-name and module-path are accepted and dropped, because
// the provider names the module.
func Parse(text string) (URI, error) {
	if !hasScheme(text) {
		return nil, errors.New(`a PKCS#11 URI starts with "pkcs11:", as in pkcs11:token=web;object=www`)
	}
	path, query, _ := strings.Cut(text[len(scheme):], "?")
	u := URI{}
	for field := range strings.SplitSeq(path, ";") {
		// RFC 7512 lets a long URI be folded with white space.
		if field = strings.TrimSpace(field); field != "" {
			if err := u.add(field); err != nil {
				return nil, fmt.Errorf("bad PKCS#11 URI: %w", err)
			}
		}
	}
	for field := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
		name, _, ok := strings.Cut(strings.TrimSpace(field), "=")
		switch {
		case !ok:
			return nil, errors.New(`bad PKCS#11 URI: each part after "?" must be name=value`)
		case slices.Contains(attributes, Attribute(name)):
			return nil, fmt.Errorf(`bad PKCS#11 URI: %s= belongs before the "?"`, name)
		case name != "module-name" && name != "module-path":
			return nil, fmt.Errorf("bad PKCS#11 URI: %w", unknown(name))
		}
	}
	return u, nil
}

// ParseToken reads a provider's token setting: a label, or a URI that names no object.
func ParseToken(text string) (URI, error) {
	if !hasScheme(text) {
		return URI{Token: trimPadding(text)}, nil
	}
	u, err := Parse(text)
	if err == nil && u.NamesObject() {
		return nil, errors.New("the token's URI names a key: leave out id= and object=")
	}
	return u, err
}

func hasScheme(text string) bool {
	return len(text) >= len(scheme) && strings.EqualFold(text[:len(scheme)], scheme)
}

func (u URI) add(field string) error {
	name, encoded, ok := strings.Cut(field, "=")
	if !ok {
		return errors.New(`each part between semicolons must be name=value; write a ";" in a value as %3B`)
	}
	attribute := Attribute(name)
	if name == "object-type" { // the drafts' spelling, which older tools print
		attribute = Type
	}
	if !slices.Contains(attributes, attribute) {
		return unknown(name)
	}
	if _, repeated := u[attribute]; repeated {
		return fmt.Errorf("%s= appears twice", attribute)
	}
	if strings.Contains(encoded, "pin-value=") {
		return unknown("pin-value") // after a mistyped separator; it must not be echoed as a label
	}
	value, err := url.PathUnescape(encoded)
	if err != nil {
		return fmt.Errorf(`%s= has a "%%" without two hex digits; write a "%%" itself as %%25`, attribute)
	}
	if attribute == Type && !slices.Contains(types, value) {
		return fmt.Errorf("type= must be one of %s", strings.Join(types, ", "))
	}
	if slices.Contains(tokenAttributes, attribute) {
		value = trimPadding(value)
	}
	if attribute == LibraryVersion && !strings.Contains(value, ".") {
		value += ".0"
	}
	u[attribute] = value
	return nil
}

func unknown(name string) error {
	if hint := refused[name]; hint != "" {
		return fmt.Errorf("%s= is not accepted: %s", name, hint)
	}
	return fmt.Errorf("unknown attribute %.32q: the usual ones are token, serial, object, id and type", name)
}

// trimPadding drops what fills a token's fixed-width fields: spaces, or on some tokens NULs.
func trimPadding(s string) string { return strings.TrimRight(s, " \x00") }

// NamesObject reports whether u has an id or an object label.
func (u URI) NamesObject() bool {
	_, id := u[ID]
	_, object := u[Object]
	return id || object
}

// MayBeOn reports whether no token attribute that both URIs have differs.
// If token describes a token in full, that is whether u selects it.
func (u URI) MayBeOn(token URI) bool {
	for _, a := range tokenAttributes {
		want, asked := u[a]
		if got, known := token[a]; asked && known && trimPadding(want) != trimPadding(got) {
			return false
		}
	}
	return true
}

// Only returns u with just these attributes.
func (u URI) Only(keep ...Attribute) URI {
	only := URI{}
	for _, a := range keep {
		if value, ok := u[a]; ok {
			only[a] = value
		}
	}
	return only
}

// String returns the canonical form, which is printable ASCII whatever the values are.
func (u URI) String() string {
	var fields []string
	for _, a := range attributes {
		value, ok := u[a]
		if !ok {
			continue
		}
		field := []byte(a + "=")
		for _, c := range []byte(value) {
			if a != ID && isUnreserved(c) {
				field = append(field, c)
			} else {
				field = fmt.Appendf(field, "%%%02X", c)
			}
		}
		fields = append(fields, string(field))
	}
	return scheme + strings.Join(fields, ";")
}

func isUnreserved(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("-._~", c) >= 0
}
