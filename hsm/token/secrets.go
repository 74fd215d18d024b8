package token

import (
	"crypto/sha256"
	"errors"
	"sync"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
)

// Bounds on the idle keys in a secretCache.
const (
	maxSecrets     = 32
	secretLifetime = 10 * time.Second
)

// A secretCache keeps the keys that callers supply as session objects for a
// while, since making one can cost more than using it.
type secretCache struct {
	mu      sync.Mutex
	entries map[secretName]*cachedSecret
}

type secretName struct {
	kind op.KeyType
	sum  [sha256.Size]byte
}

type cachedSecret struct {
	object
	users    int
	lastUsed time.Time
}

// withSecret calls f with the key of a cipher or HMAC, or with none for a digest.
func (t *Token) withSecret(s *session, k *key, r *op.Request, f func(pkcs11.ObjectHandle) error) error {
	info := r.Algorithm.Info()
	switch {
	case k != nil && k.destroyed.Load():
		return op.ErrUnknownKey.Errorf("the key has been deleted from token %q", t.slot.info.Label)
	case k != nil:
		return f(k.private.handle)
	case info.Secret == 0:
		return f(0)
	}
	name := secretName{info.Secret, sha256.Sum256(r.Secret)}
	entry := t.secrets.take(name, nil)
	if entry == nil {
		o, err := t.importPrivate(s, secretKey(info.Secret, r.Secret), place{})
		if err != nil {
			return err
		}
		if entry = t.secrets.take(name, &cachedSecret{object: o}); entry.object != o {
			s.discard(o) // someone else was quicker
		}
		t.secrets.expire(s)
	}
	defer t.secrets.put(entry)
	err := f(entry.handle)
	if errors.Is(err, op.ErrUnknownKey) {
		return t.pool.lose(err) // it has dropped the session that made the key
	}
	return err
}

func secretKey(kind op.KeyType, value []byte) op.Key {
	return op.Key{Type: kind, Bits: 8 * len(value), Private: [][]byte{value}}
}

// take returns the named entry, adding fresh if there is none.
func (c *secretCache) take(name secretName, fresh *cachedSecret) *cachedSecret {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[secretName]*cachedSecret{}
	}
	if c.entries[name] == nil && fresh != nil {
		c.entries[name] = fresh
	}
	entry := c.entries[name]
	if entry != nil {
		entry.users++
	}
	return entry
}

func (c *secretCache) put(entry *cachedSecret) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry.users--
	entry.lastUsed = time.Now()
}

// expire destroys idle keys, oldest first, until the rest are within bounds.
func (c *secretCache) expire(s *session) {
	for o, ok := c.evict(); ok; o, ok = c.evict() {
		s.discard(o)
	}
}

func (c *secretCache) evict() (object, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var oldest *cachedSecret
	var oldestName secretName
	for name, entry := range c.entries {
		if entry.users == 0 && (oldest == nil || entry.lastUsed.Before(oldest.lastUsed)) {
			oldest, oldestName = entry, name
		}
	}
	if oldest == nil || len(c.entries) <= maxSecrets && time.Since(oldest.lastUsed) < secretLifetime {
		return object{}, false
	}
	delete(c.entries, oldestName)
	return oldest.object, true
}
