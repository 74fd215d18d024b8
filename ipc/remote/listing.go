package remote

import (
	"bytes"
	"crypto/sha256"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/plain"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
	"github.com/p11accel/p11accel/kstat"
)

// Bounds on what a server may list.
const (
	maxListed      = 200_000
	maxListedBytes = 256 << 20
	maxName        = 255
)

// A listing is what one server offers, checked. It does not change.
type listing struct {
	revision string
	noRawRSA bool
	byName   map[string]*Offer
	byID     map[string][]*Offer // by the hash of the public value, less any rule for PSS
}

// An Offer is a key as one server describes it.
type Offer struct {
	Name   string
	ID     []byte // nil while the server has not found the key
	Public op.Key
	Uses   op.Uses
	// Certificates are unchecked.
	Certificates [][]byte

	unavailable bool
	usual       Proof
	hardware    *Proof // nil if calls that require hardware would be refused
}

// A Proof is a server's verdict, safe to print.
type Proof struct {
	Verdict         kstat.Verdict
	Reason, Counter string
	Simulated       bool
	Since, Proved   time.Time
}

func checkProof(p *pb.Proof) Proof {
	proof := Proof{Verdict: fromVerdict(p.GetVerdict()), Reason: text(p.GetReason()), Counter: text(p.GetCounter()),
		Simulated: p.GetSimulated(), Since: fromSeconds(p.GetSince())}
	if proof.Verdict == kstat.Hardware {
		proof.Proved = fromSeconds(p.GetProved())
	}
	if proof.Reason == "" {
		proof.Reason = "it gave no reason"
	}
	return proof
}

func (o *Offer) proof(requireHardware bool) Proof {
	if requireHardware && o.hardware != nil {
		return *o.hardware
	}
	return o.usual
}

func newListing(page *pb.ListKeysResponse) *listing {
	return &listing{revision: page.Revision, noRawRSA: page.NoRawRsa, byName: map[string]*Offer{}, byID: map[string][]*Offer{}}
}

// add leaves out a key that is malformed, or of a type that only a newer daemon knows.
func (l *listing) add(k *pb.Key) {
	name := k.GetName()
	if name == "" || len(name) > maxName || plain.Text(name) != name || strings.TrimSpace(name) != name || l.byName[name] != nil {
		return
	}
	o := &Offer{Name: name, unavailable: k.Unavailable, usual: checkProof(k.Proof), Certificates: k.Certificates}
	for _, use := range k.Uses {
		known, _ := op.ParseUses([]string{use})
		o.Uses |= known
	}
	if k.Hardware != nil {
		o.hardware = new(checkProof(k.Hardware))
	}
	if len(k.Id) > 0 {
		t, _ := op.ParseKeyType(k.Type)
		if t.Algorithm() == 0 || len(k.Id) != sha256.Size {
			return
		}
		public, err := provider.CheckParsed(op.Key{Type: t, Public: k.PublicParts}, true)
		id := publicID(public)
		if err != nil || id != nil && !bytes.Equal(id, k.Id) {
			return
		}
		if o.ID, o.Public = k.Id, public; id != nil {
			twin := string(publicID(public.Unrestricted()))
			l.byID[twin] = append(l.byID[twin], o)
		}
	}
	l.byName[name] = o
}

// publicID returns the id of a key that its public value identifies, or nil.
func publicID(k op.Key) []byte {
	spki, err := keyfile.SPKI(k)
	if err != nil || spki == nil {
		return nil
	}
	id := sha256.Sum256(spki)
	return id[:]
}
