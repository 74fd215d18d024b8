package remote

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
)

const (
	// callsPerServer is how many calls each server gets at once. The rest wait here, where users take turns.
	callsPerServer = 64
	// contactTimeout is how long [Open] and [Pool.Refresh] wait for the servers.
	contactTimeout = dialTimeout + time.Second
	// forgetAfter is how long a server's keys count after it is lost, if another server is up.
	forgetAfter = time.Minute
	shownFaults = 4
)

// Settings say which servers a pool has, and who this host is to them.
type Settings struct {
	Name    string
	Servers []string // HOST:PORT
	// ServerName, if set, is the DNS name or URI in the servers' certificates, in place of each one's HOST.
	ServerName string
	Files      mtls.Files
}

// A Pool is a [provider.Provider] whose keys are on other hosts.
type Pool struct {
	settings        Settings
	identity        *mtls.Identity
	log             hclog.Logger
	changes         func()
	requireHardware atomic.Bool
	state           atomic.Pointer[provider.State]

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu       sync.Mutex
	sources  []*source
	members  []*member
	changed  chan struct{} // closed and replaced by each publish
	counted  []counted     // what offers was made from
	offers   map[string]*Offer
	offered  map[op.Algorithm]provider.Capability
	held     map[*key]struct{}
	turns    uint64
	wasUp    bool
	restarts int
}

type counted struct {
	*listing
	up bool
}

// Open returns once each server has been tried, or soon. It never fails: a pool with no
// server is down, and keeps trying. changes is told when [Pool.Offers] may have changed, and must not block.
func Open(settings Settings, log hclog.Logger, changes func()) *Pool {
	p := &Pool{settings: settings, identity: mtls.Watch(settings.Files), log: log.With("provider", settings.Name), changes: changes,
		changed: make(chan struct{}), held: map[*key]struct{}{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.mu.Lock()
	for _, target := range settings.Servers {
		s := newSource(p, target)
		p.sources = append(p.sources, s)
		p.tasks.Go(s.run)
	}
	p.publish()
	p.mu.Unlock()
	p.awaitContact(p.ctx, time.Time{})
	return p
}

// RequireHardware keeps calls from the servers whose verdict for their key is not hardware.
func (p *Pool) RequireHardware(required bool) { p.requireHardware.Store(required) }

// State implements [provider.Provider].
func (p *Pool) State() *provider.State { return p.state.Load() }

// publish follows any change of a member or a source. p.mu is held.
func (p *Pool) publish() {
	slices.SortFunc(p.members, func(a, b *member) int { return strings.Compare(a.address, b.address) })
	up, faults := 0, []string(nil)
	for _, s := range p.sources {
		if s.trouble != nil {
			faults = append(faults, fmt.Sprintf("server %s: %v", s.target, s.trouble))
		}
	}
	for _, m := range p.members {
		if m.link != nil {
			up++
		} else {
			faults = append(faults, fmt.Sprintf("server %s: %v", m.address, m.trouble))
		}
	}
	p.gatherOffers(up > 0)
	state := &provider.State{
		Description: fmt.Sprintf("%d of %d servers: %s", up, len(p.members), strings.Join(p.settings.Servers, ", ")),
		Remote:      true, Concurrency: callsPerServer * up, Algorithms: p.offered, Omitted: omitted,
		NoRawRSA: slices.ContainsFunc(p.counted, func(c counted) bool { return c.noRawRSA }),
	}
	if up == 0 {
		state.Down = op.ErrUnavailable.Errorf("%s", strings.Join(faults[:min(len(faults), shownFaults)], "; "))
	} else if p.wasUp && p.State().Down != nil {
		p.restarts++
	}
	state.Restarts, p.wasUp = p.restarts, p.wasUp || up > 0
	p.state.Store(state)
	close(p.changed)
	p.changed = make(chan struct{})
}

var omitted = func() map[op.Algorithm]string {
	reasons := map[op.Algorithm]string{}
	for _, a := range op.Algorithms() {
		if reasons[a] = "only work with private keys crosses the network"; a.Info().Class == op.ClassPublicKey {
			reasons[a] = "the servers offer no key for it"
		}
	}
	return reasons
}()

// gatherOffers works out what each name means, if any listing has changed. p.mu is held.
func (p *Pool) gatherOffers(anyUp bool) {
	var now []counted
	for _, m := range p.members {
		if m.link == nil && anyUp && time.Since(m.lostAt) > forgetAfter {
			m.last = nil
		}
		if m.last != nil {
			now = append(now, counted{m.last, m.link != nil})
		}
	}
	if p.offered != nil && (now == nil || slices.Equal(now, p.counted)) {
		return
	}
	p.counted, p.offers = now, map[string]*Offer{}
	types := map[op.KeyType]bool{}
	for _, c := range now {
		for name, o := range c.byName {
			types[o.Public.Type] = true
			if rival := p.offers[name]; rival == nil || !bytes.Equal(rival.ID, o.ID) && p.votes(o) > p.votes(rival) {
				p.offers[name] = o
			}
		}
	}
	// Libraries ask once what is offered, so all is until a server has answered, and nothing that is in use is taken back.
	for k := range p.held {
		types[k.facts.Public.Type] = true
	}
	p.offered = map[op.Algorithm]provider.Capability{}
	for _, a := range op.Algorithms() {
		if slices.ContainsFunc(op.KeyTypes(), func(t op.KeyType) bool { return a.Uses(t) && (types[t] || now == nil) }) {
			p.offered[a] = provider.Capability{PrivateOnly: true}
		}
	}
	p.changes()
}

// votes settles a name that the servers disagree about, as they do while its key is replaced: most servers win.
func (p *Pool) votes(o *Offer) (votes int) {
	for _, c := range p.counted {
		if other := c.byName[o.Name]; other != nil && o.ID != nil && bytes.Equal(other.ID, o.ID) {
			if votes++; c.up {
				votes += len(p.counted)
			}
		}
	}
	return votes
}

// Offers returns the pool's keys by name, as last known. The caller does not change them.
func (p *Pool) Offers() map[string]*Offer {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.offers
}

// awaitContact returns once every server is up, or has been tried since a time.
func (p *Pool) awaitContact(ctx context.Context, since time.Time) {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	for {
		p.mu.Lock()
		waiting := slices.ContainsFunc(p.sources, func(s *source) bool { return s.trouble != nil && !s.tried.After(since) }) ||
			slices.ContainsFunc(p.members, func(m *member) bool { return m.link == nil && !m.tried.After(since) })
		changed := p.changed
		p.mu.Unlock()
		if !waiting {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// Refresh implements [provider.Recoverer].
func (p *Pool) Refresh(ctx context.Context) error {
	began := time.Now()
	p.mu.Lock()
	for _, s := range p.sources {
		nudge(s.wake)
	}
	for _, m := range p.members {
		nudge(m.wake)
	}
	p.mu.Unlock()
	p.awaitContact(ctx, began)
	return p.State().Down
}

// Retry implements [provider.Recoverer].
func (p *Pool) Retry(ctx context.Context) error { return p.Refresh(ctx) }

// Vet implements [provider.Recoverer]. A pool that is up has just shown that it can come up.
func (p *Pool) Vet(context.Context) error { return nil }

// OpenStream implements [provider.Provider].
func (p *Pool) OpenStream(context.Context, provider.Key, op.Request) (provider.Stream, error) {
	return nil, op.ErrUnsupported.Errorf("no bulk data crosses the network")
}

// Close implements [provider.Provider].
func (p *Pool) Close() error {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.tasks.Wait()
	return nil
}
