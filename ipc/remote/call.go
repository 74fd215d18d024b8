package remote

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
	"github.com/p11accel/p11accel/kstat"
)

// hedgeAfter is how long a call waits for a server that answers pings, and no calls, before it is sent to another as well.
const hedgeAfter = time.Second

// A call is one task on its way through the pool's servers.
type call struct {
	pool            *Pool
	key             *key
	request         *op.Request
	requireHardware bool
	ctx             context.Context
	cancel          context.CancelFunc

	hedging sync.WaitGroup
	// Pool.mu guards the rest.
	tried   []*member
	failure error     // the most hopeful so far
	outage  time.Time // since when its servers are down, if that is the failure
	over    bool
	output  []byte
	by      *member // whose answer ended it
}

// Run implements [provider.Provider]. The engine checks each result.
func (p *Pool) Run(batch []*provider.Task) {
	for _, t := range batch {
		k, ours := t.Key.(*key)
		switch {
		case !ours || t.Verb.Public():
			t.Err = op.ErrUnsupported.Errorf("only work with private keys crosses the network")
		case t.Verb != op.Sign && len(t.Input)+len(t.Extra) > maxInput:
			t.Err = op.ErrUnsupported.Errorf("an input of over %d bytes does not cross the network", maxInput)
		default:
			p.run(t, k)
		}
	}
}

func (p *Pool) run(t *provider.Task, k *key) {
	c := &call{pool: p, key: k, request: &t.Request, requireHardware: p.requireHardware.Load()}
	c.ctx, c.cancel = context.WithDeadline(p.ctx, t.Deadline)
	defer c.cancel()
	c.pursue()
	p.mu.Lock()
	c.over = true
	p.mu.Unlock()
	c.hedging.Wait()

	switch t.Err = c.failure; {
	case c.by != nil:
		t.Result.Output, t.Disown = append(t.Result.Output, c.output...), c.by.disown
		clear(c.output)
	case k.name == "" && (errors.Is(t.Err, op.ErrDenied) || errors.Is(t.Err, op.ErrUnknownKey) || errors.Is(t.Err, op.ErrKeyChanged)):
		t.Err = op.ErrUnsupported.Errorf("%w", t.Err) // this host has the key, and may use it itself
	case errors.Is(t.Err, op.ErrUnavailable):
		t.Outage = c.outage
	}
}

// pursue tries one server after another, until one answers or none is left.
func (c *call) pursue() {
	for c.ctx.Err() == nil {
		m, l, ref := c.choose()
		if m == nil {
			return
		}
		slow := time.AfterFunc(pingAfter, func() { c.attend(m, l) })
		output, err := c.send(l, ref)
		slow.Stop()
		if c.settle(m, l, output, err) {
			return
		}
	}
	c.pool.mu.Lock()
	defer c.pool.mu.Unlock()
	if c.by == nil {
		c.failure = op.ErrDeadline.Errorf("no server answered in time")
	}
}

// attend watches over a call that is slow. A server may fall silent at any point in it, or have a device that hangs.
func (c *call) attend(m *member, l *link) {
	p, began := c.pool, time.Now().Add(-pingAfter)
	for hedged := false; c.ctx.Err() == nil; time.Sleep(pingAfter) {
		go l.ping()
		p.mu.Lock()
		if stuck := time.Since(began) >= hedgeAfter && time.Since(m.answered) >= hedgeAfter; stuck && !hedged && !c.over && c.by == nil {
			hedged, m.shunned = true, time.Now().Add(hedgeAfter+shunTime)
			c.hedging.Go(c.pursue)
		}
		p.mu.Unlock()
	}
}

// How well a server suits a call, from the best. A shunned one comes after all that are not.
const (
	suits = iota
	doubtful
	movedOn
	shunned
)

// choose takes the least loaded of the servers that suit best. With none, it notes why.
func (c *call) choose() (best *member, l *link, ref *pb.KeyRef) {
	p, now := c.pool, time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	var bestRank int
	var offer *Offer
	for _, m := range p.members {
		o, current := c.key.in(m.last, c.request)
		if o == nil || m.link == nil || m.link.usable.Err() != nil || slices.Contains(c.tried, m) || c.requireHardware && current && o.hardware == nil {
			continue
		}
		rank := suits
		if !current {
			rank = movedOn
		} else if o.unavailable || c.requireHardware && o.hardware.Verdict != kstat.Hardware {
			rank = doubtful
		}
		if now.Before(m.shunned) || m.link.quiet.Load() {
			rank += shunned
		}
		if now.Before(m.wrong) {
			rank += 2 * shunned
		}
		if best == nil || rank < bestRank || rank == bestRank && (m.running < best.running || m.running == best.running && m.turn < best.turn) {
			best, bestRank, offer = m, rank, o
		}
	}
	if best == nil {
		c.explain()
		return nil, nil, nil
	}
	p.turns++
	best.turn = p.turns
	best.running++
	best.link.calls++
	c.tried = append(c.tried, best)
	if c.key.name == "" {
		return best, best.link, &pb.KeyRef{Name: offer.Name, Id: offer.ID}
	}
	return best, best.link, &pb.KeyRef{Name: c.key.name, Id: c.key.id}
}

