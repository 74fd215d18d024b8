package remote

import (
	"net"
	"net/url"
	"slices"
	"time"

	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/dns"
	"google.golang.org/grpc/serviceconfig"

	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
)

const (
	// lookupInterval is how often a name is looked up. gRPC alone would do so only after a failure, and never see a pool grow.
	lookupInterval = 5 * time.Second
	soonestLookup  = time.Second
	maxAddresses   = 256 // of one name
)

func init() {
	dns.SetMinResolutionInterval(soonestLookup)
	dns.SetResolvingTimeout(lookupInterval)
}

// A source is one entry of `servers`. It is what gRPC's resolver reports to.
type source struct {
	pool         *Pool
	target, host string
	wake         chan struct{}

	// Pool.mu guards these.
	trouble error
	tried   time.Time
}

func newSource(p *Pool, target string) *source {
	host, _, _ := net.SplitHostPort(target) // the resolver reports what is wrong with it
	return &source{pool: p, target: target, host: host, wake: make(chan struct{}, 1),
		trouble: mtls.Errorf(control.FaultLookup, "the name %s is still being looked up", host)}
}

func (s *source) run() {
	for ctx := s.pool.ctx; ctx.Err() == nil; {
		r, err := resolver.Get("dns").Build(resolver.Target{URL: url.URL{Path: "/" + s.target}}, s, resolver.BuildOptions{DisableServiceConfig: true})
		if err != nil {
			s.ReportError(err)
			return
		}
		// After a failure the resolver would back off for up to two minutes, so another takes its place.
		for s.rest() && !s.failing() {
			r.ResolveNow(resolver.ResolveNowOptions{})
		}
		r.Close()
	}
}

func (s *source) rest() bool {
	soonest := time.After(soonestLookup)
	select {
	case <-time.After(lookupInterval):
	case <-s.wake:
		select {
		case <-soonest:
		case <-s.pool.ctx.Done():
		}
	case <-s.pool.ctx.Done():
	}
	return s.pool.ctx.Err() == nil
}

func (s *source) failing() bool {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	return s.trouble != nil && !s.tried.IsZero()
}

// UpdateState starts and stops members. If the name has no address, those that it had stay.
func (s *source) UpdateState(state resolver.State) error {
	var addresses []string
	for _, a := range state.Addresses[:min(len(state.Addresses), maxAddresses)] {
		addresses = append(addresses, a.Addr)
	}
	if addresses == nil {
		s.ReportError(&net.DNSError{Err: "no such host", Name: s.host})
		return nil
	}
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return nil
	}
	s.trouble, s.tried = nil, time.Now()
	// An address that is gone, and still works, stays until one of the name's new ones does.
	replaced := slices.ContainsFunc(p.members, func(m *member) bool { return m.link != nil && slices.Contains(addresses, m.address) })
	p.members = slices.DeleteFunc(p.members, func(m *member) bool {
		gone := m.source == s && !slices.Contains(addresses, m.address) && (m.link == nil || replaced)
		if gone {
			m.stop()
			p.log.Info("server is no longer among its name's addresses", "server", m.address)
		}
		return gone
	})
	for _, address := range addresses {
		if !slices.ContainsFunc(p.members, func(m *member) bool { return m.address == address }) {
			p.add(s, address)
		}
	}
	p.publish()
	return nil
}

func (s *source) ReportError(err error) {
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	s.trouble, s.tried = mtls.Errorf(control.FaultLookup, "cannot resolve the name %s (%w): check its spelling in servers, and this host's DNS", s.host, err), time.Now()
	p.publish()
}

func (*source) NewAddress([]resolver.Address) {}

func (*source) ParseServiceConfig(string) *serviceconfig.ParseResult { return nil }
