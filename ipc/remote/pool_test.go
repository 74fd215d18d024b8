package remote_test

import (
	"bytes"
	"crypto"
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"slices"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/pad"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/pooltest"
	"github.com/p11accel/p11accel/ipc/client"
	"github.com/p11accel/p11accel/ipc/control"
)

const servedKeys = `
log: {key_use: all}
keys:
  - {name: www, file: rsa.key, allow: {clients: [edge.test, "spiffe://test/edge/*"]}}
  - {name: signer, file: rsa.key, uses: [sign], allow: {clients: [edge.test]}}
  - {name: ec, file: ec.key, allow: {clients: [edge.test]}}
  - {name: slow, file: slow.key, rate: 1/h, allow: {clients: [edge.test]}}
  - {name: aes, file: aes.key, type: aes, allow: {clients: [edge.test]}}
  - {name: theirs, file: ec.key, allow: {clients: [other.test]}}
  - {name: local, file: ec.key}
`

// A site is a server with those keys, and a client of it.
type site struct {
	*pooltest.Pool
	server *pooltest.Server
	client *daemontest.Daemon
}

func TestOneDaemonThroughAnother(t *testing.T) {
	t.Parallel()
	pool := pooltest.New(t, daemontest.Options{Config: servedKeys, Files: map[string][]byte{
		"rsa.key": pemOf(rsaKey()), "ec.key": pemOf(newP256()), "slow.key": pemOf(newP256()), "aes.key": bytes.Repeat([]byte("ab"), 16),
	}})
	options := pool.Client(edge)
	// The client's own rules allow everything, so any refusal is the server's.
	options.Config = "providers: [" + pool.Provider() + ", {name: cpu, type: cpu}]\n" +
		`keys: [{name: greedy, remote: signer, uses: [sign, decrypt, raw]}, {remote: "*"}]`
	s := site{pool, pool.Servers[0], daemontest.New(t, options)}
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"lists", s.lists}, {"signs with RSA", s.signsWithRSA}, {"decrypts", s.decrypts}, {"keeps uses and rates", s.keepsRules},
		{"other algorithms", s.otherAlgorithms}, {"PEM keys", s.takesPEMKeys}, {"shows both ends", s.showsBothEnds}, {"follows a new version", s.followsReplacement},
		{"makes no keys", s.makesNoKeys}, {"hides keys", s.hidesKeys}, {"answers in one size", s.answersInOneSize}, {"bad input", s.refusesBadInput}, {"faults", s.namesFaults},
		{"expiry", s.dropsTheExpired}, {"reloads", s.reloadsWhole}, {"removal", s.dropsTheRemoved},
	} {
		t.Run(step.name, step.run)
	}
}

func namesOn(t *testing.T, c *client.Client) (names []string) {
	keys, err := c.Keys(t.Context())
	ok(t, err)
	for _, k := range keys {
		names = append(names, k.Name)
	}
	return names
}

func (s site) lists(t *testing.T) {
	await(t, s.client, func(s control.DaemonStatus) bool { return s.NamedKeys == 5 && !s.Degraded })
	if names, want := namesOn(t, dial(t, s.client)), []string{"ec", "greedy", "signer", "slow", "www"}; !slices.Equal(names, want) {
		t.Errorf("the client has %q, and not %q", names, want)
	}
	if uses := open(t, s.client, "signer").Info().Uses; uses != op.UseSign {
		t.Errorf("a key that only signs is offered for %s", uses)
	}
}

func (s site) signsWithRSA(t *testing.T) {
	key, public, before := open(t, s.client, "signer"), &rsaKey().PublicKey, s.server.MustTally(t, "cpu", "rsaprivate")
	signature, err := key.SignContext(t.Context(), digest[:], crypto.SHA256)
	ok(t, err)
	ok(t, rsa.VerifyPKCS1v15(public, crypto.SHA256, digest[:], signature))
	pss := &rsa.PSSOptions{Hash: crypto.SHA256, SaltLength: 20}
	signature, err = key.SignContext(t.Context(), digest[:], pss)
	ok(t, err)
	ok(t, rsa.VerifyPSS(public, crypto.SHA256, digest[:], signature, pss))

	// The ENGINE sends a block that OpenSSL has padded.
	c, block := dial(t, s.client), make([]byte, 256)
	ok(t, pad.PSS{Hash: crypto.SHA256, MGFHash: crypto.SHA256, Salt: 32}.Encode(block, 2048, digest[:]))
	key = must(c.OpenKey(t.Context(), "signer"))
	result, err := c.Do(t.Context(), key, op.Request{Algorithm: op.RSA, Verb: op.Sign, Input: block})
	ok(t, err)
	ok(t, rsa.VerifyPSS(public, crypto.SHA256, digest[:], result.Output, nil))
	_, err = c.Do(t.Context(), key, op.Request{Algorithm: op.RSA, Verb: op.Verify, Input: block, Tag: result.Output})
	ok(t, err)
	if n := s.server.MustTally(t, "cpu", "rsaprivate") - before; n < 3 || s.client.MustTally(t, "cpu", "rsapublic") != 1 {
		t.Errorf("the server signed %d of 3, or the client did not verify for itself", n)
	}
}

