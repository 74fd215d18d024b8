package remote

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
	"github.com/p11accel/p11accel/kstat"
)

// maxSkew is how far a server's clock may be from this host's before that is a fault.
const maxSkew = time.Minute

// Servers describes each address, and each name that has none.
func (p *Pool) Servers() (servers []control.Server) {
	own, unread := p.identity.Current()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.sources {
		if s.trouble != nil {
			servers = append(servers, control.Server{Name: s.target, Address: s.target, State: control.Down,
				Fault: control.FaultLookup, Reason: s.trouble.Error(), Verdicts: []control.Standing{}})
		}
	}
	for _, m := range p.members {
		s := control.Server{Name: m.source.target, Address: m.address, State: control.Down,
			Operations: m.operations, Failures: m.failures, Running: m.running, Verdicts: []control.Standing{}}
		trouble := m.trouble
		if m.link != nil {
			s.State, s.Keys, s.Expires, s.Verdicts = control.Up, len(m.last.byName), m.link.expires, p.kindVerdicts(m)
			trouble = cmp.Or(m.doubts(own), trouble, unread)
			if m.link.quiet.Load() {
				s.State, trouble = control.Down, errSilent
			}
		}
		if trouble != nil {
			s.Fault, s.Reason = mtls.FaultOf(trouble), trouble.Error()
		}
		servers = append(servers, s)
	}
	return servers
}

// doubts says what is wrong with a server that is up.
func (m *member) doubts(own *mtls.Credentials) error {
	switch skew := time.Duration(min(max(m.link.skew.Load(), -1<<32), 1<<32)) * time.Second; {
	case time.Now().Before(m.wrong):
		return mtls.Errorf(control.FaultProtocol, "it gave a wrong result, which was withheld, and is used only if no other server can be: check its device")
	case len(m.last.byName) == 0:
		return mtls.Errorf(control.FaultNotListed, "this host is not listed for any key: on the server, add %s to a key's allow.clients",
			strings.Join(mtls.Names(own.Leaf()), " or "))
	case skew.Abs() > maxSkew:
		return mtls.Errorf(control.FaultClock, "its clock and this host's differ by %s, so new certificates may be refused: set both from NTP", skew.Abs())
	}
	return nil
}

// A Holding is one server's verdict on one of its keys.
type Holding struct {
	Server, Name string // Name is the key's on that server
	Kind         audit.Kind
	Proof
	// Qualifies says that require_hardware lets the server have the key's work.
	Qualifies bool
}

// Standing words the verdict as that server's, under the key's name on this host, if any.
func (h Holding) Standing(key string) control.Standing {
	return control.Standing{Algorithm: h.Kind.String(), Key: key, Server: h.Server, Simulated: h.Simulated, Verdict: string(h.Verdict),
		Reason: says(h.Server, h.Reason), Counter: h.Counter, Since: h.Since, Proved: h.Proved}
}

func says(server, reason string) string { return fmt.Sprintf("server %s says: %s", server, reason) }

func (p *Pool) holding(m *member, o *Offer) Holding {
	return Holding{m.address, o.Name, audit.Kind(provider.PrivateWork(o.Public)), o.proof(p.requireHardware.Load()), o.hardware != nil}
}

// Holdings returns the verdicts of the servers that are up on one key: the one of that name on them or, with no name, that public value.
func (p *Pool) Holdings(name string, public op.Key) (holdings []Holding) {
	var id []byte
	if name == "" {
		id = publicID(public.Unrestricted())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.members {
		if m.link == nil {
			continue
		}
		o := m.last.byName[name]
		if twins := m.last.byID[string(id)]; twins != nil {
			o = twins[0]
		}
		if o != nil && o.ID != nil && o.Public.Unrestricted().SamePublic(public.Unrestricted()) {
			holdings = append(holdings, p.holding(m, o))
		}
	}
	return holdings
}

// Rivals returns the servers that are up and have another key than this under a name.
func (p *Pool) Rivals(name string, public op.Key) (addresses []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.members {
		if m.link == nil {
			continue
		}
		if o := m.last.byName[name]; o != nil && o.ID != nil && !o.Public.Unrestricted().SamePublic(public.Unrestricted()) {
			addresses = append(addresses, m.address)
		}
	}
	return addresses
}

// Worst returns, for each server that is up and each kind of work, the key with the worst verdict.
func (p *Pool) Worst() (holdings []Holding) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.members {
		if m.link != nil {
			holdings = append(holdings, p.worst(m)...)
		}
	}
	return holdings
}

// worst counts a kind as qualified if any of its keys is.
func (p *Pool) worst(m *member) []Holding {
	byKind, qualified := map[audit.Kind]Holding{}, map[audit.Kind]bool{}
	for _, o := range m.last.byName {
		if o.ID == nil {
			continue
		}
		h := p.holding(m, o)
		qualified[h.Kind] = qualified[h.Kind] || h.Qualifies
		if was, seen := byKind[h.Kind]; seen && !Worse(h.Verdict, was.Verdict) && (h.Verdict != was.Verdict || h.Name > was.Name) {
			h = was
		}
		h.Qualifies = qualified[h.Kind]
		byKind[h.Kind] = h
	}
	return slices.SortedFunc(maps.Values(byKind), func(a, b Holding) int { return provider.Workload(a.Kind).Compare(provider.Workload(b.Kind)) })
}

func (p *Pool) kindVerdicts(m *member) []control.Standing {
	standings := []control.Standing{}
	for _, h := range p.worst(m) {
		standings = append(standings, h.Standing(""))
	}
	return standings
}

// Prove has a server probe its device with one of its keys now. A server that cannot has the verdict unknown.
func (p *Pool) Prove(ctx context.Context, h Holding) audit.Result {
	result := audit.Result{Provider: p.settings.Name, Algorithm: h.Kind.String(), Server: h.Server}
	answer, err := p.prove(ctx, h)
	if err != nil {
		result.Verdict, result.Reason = kstat.Unknown, fmt.Sprintf("server %s did not answer: %v", h.Server, err)
		return result
	}
	proof := checkProof(answer.Proof)
	result.Simulated = proof.Simulated
	result.Finding = kstat.Finding{Verdict: proof.Verdict, Reason: says(h.Server, proof.Reason), Counter: proof.Counter, Operations: answer.Operations}
	if r := answer.Readings; r != nil {
		result.Before, result.After = &r.Before, &r.After
	}
	return result
}

func (p *Pool) prove(ctx context.Context, h Holding) (*pb.ProveKeyResponse, error) {
	p.mu.Lock()
	i := slices.IndexFunc(p.members, func(m *member) bool { return m.address == h.Server && m.link != nil })
	if i < 0 {
		p.mu.Unlock()
		return nil, op.ErrUnavailable.Errorf("it is down")
	}
	m, l := p.members[i], p.members[i].link
	l.calls++
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		l.calls--
		l.closeIfIdle()
	}()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go l.pingUntil(ctx)
	answer, err := l.keys.ProveKey(ctx, &pb.ProveKeyRequest{Key: &pb.KeyRef{Name: h.Name}, RequireHardware: p.requireHardware.Load()})
	if err != nil {
		return nil, fromStatus(err)
	}
	_ = m.list(ctx, l, time.Now()) // so that status agrees; its member deals with a server that fails
	return answer, nil
}
