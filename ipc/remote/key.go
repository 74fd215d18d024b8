package remote

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

// NameIn returns the name on the servers of the key that a locator means, if a pool holds it.
func NameIn(locator string) (name string, pooled bool) {
	return strings.CutPrefix(locator, provider.RemotePrefix)
}

var (
	errNotHeld     = op.ErrUnsupported.Errorf("the servers do not offer this key")
	errNoThrowaway = op.ErrUnsupported.Errorf("the servers make no keys for other hosts")
)

// A key is one that the servers hold: under a name, or if that is empty, as the twin of a key that this host has too.
type key struct {
	pool  *Pool
	name  string
	id    []byte
	facts provider.KeyFacts
}

func (k *key) Facts() provider.KeyFacts { return k.facts }

func (k *key) Close() {
	k.pool.mu.Lock()
	defer k.pool.mu.Unlock()
	delete(k.pool.held, k)
}

// Load implements [provider.Provider]. Of a key's material it reads only the public half.
func (p *Pool) Load(ctx context.Context, source provider.KeySource) (provider.Key, error) {
	if source.Generate != nil {
		return nil, errNoThrowaway
	}
	if source.Material != nil {
		return p.loadTwin(source.Material)
	}
	name, ok := NameIn(source.Locator)
	if !ok {
		return nil, op.ErrUnknownKey.Errorf("%s is not a key of a pool's", source.Locator)
	}
	p.list(ctx, time.Now().Add(-source.MaxAge))
	wanted := p.version(ctx, name, source.ID)
	p.mu.Lock()
	defer p.mu.Unlock()
	o := cmp.Or(wanted, p.offers[name])
	switch {
	case p.State().Down != nil:
		return nil, p.State().Down
	case o == nil:
		return nil, p.errNotListed(name)
	case o.ID == nil:
		return nil, op.ErrUnavailable.Errorf("the servers have not found their key %q: see their status", name)
	}
	k := &key{pool: p, name: name, id: o.ID, facts: provider.KeyFacts{Public: o.Public, Certificates: o.Certificates, Forms: provider.AsAsked, Mark: o.ID}}
	p.held[k] = struct{}{}
	if _, offered := p.offered[o.Public.Type.Algorithm()]; !offered { // an old key, of a type that no server lists now
		p.offered = nil
		p.publish()
	}
	return k, nil
}

// version returns the key with this id, if any server has it under that name or has kept it since replacing it.
func (p *Pool) version(ctx context.Context, name string, id []byte) *Offer {
	if id == nil {
		return nil
	}
	var movedOn []*link
	p.mu.Lock()
	for _, m := range p.members {
		switch o, current := (&key{name: name, id: id}).in(m.last, nil); {
		case current:
			p.mu.Unlock()
			return o
		case o != nil && m.link != nil:
			movedOn = append(movedOn, m.link)
		}
	}
	p.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	answers := make(chan *Offer, len(movedOn))
	for _, l := range movedOn {
		time.AfterFunc(pingAfter, func() { l.pingUntil(ctx) })
		go func() {
			kept := newListing(new(pb.ListKeysResponse))
			if answer, err := l.keys.GetKey(ctx, &pb.GetKeyRequest{Key: &pb.KeyRef{Name: name, Id: id}}); err == nil {
				kept.add(answer.Key)
			}
			answers <- kept.byName[name]
		}()
	}
	for range movedOn {
		if o := <-answers; o != nil && bytes.Equal(o.ID, id) {
			return o
		}
	}
	return nil
}

func (p *Pool) errNotListed(name string) error {
	var names []string
	if own, _ := p.identity.Current(); own != nil {
		names = mtls.Names(own.Leaf())
	}
	return op.ErrUnknownKey.Errorf("no server offers a key %q to this host: check its name there, and that its allow.clients lists %s", name, strings.Join(names, " or "))
}

// loadTwin takes a key only from a caller that has its private half, which the keyring has checked.
func (p *Pool) loadTwin(material *op.Key) (provider.Key, error) {
	public := material.PublicOnly()
	id := publicID(public)
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(material.Private) == 0 || !slices.ContainsFunc(p.counted, func(c counted) bool { return c.byID[string(id)] != nil }) {
		return nil, errNotHeld
	}
	return &key{pool: p, id: id, facts: provider.KeyFacts{Public: public, Forms: provider.AsAsked}}, nil
}

// list has each server that is up list its keys, unless it has since a time.
func (p *Pool) list(ctx context.Context, since time.Time) {
	var listing sync.WaitGroup
	p.mu.Lock()
	for _, m := range p.members {
		if l := m.link; l != nil {
			listing.Go(func() {
				done, stop := context.WithCancel(ctx)
				defer stop()
				time.AfterFunc(pingAfter, func() { l.pingUntil(done) })
				_ = m.list(ctx, l, since) // its member deals with a server that fails
			})
		}
	}
	p.mu.Unlock()
	listing.Wait()
}

func (p *Pool) heldKeys() (refs []*pb.KeyRef) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for k := range p.held {
		refs = append(refs, &pb.KeyRef{Name: k.name, Id: k.id})
	}
	return refs
}

// in returns the offer through which a server may do a request with k. For a key
// with a name, that is the name's, even if the name has moved on: the server keeps its old keys for a while.
func (k *key) in(l *listing, r *op.Request) (o *Offer, current bool) {
	if l == nil {
		return nil, false
	}
	if k.name != "" {
		o = l.byName[k.name]
		return o, o != nil && bytes.Equal(o.ID, k.id)
	}
	enough := op.UseDecrypt
	switch raw := r.Algorithm == op.RSA && r.Padding == op.PadNone; {
	case r.Verb == op.Sign && raw:
		enough = op.UseSign | op.UseRaw
	case r.Verb == op.Sign:
		enough = op.UseSign
	case raw:
		enough = op.UseRaw
	}
	for _, o := range l.byID[string(k.id)] {
		if o.Uses&enough != 0 {
			return o, true
		}
	}
	return nil, false
}
