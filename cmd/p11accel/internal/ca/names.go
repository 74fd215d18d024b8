package ca

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine/keyring"
)

// A Role is the end of a connection that an identity is good for.
type Role string

// The roles.
const (
	Server Role = "server"
	Client Role = "client"
)

func (r Role) folder() string { return string(r) + "s" }

func (r Role) usage() x509.ExtKeyUsage {
	if r == Server {
		return x509.ExtKeyUsageServerAuth
	}
	return x509.ExtKeyUsageClientAuth
}

// A Subject is whom an identity is for. Its first name also names its folder.
type Subject struct {
	Role  Role     `json:"role"`
	Names []string `json:"names"`
}

// maxName is the length of the longest DNS name, and fits a folder's name too.
const maxName = 253

var (
	hostName = regexp.MustCompile(`^(\*\.)?([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}$`)
	unsafe   = regexp.MustCompile(`[^A-Za-z0-9._-]+`)
)

// ParseSubject reads names that are separated by commas.
func ParseSubject(role Role, list string) (Subject, error) {
	s := Subject{Role: role}
	for text := range strings.SplitSeq(list, ",") {
		name, err := parseName(role, strings.TrimSpace(text))
		if err != nil {
			return s, err
		}
		if !slices.Contains(s.Names, name) {
			s.Names = append(s.Names, name)
		}
	}
	return s, nil
}

func parseName(role Role, text string) (string, error) {
	bad := func(fix string) (string, error) {
		return "", fmt.Errorf("%.100q cannot name a %s: %s", text, role, fix)
	}
	if len(text) > maxName {
		return bad(fmt.Sprintf("keep it to %d characters", maxName))
	}
	if role == Server {
		if address, err := netip.ParseAddr(text); err == nil && address.Zone() == "" {
			return address.Unmap().String(), nil
		}
		name := strings.ToLower(strings.TrimSuffix(text, "."))
		if !hostName.MatchString(name) || strings.Trim(name, "0123456789.") == "" {
			return bad("give the DNS name or the address by which clients reach it, without a port")
		}
		return name, nil
	}
	if strings.Contains(text, "*") {
		return bad("a * belongs in allow.clients, and a certificate needs the whole name")
	}
	// Only a name that allow.clients could list is of any use.
	pattern, err := keyring.ParseClientPattern(text)
	if err != nil {
		return "", err
	}
	name := string(pattern)
	if !strings.Contains(name, ":") && !hostName.MatchString(name) {
		return bad("give a DNS name, such as edge.example.net, or a URI")
	}
	return name, nil
}

func (s Subject) folder() string {
	return s.Role.folder() + "/" + unsafe.ReplaceAllString(s.Names[0], "_")
}

func (s Subject) fill(c *x509.Certificate) error {
	for _, name := range s.Names {
		if address, err := netip.ParseAddr(name); err == nil {
			c.IPAddresses = append(c.IPAddresses, address.AsSlice())
		} else if !strings.Contains(name, ":") {
			c.DNSNames = append(c.DNSNames, name)
		} else if uri, err := url.Parse(name); err == nil {
			c.URIs = append(c.URIs, uri)
		} else {
			return err
		}
	}
	return nil
}

// subjectOf reads back the names of the certificate in an identity's folder, with the folder's own first.
func subjectOf(role Role, c *x509.Certificate, folder string) (Subject, bool) {
	names := slices.Clone(c.DNSNames)
	for _, address := range c.IPAddresses {
		names = append(names, address.String())
	}
	for _, uri := range c.URIs {
		names = append(names, uri.String())
	}
	for i, name := range names {
		if (Subject{role, []string{name}}).folder() == folder {
			return Subject{role, slices.Concat([]string{name}, names[:i], names[i+1:])}, true
		}
	}
	return Subject{}, false
}
