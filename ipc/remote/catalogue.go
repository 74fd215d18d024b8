package remote

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

const (
	pageBytes = 512 << 10
	// The catalogue is kept for restFactor times as long as it took to make, so that clients' polls take a bounded share of a core.
	// restPerKey bounds that, in case the machine was only busy.
	restFactor, restPerKey = 20, time.Millisecond
	// proofAge is how often clients fetch the wording and times of verdicts that have not changed.
	proofAge = time.Minute
)

// A catalogue describes every served key once, for all clients.
type catalogue struct {
	seed  maphash.Seed
	epoch string // no other server's revisions have it

	current atomic.Pointer[edition]

	mu    sync.Mutex
	stale time.Time
}

// An edition does not change.
type edition struct {
	keys     map[string]*pb.Key
	revision string
	rules    uint64 // changes with the keys' names and lists of clients
}

func newCatalogue() catalogue { return catalogue{seed: maphash.MakeSeed(), epoch: rand.Text()[:8]} }

// Served reports whether a key is for other hosts at all.
func Served(e keyring.Entry) bool {
	return e.Rules.Allow != nil && len(e.Rules.Allow.Clients) > 0 && !e.Info.Key.Type.Secret()
}

func describe(info op.KeyInfo) *pb.Key {
	k := &pb.Key{Name: info.Name, Uses: info.Uses.Names()}
	if info.ID != nil {
		k.Id, k.Type, k.Bits = info.ID, info.Key.Type.String(), uint32(info.Key.Bits)
		k.Spki, k.PublicParts, k.Certificates = info.SPKI, info.Key.Public, info.Chain
	}
	return k
}

func (s *Server) edition() *edition {
	c := &s.catalogue
	c.mu.Lock()
	defer c.mu.Unlock()
	began := time.Now()
	if began.Before(c.stale) {
		return c.current.Load()
	}
	next := &edition{keys: map[string]*pb.Key{}}
	var content, rules maphash.Hash
	content.SetSeed(c.seed)
	rules.SetSeed(c.seed)
	entries := s.host.Engine.Keys.List(keyring.Daemon())
	for _, e := range entries {
		if !Served(e) {
			continue
		}
		k := describe(e.Info)
		k.Unavailable = e.Info.ID == nil || len(s.routes(e)) == 0
		if e.Info.ID != nil {
			k.Proof, k.Hardware = s.proofs(e)
		}
		next.keys[k.Name] = k
		fmt.Fprintf(&rules, "%q%q", k.Name, e.Rules.Allow.Clients)
		fmt.Fprint(&content, k.Uses, k.Unavailable, k.Hardware != nil, k.Proof.GetVerdict(), k.Proof.GetSimulated(), k.Hardware.GetVerdict())
		for _, part := range append([][]byte{k.Id}, k.Certificates...) {
			content.Write(part)
		}
	}
	next.rules = rules.Sum64()
	fmt.Fprint(&content, next.rules, began.Truncate(proofAge).Unix())
	next.revision = fmt.Sprintf("%s%x", c.epoch, content.Sum64())
	c.current.Store(next)
	c.stale = time.Now().Add(min(restFactor*time.Since(began), restPerKey*time.Duration(len(entries))))
	return next
}

// has reports whether the last edition had this very key, so that opening it needs no search of a token.
func (c *catalogue) has(ref *pb.KeyRef) bool {
	e := c.current.Load()
	return e != nil && len(ref.GetId()) > 0 && bytes.Equal(e.keys[ref.Name].GetId(), ref.Id)
}

func (s service) ListKeys(ctx context.Context, r *pb.ListKeysRequest) (*pb.ListKeysResponse, error) {
	c, all := connectionOf(ctx).client, s.edition()
	list := &pb.ListKeysResponse{Revision: all.revision, Time: time.Now().Unix(), NoRawRsa: s.host.Engine.LacksRawRSA()}
	if list.Unchanged = r.Revision == all.revision && r.Page == ""; list.Unchanged {
		return list, nil
	}
	if err := c.listing.take(ctx); err != nil {
		return nil, err
	}
	defer c.listing.give()
	// The keyring, and not the catalogue, says who may see a key.
	entries, size := s.host.Engine.Keys.List(c.session.Caller()), 0
	for _, e := range slices.DeleteFunc(entries, func(e keyring.Entry) bool { return e.Info.Name <= r.Page || !Served(e) }) {
		k := all.keys[e.Info.Name]
		if k == nil || !slices.Equal(k.Id, e.Info.ID) { // it is newer than the catalogue
			k = describe(e.Info)
		}
		if size >= pageBytes {
			list.NextPage = list.Keys[len(list.Keys)-1].Name
			break
		}
		list.Keys, size = append(list.Keys, k), size+proto.Size(k)
		c.listed.Store(true)
	}
	return list, nil
}
