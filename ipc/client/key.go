package client

import (
	"context"
	"crypto"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

// A Key is a key that the daemon holds for this client. A key that signs is a
// [crypto.Signer]. [Key.Decrypter] lets an RSA key decrypt, and [Key.KeyExchanger] lets an EC key do ECDH.
// It is safe for concurrent use.
//
// A Key is always the same key: if its name is given to another, it goes on
// working while the daemon keeps the old one, then fails with
// [op.ErrKeyChanged]. Open the name again for the new one.
type Key struct {
	client *Client
	info   op.KeyInfo
	public crypto.PublicKey
	lease  *lease
}

// A lease keeps a key open on whichever connection is current. It is apart
// from Key so that it can end when the Key is collected.
type lease struct {
	binding atomic.Pointer[binding]
	binder  gate

	mu    sync.Mutex
	ended bool
	name  string
	id    []byte
	// material is a transparent key, kept to be loaded again after a restart.
	material op.Key
}

type binding struct {
	conn   *connection
	handle uint32
}

// OpenKey opens a named key, whose private parts never leave the daemon.
func (c *Client) OpenKey(ctx context.Context, name string) (*Key, error) {
	l := &lease{binder: newGate(), name: name}
	var opened ipc.OpenedKey
	err := c.retry(ctx, func(ctx context.Context, conn *connection) error {
		if err := conn.Call(ctx, &ipc.OpenKey{Name: name}, &opened); err != nil {
			return err
		}
		l.id = slices.Clone(opened.Info.ID)
		l.binding.Store(&binding{conn, opened.Handle})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return c.newKey(opened.Info, l), nil
}

// LoadKey hands the daemon a key of the caller's own, for this client's use.
// A key without private parts serves public operations. The Key keeps a copy.
func (c *Client) LoadKey(ctx context.Context, key op.Key) (*Key, error) {
	if key.Type == 0 {
		return nil, op.ErrInvalid.Errorf("the key has no Type")
	}
	key.Public, key.Private = cloneParts(key.Public), cloneParts(key.Private)
	l := &lease{binder: newGate(), material: key}
	err := c.retry(ctx, func(ctx context.Context, conn *connection) error {
		_, err := l.handle(ctx, conn)
		return err
	})
	if err != nil {
		l.end()
		return nil, err
	}
	key = key.PublicOnly()
	key.Public = cloneParts(key.Public)
	return c.newKey(op.KeyInfo{Key: key, Uses: op.AllUses}, l), nil
}

// LoadPrivateKey is [Client.LoadKey] for a key that [op.FromPrivate] converts.
func (c *Client) LoadPrivateKey(ctx context.Context, private crypto.PrivateKey) (*Key, error) {
	key, err := op.FromPrivate(private)
	if err != nil {
		return nil, err
	}
	defer key.Wipe()
	return c.LoadKey(ctx, key)
}

func (c *Client) newKey(info op.KeyInfo, l *lease) *Key {
	k := &Key{client: c, info: info, lease: l}
	k.public, _ = info.Key.PublicKey() // DH and secret keys have none
	runtime.AddCleanup(k, (*lease).end, l)
	return k
}

func cloneParts(parts [][]byte) [][]byte {
	parts = slices.Clone(parts)
	for i, part := range parts {
		parts[i] = slices.Clone(part)
	}
	return parts
}

// Info describes the key; do not change its slices. Only a named key has a
// Name, ID, SPKI, Certificate or Chain.
func (k *Key) Info() op.KeyInfo { return k.info }

// Public returns an *rsa.PublicKey, *ecdsa.PublicKey, *dsa.PublicKey,
// ed25519.PublicKey or [op.MLDSAPublicKey], or nil for a DH or secret key.
func (k *Key) Public() crypto.PublicKey { return k.public }

// Close lets go of the key. The garbage collector does the same for a Key
// that is no longer reachable, so a server may simply replace its certificate.
func (k *Key) Close() error {
	k.lease.end()
	return nil
}

// handle returns k's handle on conn, or zero for no key. The caller must keep
// k alive for as long as it uses the handle.
func (k *Key) handle(ctx context.Context, c *Client, conn *connection) (uint32, error) {
	if k == nil {
		return 0, nil
	}
	if k.client != c {
		return 0, op.ErrInvalid.Errorf("the key belongs to another Client")
	}
	return k.lease.handle(ctx, conn)
}

func (l *lease) handle(ctx context.Context, conn *connection) (uint32, error) {
	if b := l.binding.Load(); b != nil && b.conn == conn {
		return b.handle, nil
	}
	if err := l.binder.enter(ctx); err != nil {
		return 0, err
	}
	defer l.binder.leave()
	if b := l.binding.Load(); b != nil && b.conn == conn {
		return b.handle, nil
	}
	handle, err := l.open(ctx, conn)
	if err != nil {
		return 0, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	b := &binding{conn, handle}
	if l.ended {
		b.release()
		return 0, ErrClosed
	}
	l.binding.Store(b)
	return handle, nil
}

func (l *lease) open(ctx context.Context, conn *connection) (uint32, error) {
	l.mu.Lock()
	ended, material := l.ended, l.material
	material.Private = cloneParts(material.Private) // end wipes the original
	l.mu.Unlock()
	defer material.Wipe()

	switch {
	case ended:
		return 0, ErrClosed
	case material.Type == 0:
		var opened ipc.OpenedKey
		err := conn.Call(ctx, &ipc.OpenKey{Name: l.name, ID: l.id}, &opened)
		return opened.Handle, err
	case len(material.Private) > 0 && conn.untrusted != nil:
		return 0, conn.untrusted
	}
	var loaded ipc.Handle
	err := conn.Call(ctx, &ipc.LoadKey{Key: material}, &loaded)
	return loaded.Value, err
}

func (l *lease) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
	l.material.Wipe()
	if b := l.binding.Swap(nil); b != nil {
		b.release()
	}
}

func (b binding) release() { b.conn.Send(&ipc.Release{Handle: ipc.Handle{Value: b.handle}}) }
