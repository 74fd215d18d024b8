package keyring

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
)

// clientAccounts is the bit that no user's number has.
const clientAccounts Account = 1 << 63

// Client returns another host, known by the DNS and URI names in its
// certificate. With no names it is nobody.
func Client(names ...string) Principal {
	if len(names) == 0 {
		return Principal{}
	}
	names = slices.Clone(names)
	for i, name := range names {
		names[i] = foldHost(name)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	// A renewed certificate with the same names keeps its account.
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", names))
	return Principal{role: client, account: clientAccounts | Account(binary.BigEndian.Uint64(sum[:])), names: names}
}

// ClientNames returns a [Client]'s names, in order, and nil for anyone else. They are untrusted text.
func (p Principal) ClientNames() []string { return p.names }

// foldHost lowers the part of a name in which case means nothing: all but a URI's path.
func foldHost(name string) string {
	end := len(name)
	if scheme, rest, isURI := strings.Cut(name, ":"); isURI {
		end = len(scheme)
		if authority, ok := strings.CutPrefix(rest, "//"); ok {
			host, _, _ := strings.Cut(authority, "/")
			end += len("://") + len(host)
		}
	}
	return strings.Map(func(r rune) rune { // ToLower would turn the Kelvin sign into k
		if 'A' <= r && r <= 'Z' {
			r += 'a' - 'A'
		}
		return r
	}, name[:end]) + name[end:]
}

// A ClientPattern is an entry of `allow.clients`: a DNS name, whose first label
// may be *, or a URI, whose path may end in /* for everything below it.
type ClientPattern string

// ParseClientPattern checks a pattern, and returns it in the form that is compared.
func ParseClientPattern(text string) (ClientPattern, error) {
	bad := func(fix string) (ClientPattern, error) {
		return "", op.ErrInvalid.Errorf("%.100q cannot name a client: %s", text, fix)
	}
	const wildcards = "a * may only start a DNS name, as in *.example.net, or end a URI, as in spiffe://example.net/edge/*"
	name := foldHost(text)
	if strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return bad("write it as its certificate does, in ASCII and without spaces")
	}
	if !strings.Contains(name, ":") {
		host := strings.TrimPrefix(name, "*.")
		switch {
		case strings.Contains(host, "*"):
			return bad(wildcards)
		case slices.Contains(strings.Split(host, "."), "") || strings.Trim(host, "abcdefghijklmnopqrstuvwxyz0123456789.-_") != "":
			return bad("give one DNS name or URI from its certificate, such as edge.example.net")
		case strings.Trim(host, "0123456789.") == "":
			return bad("a client is known by the DNS names and URIs in its certificate, and not by its address")
		}
		return ClientPattern(name), nil
	}
	stem, wild := strings.CutSuffix(name, "/*")
	u, err := url.Parse(stem)
	switch {
	case err != nil || u.Scheme == "" || u.Opaque != "" && strings.Trim(u.Opaque, "0123456789") == "":
		return bad("give a DNS name without a port, or a whole URI, such as spiffe://example.net/edge")
	case strings.Contains(stem, "*") || wild && u.Host == "":
		return bad(wildcards)
	}
	return ClientPattern(name), nil
}

func (c ClientPattern) matches(name string) bool {
	pattern := string(c)
	if domain, wild := strings.CutPrefix(pattern, "*."); wild {
		label, rest, _ := strings.Cut(name, ".")
		return rest == domain && label != "" && !strings.Contains(label, ":")
	}
	if strings.HasSuffix(pattern, "/*") {
		below, ok := strings.CutPrefix(name, pattern[:len(pattern)-1])
		return ok && below != "" && !slices.Contains(strings.Split(below, "/"), "..")
	}
	return pattern == name
}

func (a *Allow) listsClient(names []string) bool {
	return a != nil && slices.ContainsFunc(a.Clients, func(c ClientPattern) bool { return slices.ContainsFunc(names, c.matches) })
}
