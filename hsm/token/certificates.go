package token

import (
	"sync"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
)

// maxIssuerSearches bounds what one key's chains cost the token.
const maxIssuerSearches = 12

// certificate returns a certificate object's value, or nil.
func (s *session) certificate(handle pkcs11.ObjectHandle) []byte {
	return (&reader{s: s, handle: handle}).bytes(pkcs11.CKA_VALUE)
}

// An issuerCache lets the keys of one listing share the searches for their issuers.
type issuerCache struct {
	mu        sync.Mutex
	bySubject map[string]keyfile.Certificates
}

// withIssuers returns a key's own among the certificates beside it, with their
// chains. An issuer has any label and id, and is found by its subject.
func (l *listing) withIssuers(s *session, beside keyfile.Certificates, public op.Key) keyfile.Certificates {
	own, _ := beside.For(public) // the others only share its label or id
	searched := map[string]bool{}
	for grew := true; grew; {
		grew = false
		for _, der := range own {
			if name := keyfile.IssuerName(der); name != nil && !searched[string(name)] && len(searched) < maxIssuerSearches {
				searched[string(name)], grew = true, true
				beside = append(beside, l.issuers.find(s, name)...)
			}
		}
		own, _ = beside.For(public)
	}
	return own
}

func (c *issuerCache) find(s *session, subject []byte) keyfile.Certificates {
	c.mu.Lock()
	found, known := c.bySubject[string(subject)]
	c.mu.Unlock()
	if known {
		return found
	}
	handles, err := s.search(template{number(pkcs11.CKA_CLASS, pkcs11.CKO_CERTIFICATE), blob(pkcs11.CKA_SUBJECT, subject)}, maxFound)
	if err != nil {
		return nil // a token that cannot search by subject still has a key that signs
	}
	for _, handle := range handles {
		found = append(found, s.certificate(handle))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bySubject == nil {
		c.bySubject = map[string]keyfile.Certificates{}
	}
	c.bySubject[string(subject)] = found
	return found
}