// explain adds the reasons of the servers that were not tried. Pool.mu is held.
func (c *call) explain() {
	var lastLost *member
	for _, m := range c.pool.members {
		switch o, _ := c.key.in(m.last, c.request); {
		case o == nil || slices.Contains(c.tried, m):
		case c.requireHardware && o.hardware == nil:
			c.fail(m, op.ErrNotHardware.Errorf("require_hardware is set, and its verdict for key %q is %s: %s", o.Name, o.usual.Verdict, o.usual.Reason))
		case lastLost == nil || m.downSince().After(lastLost.downSince()):
			lastLost = m
		}
	}
	if m := lastLost; m != nil && !errors.Is(c.failure, op.ErrUnavailable) {
		c.fail(m, op.ErrUnavailable.Errorf("it is down, and no other server can do this with the key: %w", cmp.Or(m.trouble, errLost)))
		c.outage = m.downSince()
	}
	switch {
	case c.failure != nil:
	case c.key.name == "":
		c.failure = errNotHeld
	default:
		c.failure = c.pool.errNotListed(c.key.name)
	}
}

// downSince is for a member that takes no calls. Pool.mu is held.
func (m *member) downSince() time.Time {
	if m.link != nil { // it has only just ended
		return time.Now()
	}
	return m.lostAt
}

// hope lists failures from the least worth another try.
var hope = []op.Code{op.ErrUnknownKey, op.ErrKeyChanged, op.ErrUnsupported, op.ErrInvalid, op.ErrDenied, op.ErrNotHardware,
	op.ErrDeadline, op.ErrFailed, op.ErrOverloaded, op.ErrUnavailable}

func (c *call) fail(m *member, err error) {
	if code := op.CodeOf(err); c.by == nil && slices.Index(hope, code) > slices.Index(hope, op.CodeOf(c.failure)) {
		c.failure = code.Errorf("server %s: %w", m.address, err)
	}
}

// settle takes one server's outcome, and reports whether the call has its answer.
func (c *call) settle(m *member, l *link, output []byte, err error) bool {
	p, now := c.pool, time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	m.running--
	l.calls--
	l.closeIfIdle()
	switch code := op.CodeOf(err); {
	case c.by != nil: // another server was quicker
		if clear(output); err != nil && slices.Index(c.tried, m) < slices.Index(c.tried, c.by) {
			m.failures++
		}
	case err == nil || code == op.ErrDecrypt: // bad padding is an answer, and takes the same way as good
		m.operations++
		m.answered, c.by, c.output, c.failure = now, m, output, err
		if len(c.tried) > 1 {
			c.cancel()
		}
	default:
		m.failures++
		if code == op.ErrUnavailable || code == op.ErrFailed || code == op.ErrDeadline {
			m.shunned = now.Add(shunTime)
		}
		c.fail(m, err)
	}
	return c.by != nil
}

var errMalformed = op.ErrFailed.Errorf("its answer is malformed")

// send gives a server the request as its caller made it, so that the server's `uses` and padding rules apply.
func (c *call) send(l *link, ref *pb.KeyRef) ([]byte, error) {
	r := c.request
	algorithm, padding, hash, mgfHash := r.Algorithm.String(), toPadding(r.Padding), hashName(r.Hash), hashName(r.MGFHash)
	switch r.Verb {
	case op.Sign:
		request := &pb.SignRequest{Key: ref, Algorithm: algorithm, Input: r.Input, Padding: padding,
			Hash: hash, MgfHash: mgfHash, Context: r.Extra, Deterministic: r.Size == op.Deterministic, RequireHardware: c.requireHardware}
		if r.Padding == op.PadPSS {
			request.Salt, request.Deterministic = &pb.SignRequest_SaltLength{SaltLength: int32(r.Size)}, false
		}
		return l.sign(c.ctx, request)
	case op.Decrypt:
		request := &pb.DecryptRequest{Key: ref, Algorithm: algorithm, Ciphertext: r.Input, Padding: padding,
			Hash: hash, MgfHash: mgfHash, Label: r.Extra, RequireHardware: c.requireHardware}
		if r.Padding == op.PadTLS {
			request.Label, request.TlsVersions = nil, r.Extra
		}
		answer, err := l.keys.Decrypt(c.ctx, request)
		if err != nil {
			return nil, fromStatus(err)
		}
		return plaintextOf(answer, r)
	case op.Derive:
		answer, err := l.keys.Derive(c.ctx, &pb.DeriveRequest{Key: ref, Algorithm: algorithm, Peer: r.Input, RequireHardware: c.requireHardware})
		if err != nil {
			return nil, fromStatus(err)
		}
		return answer.Secret, nil
	}
	return nil, op.ErrUnsupported.Errorf("the servers do not %s", r.Verb)
}

var errBadPadding = op.ErrDecrypt.Errorf("OAEP decryption failed: the ciphertext, key, hash or label is wrong")

func plaintextOf(answer *pb.DecryptResponse, r *op.Request) ([]byte, error) {
	switch {
	case answer.Outcome == nil || len(answer.Block) != len(r.Input) || uint64(answer.GetLength()) > uint64(len(answer.Block)):
		return nil, errMalformed
	case answer.GetRejected() == 0:
		return answer.Block[:answer.GetLength()], nil
	case r.Padding == op.PadOAEP:
		return nil, errBadPadding
	}
	return nil, errMalformed // no other padding may be reported as bad
}
