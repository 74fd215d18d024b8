package client_test

import (
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/client"
)

// Serve HTTPS with a named key that this process never sees.
func Example() {
	ctx := context.Background()
	c, err := client.Dial(ctx, client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	key, err := c.OpenKey(ctx, "www")
	if err != nil {
		log.Fatal(err)
	}
	certificate := tls.Certificate{Certificate: key.Info().Chain, PrivateKey: key}
	server := &http.Server{Addr: ":8443", TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}}
	log.Fatal(server.ListenAndServeTLS("", ""))
}

func ExampleKey_SignContext() {
	ctx := context.Background()
	c, err := client.Dial(ctx, client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	key, err := c.OpenKey(ctx, "www")
	if err != nil {
		log.Fatal(err)
	}
	digest := sha256.Sum256([]byte("hello"))
	signature, err := key.SignContext(ctx, digest[:], crypto.SHA256)
	if err != nil {
		log.Fatal(err)
	}
	c.Close()
	fmt.Println(rsa.VerifyPKCS1v15(key.Public().(*rsa.PublicKey), crypto.SHA256, digest[:], signature) == nil)
	// Output: true
}

func ExampleClient_NewStream() {
	ctx := context.Background()
	c, err := client.Dial(ctx, client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	stream, err := c.NewStream(ctx, hex.NewEncoder(os.Stdout), nil, op.Request{Algorithm: op.SHA256, Verb: op.Digest})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := io.Copy(stream, strings.NewReader("hello")); err != nil {
		log.Fatal(err)
	}
	if err := stream.Close(); err != nil {
		log.Fatal(err)
	}
	c.Close()
	// Output: 2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824
}

// Encrypt a megabyte where it is, without copying it to the daemon.
func ExampleClient_DoInto() {
	ctx := context.Background()
	c, err := client.Dial(ctx, client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	buffer, err := c.NewBuffer(1 << 20)
	if err != nil {
		log.Fatal(err)
	}
	secret, nonce := make([]byte, 16), make([]byte, 12)
	for _, p := range [][]byte{secret, nonce} {
		if err := c.Random(ctx, p); err != nil {
			log.Fatal(err)
		}
	}
	result, err := c.DoInto(ctx, buffer.Bytes(), nil, op.Request{
		Algorithm: op.AES128GCM, Verb: op.Encrypt, Secret: secret, IV: nonce, Input: buffer.Bytes(),
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(result.Output), len(result.Tag))
	buffer.Free()
	c.Close()
	// Output: 1048576 16
}
