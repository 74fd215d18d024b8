package control

import "github.com/p11accel/p11accel/engine/op"

// Key commands. All but ListKeys are for root and the daemon's user.
const (
	ListKeys  Command[None, []Key]   = "key list"
	AddKey    Command[NewKey, Key]   = "key add"
	DeleteKey Command[Removal, None] = "key delete"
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
	Uses        []string `json:"uses"`
	Location    string   `json:"location,omitempty"`    // a URI or a file; hidden from ordinary users
	Managed     bool     `json:"managed"`               // made by `key generate` or `key import`
	Fingerprint string   `json:"fingerprint,omitempty"` // SHA-256 of the SubjectPublicKeyInfo, in hex
	Problem     string   `json:"problem,omitempty"`
}

// A NewKey is a key to import, or to generate if it has no private parts.
type NewKey struct {
	Name        string
	Key         op.Key
	Provider    string // where to keep it; empty for the first provider
	Uses        op.Uses
	Users       []string // with Groups, who may use it; both empty for anyone
	Groups      []string
	Certificate []byte
	Chain       [][]byte `json:",omitempty"` // the certificates after the first
	Source      Source   `json:",omitzero"`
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

// A Removal names a key to delete.
type Removal struct {
	Name   string
	Forget bool // leave the key itself on its token
}
