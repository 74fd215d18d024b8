// Package token makes a PKCS#11 token a provider.Provider. Start at [Open].
//
// It calls vendor code, so it belongs in a worker process. A [Token] is one
// login with its sessions and object handles, which stand or fall together:
// once lost it stays lost. Package hsm attaches again, and carries
// keys over.
//
// Locks are taken in this order, and a session from the pool counts as one:
//
//  1. Module.mu, stream.mu, or index.turn and then Token.lookUps
//  2. a session, and then journal.turn
//  3. one of Token.loginMu, Token.unwrapMu and key.mu
//  4. Token.mu
//  5. pool.mu
//
// Those up to 3 may be held across a call into the module. Watch.mu,
// journal.mu, Module.inquiryMu and secretCache.mu are never held while another is taken.
package token

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/hsm/uri"
)

// A Module is an initialised PKCS#11 library.
type Module struct {
	path    string
	api     *pkcs11.Ctx
	direct  functions
	watch   *Watch
	journal journal

	inquiryMu sync.Mutex
	inquiries map[uint][]chan<- slot // who waits to hear what each slot holds

	mu     sync.Mutex // held while a token is opened or shared
	tokens map[uint]*Token
}

// Open loads and initialises a module, and times every call into it on watch.
// initString is for modules that, like NSS's, take settings in pReserved.
func Open(path, initString string, watch *Watch) (*Module, error) {
	defer watch.leave(watch.enter())
	api, direct, err := load(path)
	if err != nil {
		return nil, err
	}
	m := &Module{path: path, api: api, direct: direct, watch: watch, journal: journal{notes: map[noteName]*note{}},
		inquiries: map[uint][]chan<- slot{}, tokens: map[uint]*Token{}}
	err = check("C_Initialize", m.api.Initialize(pkcs11.InitializeWithReserved(reserved(initString))))
	switch {
	case is(err, pkcs11.CKR_ARGUMENTS_BAD):
		return nil, fmt.Errorf("module %q did not start: %w; check init_string", path, err)
	case err != nil && !is(err, pkcs11.CKR_CRYPTOKI_ALREADY_INITIALIZED):
		return nil, fmt.Errorf("module %q did not start: %w; check its own configuration, and that the worker's user can read it", path, err)
	}
	return m, nil
}

// Close finalises the module. Its tokens must be closed first.
func (m *Module) Close() error { return check("C_Finalize", m.api.Finalize()) }

// Attach opens a session on the one token that selector matches, or fails with
// op.ErrUnknownKey if none answers within timeout. [Token.Login] and [Token.Survey] come next.
// A login is the whole process's, so callers that attach to one token share it.
func (m *Module) Attach(ctx context.Context, selector uri.URI, sessions int, timeout time.Duration) (*Token, error) {
	found, err := m.find(selector, timeout)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.tokens[found.id]; old != nil {
		if old.share(ctx, found, sessions) {
			return old, nil
		}
		old.pool.shutDown()
	}
	t, err := newToken(m, found, sessions)
	if err != nil {
		return nil, fmt.Errorf("token %q: %w", found.info.Label, err)
	}
	m.tokens[found.id] = t
	return t, nil
}
