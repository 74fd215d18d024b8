// This program was written against the release, and prints a fact on each line.
// If it stops compiling, mend the API and not the program.
package main

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/client"
)

var (
	ctx    = context.Background()
	digest = sha256.Sum256([]byte("hello"))
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func show(what string, result []byte) { fmt.Printf("%s: %.12x\n", what, sha256.Sum256(result)) }

func main() {
	vocabulary()
	c := must(client.Dial(ctx, client.Options{}))
	keys(c)
	bulk(c)
	check(c.Close())
	_, err := c.Keys(ctx)
	fmt.Println("a closed client gives ErrClosed:", errors.Is(err, client.ErrClosed))
}

func vocabulary() {
	for a := op.RSA; a <= op.HMACSHA512; a++ {
		i := a.Info()
		parsed, _ := op.ParseAlgorithm(i.Name)
		fmt.Printf("algorithm %d: %v, parsed as %d, class %d, counted as %s and %s, legacy %t, mode %d, secret %d, sizes %d %d %d, hash %d\n",
			a, a, parsed, i.Class, a.Stat(op.Sign), a.Stat(op.Verify), i.Legacy, i.Mode, i.Secret, i.KeySize, i.IVSize, i.BlockSize, i.Hash)
	}
	for t := op.KeyRSA; t <= op.KeyHMAC; t++ {
		fmt.Printf("key type %d: %v, algorithm %d, has a curve %t\n", t, t, t.Algorithm(), t.Curve() != nil)
	}
	fmt.Printf("uses: %d\n", must(op.ParseUses([]string{"sign", "raw"})))
}

func keys(c *client.Client) {
	fmt.Println("named keys:", len(must(c.Keys(ctx))))
	_, err := c.OpenKey(ctx, "absent")
	fmt.Println("a wrong name gives ErrUnknownKey:", errors.Is(err, op.ErrUnknownKey))
	for _, name := range []string{"cpu-rsa", "token-rsa"} {
		key := must(c.OpenKey(ctx, name))
		show(name+" signs", must(key.Sign(nil, digest[:], crypto.SHA256)))
		sealed := must(rsa.EncryptOAEP(sha256.New(), rand.Reader, key.Public().(*rsa.PublicKey), digest[:], []byte("label")))
		show(name+" decrypts", must(key.Decrypter().Decrypt(nil, sealed, &rsa.OAEPOptions{Hash: crypto.SHA256, Label: []byte("label")})))
		check(key.Close())
	}
	private := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	signature := must(must(c.LoadPrivateKey(ctx, private)).SignContext(ctx, digest[:], crypto.SHA256))
	fmt.Println("a loaded key's signature is right:", ecdsa.VerifyASN1(&private.PublicKey, digest[:], signature))
}

// bulk runs each cipher, digest and HMAC whole, in shared memory and as a stream.
func bulk(c *client.Client) {
	buffer := must(c.NewBuffer(1 << 16))
	defer buffer.Free()
	input := bytes.Repeat(digest[:], 1<<11)
	for a := op.DESCBC; a <= op.HMACSHA512; a++ {
		info := a.Info()
		r := op.Request{Algorithm: a, Verb: op.Digest}
		switch info.Class {
		case op.ClassCipher:
			r.Verb, r.IV, r.Secret = op.Encrypt, digest[:info.IVSize], digest[:max(info.KeySize, 8)]
		case op.ClassMAC:
			r.Secret = digest[:]
		}
		if info.Mode != op.ModeGCM {
			var streamed bytes.Buffer
			stream := must(c.NewStream(ctx, &streamed, nil, r))
			must(io.Copy(stream, bytes.NewReader(input)))
			check(stream.Close())
			show(info.Name+" as a stream", streamed.Bytes())
		}
		r.Input = input[:64]
		result := must(c.Do(ctx, nil, r))
		show(info.Name, append(result.Output, result.Tag...))
		r.Input = buffer.Bytes()[:copy(buffer.Bytes(), input)]
		show(info.Name+" in a buffer", must(c.DoInto(ctx, buffer.Bytes(), nil, r)).Output)
	}
	random := make([]byte, 32)
	check(c.Random(ctx, random))
	fmt.Println("random bytes are not all zero:", !bytes.Equal(random, make([]byte, 32)))
}
