package token

import (
	"slices"
	"strings"

	"github.com/p11accel/p11accel/hsm/uri"
)

// A Listing is a token as it looks without a session or a PIN.
type Listing struct {
	LoginState
	URI         uri.URI // every token attribute
	Description string
	Software    bool
}

// List describes the module's initialised tokens, by name.
func (m *Module) List() (tokens []Listing, err error) {
	answers, slots, err := m.inquire()
	for range slots {
		if s := <-answers; s.uri != nil {
			tokens = append(tokens, Listing{s.loginState(s.info.Flags), s.uri, s.description(), s.software()})
		}
	}
	slices.SortFunc(tokens, func(a, b Listing) int { return strings.Compare(a.Name, b.Name) })
	return tokens, err
}
