package remote

import (
	"bytes"
	"context"
	"errors"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

var errUnaudited = op.ErrNotHardware.Errorf("the client requires hardware, and this server's audit is off: set audit.enabled")

// gate holds one call to require_hardware, whatever the server's own setting.
type gate struct{ *Server }

func (g gate) Admit(provider string, work engine.Work, user keyring.Account) error {
	if !g.settings.Load().Audited {
		return errUnaudited
	}
	return g.host.Auditor.Admit(provider, work, user)
}

// A route is a provider that could do a key's work now.
type route struct {
	*provider.Instance
	work engine.Work
}

func (s *Server) routes(e keyring.Entry) (routes []route) {
	work := provider.PrivateWork(e.Info.Key)
	for _, p := range s.host.Engine.Providers() {
		if atWork(p) && e.MayHold(p.Name) && p.State().Offers(work) == nil && !e.RefusedBy(p) {
			routes = append(routes, route{p, engine.Work{Workload: work, Key: e.RefOn(p.Name)}})
		}
	}
	return routes
}

// qualified keeps the routes that the gate admits or, with none, those that it has yet to judge.
func (s *Server) qualified(routes []route) (admitted []route) {
	if !s.settings.Load().Audited {
		return nil
	}
	var pending []route
	for _, r := range routes {
		if err := s.host.Auditor.Peek(r.Name, r.work); err == nil {
			admitted = append(admitted, r)
		} else if errors.Is(err, op.ErrUnavailable) {
			pending = append(pending, r)
		}
	}
	if admitted == nil {
		return pending
	}
	return admitted
}

// speaker returns the route whose verdict speaks for them all: the first if
// that gets all the work, and otherwise the worst.
func (s *Server) speaker(routes []route) (chosen route, standing audit.Status) {
	if s.settings.Load().Policy == engine.Ordered {
		routes = routes[:1]
	}
	for i, r := range routes {
		if status := s.host.Auditor.Standing(r.Name, r.work); i == 0 || Worse(status.Verdict, standing.Verdict) {
			chosen, standing = r, status
		}
	}
	return chosen, standing
}

// choices returns where a key's calls may go, and where those that require hardware may.
func (s *Server) choices(e keyring.Entry) (usual, hardware []route) {
	usual = s.routes(e)
	if hardware = s.qualified(usual); hardware != nil && s.settings.Load().RequireHardware {
		usual = hardware
	}
	return usual, hardware
}

// appeal asks the gate in the clients' place. It probes refused work again only
// while someone asks for it, and a client that requires hardware has stopped asking.
func (s *Server) appeal(refused []route) {
	for _, r := range refused {
		_ = gate{s}.Admit(r.Name, r.work, keyring.Daemon().Account()) // a later edition has the outcome
	}
}

const noRoute = "none of the server's providers can use the key now: see its status"

func (s *Server) proofs(e keyring.Entry) (usual, hardware *pb.Proof) {
	proof := func(routes []route) *pb.Proof {
		r, v := s.speaker(routes)
		return &pb.Proof{Verdict: toVerdict(v.Verdict), Reason: v.Reason, Counter: v.Counter, Simulated: r.State().Simulated,
			Since: toSeconds(v.Since), Proved: toSeconds(v.Proved)}
	}
	switch all, qualified := s.choices(e); {
	case all == nil:
		return &pb.Proof{Reason: noRoute}, nil
	case qualified == nil:
		s.appeal(all)
		return proof(all), nil
	default:
		return proof(all), proof(qualified)
	}
}

func (s service) ProveKey(ctx context.Context, r *pb.ProveKeyRequest) (*pb.ProveKeyResponse, error) {
	conn := connectionOf(ctx)
	c := conn.client
	handle, info, err := s.open(ctx, conn, r.Key)
	if err != nil {
		return nil, err
	}
	_ = c.session.Release(handle) // it has just been opened
	if err := c.proving.take(ctx); err != nil {
		return nil, err
	}
	defer c.proving.give()
	e, _ := s.host.Engine.Keys.Describe(info.Name)
	if !bytes.Equal(e.Info.ID, info.ID) {
		return nil, s.refuse(conn, op.ErrKeyChanged.Errorf("key %q has been replaced, and only the new one can be proved", info.Name))
	}
	routes, qualified := s.choices(e)
	if r.RequireHardware && qualified != nil {
		routes = qualified
	}
	if routes == nil {
		return &pb.ProveKeyResponse{Proof: &pb.Proof{Reason: noRoute}}, nil
	}
	chosen, _ := s.speaker(routes)
	found, err := s.host.Auditor.Verify(ctx, c.session.Caller(), audit.Check{Provider: chosen.Name, Kind: audit.Kind(chosen.work.Workload), Key: info.Name})
	if err != nil {
		return nil, s.refuse(conn, err)
	}
	answer := &pb.ProveKeyResponse{
		Proof:      &pb.Proof{Verdict: toVerdict(found.Verdict), Reason: found.Reason, Counter: found.Counter, Simulated: found.Simulated},
		Operations: found.Operations,
	}
	if found.Before != nil && found.After != nil {
		answer.Readings = &pb.Readings{Before: *found.Before, After: *found.After}
	}
	return answer, nil
}
