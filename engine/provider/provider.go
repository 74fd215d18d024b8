// Package provider is the contract between the daemon and whatever does its
// cryptography, and the validation of all that comes back from there. Start at
// [Provider] to write one, and at [Instance] to call one.
package provider

import (
	"bytes"
	"context"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

// A Provider does cryptography: the CPU, a token, or a token in a worker
// process. Its methods are safe for concurrent use.
//
// The engine hands a provider only well-formed requests in their simplest
// form, so that padding and chaining are written once:
//
//   - RSA: Sign, Decrypt or Encrypt with PadNone, on a full-width block below
//     the modulus. Only a key without [Raw] gets other forms (see [Forms]).
//   - ECDSA and DSA: Sign or Verify a digest already cut to the order's width.
//   - DH: Derive from a full-width peer value.
//   - ECDH: Derive from an uncompressed point that is on the curve.
//   - Ed25519 and ML-DSA: Sign or Verify a whole message. Only a provider on the host gets [op.Mu].
//   - ECB, CBC and CTR: no padding, and whole blocks except at the end of CTR.
//     The low 32 bits of a CTR counter do not wrap within one task.
//   - GCM: the whole message, with a tag of 12 to 16 bytes.
//   - Digests, HMAC and RC4: the whole input, or a piece of a [Stream].
//
// Outputs are fixed-width.
type Provider interface {
	// State returns the current state. It is called for every request, so it
	// must not block, and the result must not change afterwards.
	State() *State

	// Load makes a key usable until it is closed. The key outlives any
	// recovery: the provider finds or loads it again, and fails tasks with
	// op.ErrKeyChanged if another key has taken its place.
	// op.ErrUnsupported declines the key, op.ErrUnknownKey means that no
	// object matches, and op.ErrUnavailable that the provider is down.
	Load(ctx context.Context, source KeySource) (Key, error)

	// Run sets the Result or Err of each task. Several tasks are private-key
	// operations of one algorithm and size, and at most its Capability.Batch.
	// After op.ErrUnavailable, op.ErrUnsupported, op.ErrKeyChanged or
	// op.ErrFailed the engine may send a task elsewhere.
	Run(batch []*Task)

	// OpenStream starts a digest, HMAC or RC4 stream. key is nil unless the
	// request's key is named.
	OpenStream(ctx context.Context, key Key, request op.Request) (Stream, error)

	Close() error
}

// State is a snapshot of what a provider is and can do.
type State struct {
	Description string // one line for people, such as a token's maker and model
	Down        error  // why it cannot work now, or nil
	Restarts    int    // recoveries so far
	Warnings    []string
	Details     []string // lines for people who ask for more, such as how it chose to work

	// Algorithms holds what works now, and Omitted the reason for each of the rest.
	Algorithms map[op.Algorithm]Capability
	Omitted    map[op.Algorithm]string

	Software  bool // known to compute on the host's processor
	Simulated bool // a test double, whose figures are no device's
	NoRawRSA  bool // it cannot sign a block that the caller padded for PSS
	Remote    bool // it is other hosts, and so gets no work that came from one

	// Gainless is what is not worth sending to it. Only a provider on the host is believed.
	Gainless []Gainless

	// Concurrency is how many calls to Run may usefully overlap.
	Concurrency int
	// Workers is how many processes it runs in, if any, and WorkersUp how many of them take work.
	Workers, WorkersUp int
}

// A Capability is how a provider offers one algorithm.
type Capability struct {
	MinBits, MaxBits int // of its keys; zero is no bound
	// Batch is the most private-key operations that one Run takes, up to [MaxBatch]. Zero means one.
	Batch int
	// StoredOnly is set if the provider does it only with the keys that it stores, and takes none from a caller.
	StoredOnly bool
	// PrivateOnly is set if it leaves the work with a public key to other providers.
	PrivateOnly bool
}

// MaxBatch bounds [Capability.Batch].
const MaxBatch = 64

// Takes reports whether a key of this size is within bounds.
func (c Capability) Takes(bits int) bool {
	return bits >= c.MinBits && (c.MaxBits == 0 || bits <= c.MaxBits)
}

// RemotePrefix starts the locator of a key on other hosts, and its name there follows.
const RemotePrefix = "remote:"

// A KeySource says where a provider gets a key. Exactly one of Material, Locator and Generate is set.
type KeySource struct {
	// Material is a validated key to hold in memory or as a session object.
	// It has no private parts if only public operations are wanted.
	// The provider may keep it until the key is closed, and does not change it.
	// It has no [op.PSSRule], which is for the daemon to enforce.
	Material *op.Key
	// Locator finds a key that the provider stores, such as a pkcs11: URI.
	Locator string
	// MaxAge lets a Locator be reported missing on the word of a listing of the
	// device that began no longer ago than this, so that many keys share one listing.
	MaxAge time.Duration
	// ID is the SHA-256 of the SPKI of the key that is wanted. A provider that still has
	// the keys which a Locator meant before gives that one. The caller checks what it gets.
	ID []byte
	// Rule restricts the RSA key under a Locator. A provider never sees it.
	Rule *op.PSSRule
	// Generate asks for a throwaway key, gone when it is closed.
	Generate *KeySpec
}

func (s KeySource) unrestricted() KeySource {
	if s.Rule = nil; s.Material != nil {
		s.Material = new(s.Material.Unrestricted())
	}
	return s
}

// A KeySpec describes a key to generate.
type KeySpec struct {
	Type op.KeyType
	Bits int
}

// A Key is a key loaded into one provider.
type Key interface {
	Facts() KeyFacts
	// Close releases the key without waiting for the device. No task uses it any more.
	Close()
}

// KeyFacts is what a provider knows about a key it has loaded.
type KeyFacts struct {
	Public op.Key // type, size and public parts
	// Certificates are those stored beside the key, with their issuers, as DER in any order.
	Certificates [][]byte
	Forms        Forms // for RSA
	// Mark tells a stored secret key, which has no public parts, from another
	// under its locator. It means nothing to any other provider.
	Mark []byte
	// AsksPIN says that each use offers the device its PIN again, so uses must not overlap.
	AsksPIN bool
}

// Same reports whether one provider has described the same key twice.
func (f KeyFacts) Same(other KeyFacts) bool {
	return f.Public.SamePublic(other.Public) && bytes.Equal(f.Mark, other.Mark)
}

// Forms is the set of RSA private operations that a provider can do with a key.
type Forms uint8

// The forms. With Raw the engine uses no other. Otherwise PKCS1 signatures
// arrive with no Hash and the DigestInfo as Input, and PSS and OAEP with Hash,
// MGFHash and Size resolved. A provider refuses with op.ErrUnsupported any
// parameter that its device would ignore, and reports bad padding as op.ErrDecrypt.
const (
	Raw Forms = 1 << iota
	PKCS1
	PSS
	OAEP
	DecryptOnly // the device does not let the key sign, in any form
	SignOnly    // the device does not let the key decrypt
	// AsAsked is for another daemon, which has rules and padding of its own: it gets
	// each request as the caller made it, and rejects bad v1.5 padding implicitly itself.
	AsAsked
)

// ServesTLS13 reports whether a key with these forms can make PSS signatures.
func (f Forms) ServesTLS13() bool { return f&(Raw|PSS|AsAsked) != 0 && f&DecryptOnly == 0 }

// A Stream is the state of a digest, HMAC or RC4 between tasks. The engine
// runs one task on it at a time, and always closes it.
type Stream interface {
	Copy(ctx context.Context) (Stream, error)
	// Close does not wait for the device.
	Close()
}

// A Task is a request on its way through a provider.
type Task struct {
	op.Request
	Key      Key // nil if the request has no key, or carries its Secret
	Stream   Stream
	Final    bool // this piece ends the Stream
	Deadline time.Time
	// Probe marks the daemon's own tests. A provider with several ways to its device lets them take each in turn.
	Probe bool

	// Result.Output arrives empty, often with room for the result: append to it.
	// Its room may be exactly Input, and a client may write to either at any time.
	// A task that fails after writing there leaves what it wrote in Result.Output.
	Result op.Result
	Err    error
	// Disown, if the provider sets it, is called if the result fails its check.
	Disown func()
	// Outage may come with op.ErrUnavailable from a provider that is up. It is when the part that has the key went down.
	Outage time.Time
}

// A KeyStore is a provider that can keep keys across restarts. It never
// replaces a key: a label that is taken is op.ErrExists. A key's locator comes
// first, so that it can be on disk before the key exists. The caller makes one
// change at a time.
type KeyStore interface {
	// NewLocator checks that the label is free and picks an id. It changes nothing.
	NewLocator(ctx context.Context, label string, kind op.KeyType) (string, error)
	// GenerateKey and ImportKey take a locator from NewLocator. The device
	// is asked to permit what uses needs, and no more.
	GenerateKey(ctx context.Context, locator string, spec KeySpec, uses op.Uses) error
	ImportKey(ctx context.Context, locator string, key op.Key, uses op.Uses) error
	// DeleteKey fails with op.ErrUnknownKey if no private or secret key matches.
	// Even then it first removes what an unfinished change left under exactly
	// the locator's label and id, such as a lone public half.
	DeleteKey(ctx context.Context, locator string) error
}

// A Recoverer is a provider that keeps trying to start while it is down.
type Recoverer interface {
	// Refresh looks at the device now, or tries to start it, and returns how that went.
	Refresh(ctx context.Context) error
	// Retry is Refresh, and allows one more try of a PIN that was rejected.
	Retry(ctx context.Context) error
	// Vet says why a provider that is up could not come up again, as when it shares another's login and its own PIN is wrong.
	Vet(ctx context.Context) error
}