func (s site) decrypts(t *testing.T) {
	public, secret := &rsaKey().PublicKey, append([]byte{3, 3}, bytes.Repeat([]byte{7}, 46)...)
	v15 := must(rsa.EncryptPKCS1v15(rand.Reader, public, secret)) //nolint:staticcheck // TLS 1.2 has it
	oaep := must(rsa.EncryptOAEP(crypto.SHA256.New(), rand.Reader, public, secret, []byte("label")))
	garbage := append([]byte{1}, bytes.Repeat([]byte{9}, 255)...)
	decrypt := func(d *daemontest.Daemon, r op.Request, input []byte) ([]byte, error) {
		c := dial(t, d)
		r.Algorithm, r.Verb, r.Input = op.RSA, op.Decrypt, input
		result, err := c.Do(t.Context(), must(c.OpenKey(t.Context(), "www")), r)
		return result.Output, err
	}
	for _, r := range []op.Request{
		{Padding: op.PadPKCS1, Input: v15}, {Padding: op.PadTLS, Extra: []byte{3, 3}, Input: v15},
		{Padding: op.PadOAEP, Hash: crypto.SHA256, Extra: []byte("label"), Input: oaep},
	} {
		if got, err := decrypt(s.client, r, r.Input); err != nil || !bytes.Equal(got, secret) {
			t.Errorf("%s: %x, %v", r.Padding, got, err)
		}
		// Bad padding gets just what a program on the server would get.
		there, thereErr := decrypt(s.server.Daemon, r, garbage)
		here, err := decrypt(s.client, r, garbage)
		if !bytes.Equal(here, there) || op.CodeOf(err) != op.CodeOf(thereErr) || (err != nil) != (r.Padding == op.PadOAEP) {
			t.Errorf("bad %s padding: %x, %v; on the server %x, %v", r.Padding, here, err, there, thereErr)
		}
	}
	if failures := serverIn(statusOf(t, s.client), s.server.Address).Failures; failures != 0 {
		t.Errorf("bad padding counted as %d failures of the server", failures)
	}
}

func (s site) keepsRules(t *testing.T) {
	c, block := dial(t, s.client), append([]byte{1}, make([]byte, 255)...)
	key := must(c.OpenKey(t.Context(), "greedy"))
	for _, r := range []op.Request{{Verb: op.Sign}, {Verb: op.Decrypt}, {Verb: op.Decrypt, Padding: op.PadPKCS1}} {
		r.Algorithm, r.Input = op.RSA, block
		_, err := c.Do(t.Context(), key, r)
		is(t, err, op.ErrDenied)
	}
	slow := open(t, s.client, "slow")
	ok(t, signEC(t, slow))
	is(t, signEC(t, slow), op.ErrOverloaded)
	if status := statusOf(t, s.client); status.Degraded {
		t.Errorf("a rate has degraded the client: %q", status.Problems)
	}
	ok(t, s.server.Await(t.Context(), func() bool { return bytes.Contains([]byte(s.server.Log()), []byte("key=slow")) }))
	has(t, s.server.Log(), "edge.test")
}

func (s site) otherAlgorithms(t *testing.T) {
	ec, peer := open(t, s.client, "ec"), must(ecdh.P256().GenerateKey(rand.Reader))
	ok(t, signEC(t, ec))
	secret, err := ec.ECDHContext(t.Context(), peer.PublicKey())
	ok(t, err)
	if want := must(peer.ECDH(must(ecdh.P256().NewPublicKey(ec.Info().Key.Public[0])))); !bytes.Equal(secret, want) {
		t.Error("ECDH gave the wrong secret")
	}

	for _, kind := range []string{"ed25519", "mldsa65"} {
		s.server.MustRun(t, "key", "generate", kind, "--type", kind, "--allow-client", edge)
	}
	key, message := open(t, s.client, "ed25519"), make([]byte, op.MaxMessage)
	rand.Read(message)
	for _, size := range []int{0, 64 << 10, 64<<10 + 1, op.MaxMessage} {
		signature, err := key.SignContext(t.Context(), message[:size], crypto.Hash(0))
		if err != nil || !ed25519.Verify(key.Public().(ed25519.PublicKey), message[:size], signature) {
			t.Errorf("Ed25519 of %d bytes: %v", size, err)
		}
	}

	open(t, s.client, "mldsa65")
	var signatures [][]byte
	for _, d := range []*daemontest.Daemon{s.client, s.server.Daemon} {
		c := dial(t, d)
		result, err := c.Do(t.Context(), must(c.OpenKey(t.Context(), "mldsa65")),
			op.Request{Algorithm: op.MLDSA65, Verb: op.Sign, Input: message[:200_000], Extra: bytes.Repeat([]byte("c"), 255), Size: op.Deterministic})
		ok(t, err)
		signatures = append(signatures, result.Output)
	}
	if !bytes.Equal(signatures[0], signatures[1]) {
		t.Error("deterministic ML-DSA differs through the pool")
	}
}

