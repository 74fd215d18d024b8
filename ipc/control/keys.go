package control

import (
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

// Key commands. All but ListKeys and ShowKey are for root and the daemon's user.
const (
	ListKeys   Command[None, []Key]           = "key list"
	ShowKey    Command[string, KeyDetail]     = "key show"
	AddKey     Command[NewKey, Key]           = "key add"
	ReplaceKey Command[Replacement, Replaced] = "key replace"
	SetKey     Command[KeyChange, Key]        = "key set"
	DeleteKey  Command[Removal, Removed]      = "key delete"

	// A daemon passes over the fields that it does not know. These two are for
	// the fields that it must not pass over: one that is too old refuses the command.
	AddLimitedKey Command[NewKey, Key]      = "key add limited"
	DeleteKeyIf   Command[Removal, Removed] = "key delete if"

	// KeyPaths returns the paths of every key that has any, by name.
	KeyPaths Command[None, map[string]Paths] = "key paths"
	// NotePaths changes one key's paths, and returns them as they were before.
	NotePaths Command[PathChange, Paths] = "key note"
)

// A Key is a row of `key list --json`.
type Key struct {
	Name        string   `json:"name"`
	Type        string   `json:"type"`
	Bits        int      `json:"bits"`
	Uses        []string `json:"uses"`                  // what its rules allow
	Can         []string `json:"can"`                   // those of Uses that its type and its token allow too
	Location    string   `json:"location,omitempty"`    // a URI or a file; hidden from ordinary users
	Managed     bool     `json:"managed"`               // made by `key generate` or `key import`
	Fingerprint string   `json:"fingerprint,omitempty"` // SHA-256 of the SubjectPublicKeyInfo, in hex
	Problem     string   `json:"problem,omitempty"`
}

// A KeyDetail is `key show --json`. An ordinary user sees no allow list, no path, and no other user's processes.
type KeyDetail struct {
	Key
	Restriction string       `json:"restriction,omitempty"` // of an RSA-PSS key, in words
	Paths       Paths        `json:"files,omitzero"`
	Allow       *Allow       `json:"allow,omitempty"`
	Providers   []string     `json:"providers,omitempty"` // empty for all
	Rate        string       `json:"rate,omitempty"`
	Certificate *Certificate `json:"certificate,omitempty"`
	Versions    []KeyVersion `json:"versions"`
	Holders     []Holder     `json:"holders"`
	Use         KeyUse       `json:"use"`
}

// Allow lists who may use a key, besides root and the daemon's user.
type Allow struct {
	AnyUser bool     `json:"any_user"` // who can open the socket
	Users   []string `json:"users,omitempty"`
	Groups  []string `json:"groups,omitempty"`
	Clients []string `json:"clients,omitempty"`
}

// A Certificate describes a key's own. Only Chain is set for one that is too odd to describe.
type Certificate struct {
	Subject  string    `json:"subject,omitempty"`
	Names    []string  `json:"names,omitempty"`
	NotAfter time.Time `json:"not_after,omitzero"`
	Chain    int       `json:"chain"` // how many certificates, with this one
}

// A KeyVersion is one of the keys that a name serves.
type KeyVersion struct {
	Current     bool      `json:"current"`
	Type        string    `json:"type"`
	Fingerprint string    `json:"fingerprint,omitempty"`
	Location    string    `json:"location,omitempty"`
	Holders     int       `json:"holders"`
	KeptUntil   time.Time `json:"kept_until,omitzero"` // at least; for a retired key that is stored
}

// A Holder is a process that has a key open.
type Holder struct {
	PID         int    `json:"pid"`
	User        string `json:"user"`
	Client      string `json:"client"` // what its library calls itself
	Current     bool   `json:"current"`
	Fingerprint string `json:"fingerprint,omitempty"`
}

// A NewKey is a key to import, or to generate if it has no private parts.
type NewKey struct {
	Name        string
	Key         op.Key
	Provider    string // where to keep it; empty for the first provider
	Uses        op.Uses
	Users       []string // with Groups and Clients, who may use it; all empty for any user
	Groups      []string
	Certificate []byte
	Chain       [][]byte `json:",omitempty"` // the certificates after the first
	Source      Source   `json:",omitzero"`

	// These need [AddLimitedKey].
	Clients []string `json:",omitempty"`
	Rate    string   `json:",omitempty"`
}

// A KeyChange leaves alone each setting that is nil. An empty list clears one.
type KeyChange struct {
	Name                   string
	Uses                   *op.Uses
	Users, Groups, Clients []string
	AnyUser                bool // must be set if the change leaves a key that had an allow list with none
	Providers              []string
	Rate                   *string
	Certificates           [][]byte
}

// A Replacement is a new version of a stored key. If it is another key, it does not inherit the certificates.
type Replacement struct {
	KeyChange
	Key      op.Key
	Provider string // empty for where the present version is
	Source   Source
}

// Replaced is the outcome of a [Replacement].
type Replaced struct {
	Key
	Same bool `json:"same"` // the name had that very key already
}

// A Removal names a key to delete.
type Removal struct {
	Name   string
	Forget bool // leave the key itself on its token

	// These need [DeleteKeyIf].
	IfUnused bool `json:",omitempty"`
	Retired  bool `json:",omitempty"` // only its retired versions
}

// Removed tells what a [Removal] has left without a key.
type Removed struct {
	Holders    []Holder
	References []string
	Retired    int // how many versions
}

// A Source is the files that a key was imported from, for `key renew` to read again.
// The paths are absolute, with their symbolic links unresolved. The daemon never opens them.
type Source struct {
	Key         string `json:"key,omitempty"`
	Certificate string `json:"certificate,omitempty"`
	Passphrase  string `json:"passphrase,omitempty"`
}

// Paths are the files that have to do with a key.
type Paths struct {
	Source     Source   `json:"source,omitzero"`
	References []string `json:"references,omitempty"`
	Problem    string   `json:"problem,omitempty"` // why they are not known
}

// A PathChange leaves alone what it does not name.
type PathChange struct {
	Name             string
	Source           *Source
	Remember, Forget string // a reference file
}
