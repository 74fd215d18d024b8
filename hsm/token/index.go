package token

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

const (
	// fewKeys is how many keys in a row get searches of their own, however little the token holds.
	fewKeys = 8
	// burstGap is the pause that ends a burst of look-ups. It is also the least
	// time for which a listing serves them.
	burstGap = 10 * time.Second
	// A listing may always have minListed objects, and never more than maxListed.
	minListed, maxListed = 128, 1 << 20
)

// An index lets a burst of look-ups share one listing of the whole token.
//
// Some tokens walk over every object for each search, and others search quickly
// but hold far more than could be read. So keys are searched for one by one
// until that has cost as much as a listing would.
type index struct {
	latest atomic.Pointer[listing]

	turn  chan struct{} // a lock that a waiter can give up on; it guards burst
	burst burst
}

// A burst is the searches since the last listing or pause.
type burst struct {
	last     time.Time
	searched map[names]bool // asking for one key again and again is no reason to list
	cost     time.Duration
	readCost time.Duration
	tooMany  int      // the token is known to have more objects than this
	partial  *listing // left by a caller who has gone, for the next to go on with
}

func (b *burst) charge(keys selection, search *listing) {
	if b.searched == nil {
		b.searched = map[names]bool{}
	}
	if !b.searched[keys.names] && len(b.searched) < maxListed {
		b.searched[keys.names] = true
		b.cost += search.cost
	}
	if search.readCost > 0 && (b.readCost == 0 || search.readCost < b.readCost) {
		b.readCost = search.readCost
	}
}

// affordable returns how many objects are worth listing now, or zero.
func (b *burst) affordable() int {
	most := minListed
	if b.readCost > 0 {
		most = int(min(max(b.cost/b.readCost, minListed), maxListed))
	}
	if len(b.searched) < fewKeys || most < 2*b.tooMany { // counting them is a search too
		return 0
	}
	return most
}

// lookUp calls use with a listing that has the keys, or that began after since.
func (t *Token) lookUp(ctx context.Context, keys selection, since time.Time, use func(*session, *listing) error) error {
	l, err := t.listingFor(ctx, keys, since)
	if err != nil {
		return err
	}
	err = t.behind(ctx, func(s *session) error { return use(s, l) })
	switch {
	case errors.Is(err, errStale):
		t.index.latest.CompareAndSwap(l, nil)
	case err == nil, !l.whole, !l.began.Before(since), errors.Is(err, op.ErrUnavailable):
		return err
	}
	// The fault may have been mended since the listing.
	if l, err = t.inTurn(ctx, func(b *burst) (*listing, error) { return t.searchIn(ctx, b, keys) }); err != nil {
		return err
	}
	return t.behind(ctx, func(s *session) error { return use(s, l) })
}

func (t *Token) listingFor(ctx context.Context, keys selection, since time.Time) (*listing, error) {
	if l := t.listed(keys, since); l != nil {
		return l, nil
	}
	return t.inTurn(ctx, func(b *burst) (*listing, error) {
		if t.listed(keys, since) == nil {
			if err := t.listIfCheaper(ctx, b); err != nil {
				return nil, err
			}
		}
		if l := t.listed(keys, since); l != nil {
			return l, nil
		}
		return t.searchIn(ctx, b, keys)
	})
}

// listed returns the latest listing, if it can speak for these keys.
func (t *Token) listed(keys selection, since time.Time) *listing {
	l := t.index.latest.Load()
	if loggedIn, _ := t.pool.status(); l == nil || l.loggedIn != loggedIn {
		return nil
	}
	if !l.began.Before(since) || time.Now().Before(l.trusted) && len(l.matches(keys)) > 0 {
		return l
	}
	return nil
}

// inTurn runs one search or listing at a time.
func (t *Token) inTurn(ctx context.Context, f func(*burst) (*listing, error)) (*listing, error) {
	select {
	case t.index.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	b := &t.index.burst
	defer func() {
		b.last = time.Now()
		<-t.index.turn
	}()
	if time.Since(b.last) > burstGap {
		*b = burst{}
	}
	return f(b)
}

func (t *Token) searchIn(ctx context.Context, b *burst, keys selection) (*listing, error) {
	l, err := t.searchFor(ctx, keys)
	if err == nil {
		b.charge(keys, l)
	}
	return l, err
}

// listIfCheaper fails only if no search could succeed either.
func (t *Token) listIfCheaper(ctx context.Context, b *burst) (err error) {
	if most := b.affordable(); b.partial == nil && most > 0 {
		l := t.newListing()
		if err = t.findUnread(ctx, l, nil, most+1); err == nil && len(l.unread) <= most {
			b.partial = l
		} else if ctx.Err() == nil {
			b.tooMany = most
		}
	}
	if l := b.partial; l != nil {
		switch err = t.readUnread(ctx, l, l.addWhole); {
		case err == nil:
			// Its successor will cost as much again, searches included.
			l.whole, l.trusted = true, time.Now().Add(max(burstGap, 10*(b.cost+l.cost)))
			t.index.latest.Store(l)
			*b = burst{}
		case ctx.Err() == nil: // an object that cannot be read must not hide the others
			b.partial, b.tooMany = nil, max(b.affordable(), b.tooMany)
		}
	}
	if errors.Is(err, op.ErrUnavailable) {
		return err
	}
	return ctx.Err()
}
