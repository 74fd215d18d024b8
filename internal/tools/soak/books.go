package main

import (
	"context"
	"fmt"

	"github.com/p11accel/p11accel/ipc/control"
)

// books set the daemon's counts, summed over its lives, against the handshakes.
type books struct {
	offloaded, fallbacks int64
	// doubt is how many operations may have been counted twice or not at all,
	// because they came between the last reading of a daemon and its end.
	doubt int64
}

func (b *books) add(status control.DaemonStatus) {
	for _, statistic := range []string{"rsaprivate", "ecdsasign"} {
		b.offloaded += int64(status.Providers[0].Operations[statistic])
		b.fallbacks += int64(status.Fallbacks[statistic])
	}
}

func (r *rig) handshakes() (n int64) {
	for _, s := range r.sites {
		n += s.done.Load()
	}
	return n
}

// closeBooks takes the daemon's last counts, and has end end it.
func (r *rig) closeBooks(ctx context.Context, end func() error) error {
	before := r.handshakes()
	status, err := r.status(ctx)
	if err != nil {
		return err
	}
	r.books.add(status)
	err = end()
	r.books.doubt += r.handshakes() - before + int64(len(r.sites)*callersPerSite)
	return err
}

// check wants every handshake to be a tally or a fallback, and most to be tallies.
// cardOperations is the card's own record, which owes nothing to the daemon.
func (b books) check(handshakes, cardOperations int64) error {
	switch gap := handshakes - b.offloaded - b.fallbacks; {
	case max(gap, -gap) > b.doubt:
		return fmt.Errorf("%d tallies and %d fallbacks do not account for %d handshakes, give or take %d", b.offloaded, b.fallbacks, handshakes, b.doubt)
	case b.offloaded <= b.fallbacks:
		return fmt.Errorf("only %d of %d handshakes were offloaded", b.offloaded, handshakes)
	case b.offloaded > cardOperations:
		return fmt.Errorf("the daemon tallied %d operations for a card that did %d", b.offloaded, cardOperations)
	}
	return nil
}
