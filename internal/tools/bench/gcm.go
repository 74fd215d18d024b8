package main

import (
	"context"
	"crypto/aes"
	"crypto/cipher"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc/client"
)

const largeBuffer = 1 << 20

// The output is thrown away, so the key and nonce may be zero and repeat.
var aesKey, nonce = make([]byte, 16), make([]byte, 12)

// A sealer is a connection with an AES key.
type sealer struct {
	*client.Client
	key *client.Key
}

// newSealer starts a default daemon, and connects to it.
func (b *bench) newSealer() (*daemontest.Daemon, sealer, error) {
	d, err := b.daemon("")
	if err != nil {
		return nil, sealer{}, err
	}
	s, err := b.sealer(d)
	return d, s, err
}

func (b *bench) sealer(d *daemontest.Daemon) (sealer, error) {
	c, err := b.dial(d)
	if err != nil {
		return sealer{}, err
	}
	key, err := c.LoadKey(b.ctx, op.Key{Type: op.KeyAES, Private: [][]byte{aesKey}})
	return sealer{c, key}, err
}

// inPlace returns a call that encrypts buffer where it is.
func (s sealer) inPlace(buffer []byte) meter.Call {
	request := op.Request{Algorithm: op.AES128GCM, Verb: op.Encrypt, IV: nonce, Input: buffer}
	return func(ctx context.Context) error {
		_, err := s.DoInto(ctx, buffer, s.key, request)
		return err
	}
}

func (b *bench) sharedBuffer(s sealer, size int) ([]byte, error) {
	buffer, err := s.NewBuffer(size)
	if err != nil {
		return nil, err
	}
	b.atEnd(func() error { buffer.Free(); return nil })
	return buffer.Bytes(), nil
}

func compareGCM(b *bench) error {
	_, s, err := b.newSealer()
	if err != nil {
		return err
	}
	shared, err := b.sharedBuffer(s, largeBuffer)
	if err != nil {
		return err
	}
	block, err := aes.NewCipher(aesKey)
	if err != nil {
		return err
	}
	gcm, err := cipher.NewGCM(block)
	if err != nil {
		return err
	}
	private := make([]byte, largeBuffer, largeBuffer+gcm.Overhead())
	inProcess := b.megabytes(largeBuffer, func(context.Context) error {
		gcm.Seal(private[:0], nonce, private, nil)
		return nil
	})
	r := row{measure: "AES-128-GCM, 1 MiB in a client.Buffer, one caller", unit: "MB/s", peer: "Go in process, one caller", target: 0.7}
	if err := b.versus(r, b.megabytes(largeBuffer, s.inPlace(shared)), inProcess); err != nil {
		return err
	}
	r.measure, r.target = "AES-128-GCM, 1 MiB in ordinary memory, one caller", 0
	return b.versus(r, b.megabytes(largeBuffer, s.inPlace(private)), inProcess)
}