func (s site) takesPEMKeys(t *testing.T) {
	c := dial(t, s.client)
	key := must(c.LoadPrivateKey(t.Context(), rsaKey()))
	_, err := key.SignContext(t.Context(), digest[:], crypto.SHA256)
	ok(t, err)
	ok(t, signEC(t, must(c.LoadPrivateKey(t.Context(), newP256()))))
	if rsa, ecdsa := s.client.MustTally(t, "cpu", "rsaprivate"), s.client.MustTally(t, "cpu", "ecdsasign"); rsa != 0 || ecdsa != 1 {
		t.Errorf("the client signed %d times with the pool's key, and %d times with its own", rsa, ecdsa)
	}
	// What the server does not allow, the key's owner may still do here.
	_, err = c.Do(t.Context(), key, op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Input: append([]byte{1}, make([]byte, 255)...)})
	ok(t, err)
	// A public key is no claim on the pool's private one.
	public := must(c.LoadKey(t.Context(), must(op.FromPublic(rsaKey().Public()))))
	_, err = public.SignContext(t.Context(), digest[:], crypto.SHA256)
	is(t, err, op.ErrInvalid)
}

func (s site) showsBothEnds(t *testing.T) {
	has(t, s.client.MustRun(t, "status"), "SERVER", "server "+s.server.Address+" says", "rsa2048/www")
	has(t, s.server.Run("status").Stdout, "serving other hosts on "+s.server.Address, "CLIENT", edge)
	has(t, s.client.MustRun(t, "top", "--count", "1"), "SERVER", s.server.Address)
	has(t, s.server.MustRun(t, "top", "--count", "1"), "CLIENT", edge)
	verified := s.client.Run("verify", "--key", "ec")
	if has(t, verified.Stdout, "software", "server "+s.server.Address+" says"); verified.Code != 1 {
		t.Errorf("a pool of software verifies with exit %d", verified.Code)
	}
}

func (s site) followsReplacement(t *testing.T) {
	install := func(flags ...string) crypto.PublicKey {
		key := newP256()
		ok(t, s.server.WriteFile("new.key", pemOf(key)))
		s.server.MustRun(t, append([]string{"key", "import", "shop", "new.key"}, flags...)...)
		return key.Public()
	}
	install("--allow-client", edge)
	old := open(t, s.client, "shop")
	want, c := must(op.FromPublic(install("--replace"))), dial(t, s.client)
	ok(t, s.client.Await(t.Context(), func() bool { // nobody opens it meanwhile
		return slices.ContainsFunc(must(c.Keys(t.Context())), func(k op.KeyInfo) bool { return k.Key.SamePublic(want) })
	}))
	ok(t, signEC(t, open(t, s.client, "shop")))
	ok(t, signEC(t, old))
	ok(t, old.Close())
}

func (s site) makesNoKeys(t *testing.T) {
	ok(t, s.client.WriteFile("own.key", pemOf(newP256())))
	s.client.MustRun(t, "key", "import", "own", "own.key")
	has(t, s.client.Log(), "key=own provider=cpu")
	for _, args := range [][]string{{"generate", "new", "--type", "p256"}, {"import", "new", "own.key"}, {"import", "own", "own.key", "--replace"}} {
		r := s.client.Run(slices.Concat([]string{"key"}, args, []string{"--provider", "pool"})...)
		if has(t, r.Stderr, "run the command on its servers"); r.Code != 1 {
			t.Errorf("key %s on a pool exits %d", args, r.Code)
		}
	}
	s.client.MustRun(t, "key", "delete", "own")
}

func (s site) reloadsWhole(t *testing.T) {
	key := open(t, s.client, "ec")
	ok(t, s.server.Daemon.Configure("remote: {listen: \""+s.server.Address+"\", certificate: tls.crt, key: ec.key, client_ca: ca.crt}"))
	if err := s.server.Reload(t.Context()); err == nil {
		t.Error("the server took a key that is not its certificate's")
	}
	ok(t, s.client.Configure("providers: ["+pooltest.Provider(must(pooltest.FreeAddress()))+"]"))
	if err := s.client.Reload(t.Context()); err == nil {
		t.Error("the client gave up a pool that works for one that does not")
	}
	ok(t, signEC(t, key))
	ok(t, s.client.Configure(s.Client(edge).Config))
	ok(t, s.client.Reload(t.Context()))
	ok(t, s.server.Configure(servedKeys))
	ok(t, s.server.Reload(t.Context()))
	ok(t, signEC(t, key))
}
