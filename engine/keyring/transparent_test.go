package keyring

import (
	"context"
	"errors"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

func TestEachUserHasOneKeyValidatedAtATime(t *testing.T) {
	r := New()
	busy := r.transparent.account(User(1))
	busy.loading++
	busy.checking <- struct{}{}
	gone, leave := context.WithCancel(t.Context())
	leave()
	if _, err := r.Load(gone, User(1), op.Key{Type: op.KeyRSA}, ""); !errors.Is(err, context.Canceled) {
		t.Errorf("the same user's key did not wait its turn: %v", err)
	}
	if _, err := r.Load(t.Context(), User(2), op.Key{Type: op.KeyRSA}, ""); !errors.Is(err, op.ErrInvalid) {
		t.Errorf("another user's key was not validated: %v", err)
	}
	if len(r.transparent.users) != 1 {
		t.Errorf("%d accounts are left", len(r.transparent.users))
	}
}
