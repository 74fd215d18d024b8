//go:build system

package remote_test

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/pooltest"
	"github.com/p11accel/p11accel/ipc/control"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

func TestSystemPythonCallsFromTheProtoAlone(t *testing.T) {
	t.Parallel()
	pool, dir := pooltest.New(t, holding(rsaKey())), t.TempDir()
	must(pool.CA.Issue(edge).Write(dir))
	ok(t, os.WriteFile(filepath.Join(dir, "ciphertext"), must(rsa.EncryptOAEP(crypto.SHA256.New(), rand.Reader, &rsaKey().PublicKey, []byte("secret"), nil)), 0o600))
	const python = "/usr/bin/python3" // Debian's packages are for this one
	ok(t, daemontest.Run(exec.Command(python, "-m", "grpc_tools.protoc", "-Iv1", "--python_out="+dir, "--grpc_python_out="+dir, "v1/remote.proto")).Err)
	ok(t, daemontest.Run(exec.Command(python, "testdata/client.py", pool.Servers[0].Address, dir)).Err)
	signature := must(os.ReadFile(filepath.Join(dir, "signature")))
	ok(t, rsa.VerifyPSS(&rsaKey().PublicKey, crypto.SHA256, digest[:], signature, &rsa.PSSOptions{SaltLength: rsa.PSSSaltLengthEqualsHash}))
	if plaintext := must(os.ReadFile(filepath.Join(dir, "plaintext"))); string(plaintext) != "secret" {
		t.Errorf("decrypted %q", plaintext)
	}
}

// onCard returns a server whose key www is in a file, and goes to the card before the cpu.
func onCard(card *hsmtest.TestCard) daemontest.Options {
	o := holding(rsaKey())
	o.Config += fmt.Sprintf("\nproviders:\n  - {name: card0, type: pkcs11, module: %q, token: %q, pin_file: %q, hang_timeout: 1m, profile: ncp, counters: {path: %q}}\n  - {name: cpu, type: cpu}\n",
		card.Module, card.Label, card.PINFile, card.CounterPath("ncp"))
	return o
}

func TestSystemProofCarriesOver(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web", "ncp")
	watchful := onCard(card)
	watchful.Config += "audit: {interval: 500ms, recheck: 5s}\n"
	pool := pooltest.New(t, watchful, holding(rsaKey()))
	hard, soft := pool.Servers[0], pool.Servers[1]
	metrics, options := must(pooltest.FreeAddress()), pool.Client(edge)
	options.Config += fmt.Sprintf("require_hardware: true\nmetrics: {listen: %q, keys: true}\n", metrics)
	d := daemontest.New(t, options)
	s := await(t, d, func(s control.DaemonStatus) bool {
		return serverIn(s, hard.Address).Verdict() == "simulated hardware" && serverIn(s, soft.Address).Verdict() == "software" && len(s.Providers[0].KeyVerdicts) == 2
	})
	if s.Degraded || !s.Ready || !s.Providers[0].Simulated {
		t.Errorf("with one server that has hardware: %+v", s)
	}
	c := dial(t, d)
	named, pem := must(c.OpenKey(t.Context(), "www")), must(c.LoadPrivateKey(t.Context(), rsaKey()))
	for range 10 {
		must(named.SignContext(t.Context(), digest[:], crypto.SHA256))
		must(pem.SignContext(t.Context(), digest[:], crypto.SHA256))
	}
	if n := soft.MustTally(t, "", "rsaprivate") + hard.MustTally(t, "cpu", "rsaprivate") + d.MustTally(t, "cpu", "rsaprivate"); n != 0 {
		t.Errorf("%d signatures were made in software", n)
	}

	verify := func(args ...string) map[string]audit.Result {
		var results []audit.Result
		r := d.Run(append([]string{"verify", "--json", "--provider", "pool"}, args...)...)
		if err := json.Unmarshal([]byte(r.Stdout), &results); err != nil {
			t.Fatal(err, r.Err)
		}
		byServer := map[string]audit.Result{}
		for _, result := range results {
			byServer[result.Server] = result
		}
		return byServer
	}
	if found := verify("--key", "www"); found[hard.Address].Verdict != "hardware" || !found[hard.Address].Simulated || found[soft.Address].Verdict != "software" {
		t.Errorf("verify found %+v", found)
	}
	if found := verify("--", d.Binary, "key", "csr", "www", "--subject", "/CN=www"); found[hard.Address].Verdict != "hardware" || found[hard.Address].Operations != 1 {
		t.Errorf("verify of a command found %+v", found)
	}
	response, err := (&http.Client{Transport: new(http.Transport)}).Get("http://" + metrics + "/metrics")
	ok(t, err)
	defer response.Body.Close()
	has(t, string(must(io.ReadAll(response.Body))),
		fmt.Sprintf(`p11accel_remote_server_key_verdict{key="www",provider="pool",server=%q,simulated="true",verdict="hardware"} 1`, hard.Address),
		fmt.Sprintf(`p11accel_remote_server_verdict{algorithm="rsa2048",provider="pool",server=%q,simulated="false",verdict="software"} 1`, soft.Address))

	// The server would go on with its cpu for any other client.
	card.Set(hsmtest.AllSoftware, 1)
	ok(t, d.Await(t.Context(), func() bool { return verify("--key", "www")[hard.Address].Verdict == "software" }))
	_, err = named.SignContext(t.Context(), digest[:], crypto.SHA256)
	is(t, err, op.ErrNotHardware)
	await(t, d, func(s control.DaemonStatus) bool { return s.Degraded && !s.Ready })

	// No call reaches the server now, and nobody runs verify.
	card.Set(hsmtest.AllSoftware, 0)
	await(t, d, func(s control.DaemonStatus) bool { return s.Ready })
	must(named.SignContext(t.Context(), digest[:], crypto.SHA256))
}

func TestSystemADrainFinishesItsCalls(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web", "ncp")
	options := onCard(card)
	options.Config += "audit: {enabled: false}\n" // so that the call is the card's only work
	pool := pooltest.New(t, options)
	server := pool.Servers[0]
	keys := pb.NewKeyServiceClient(channel(t, server.Address, pool.CA.Issue(edge)))
	must(keys.Sign(t.Context(), signing("www")))
	idle := must(net.Dial("tcp", server.Address)) // it never starts its handshake
	defer idle.Close()

	card.Set(hsmtest.HangNext, 1)
	answered := make(chan error, 1)
	go func() {
		_, err := keys.Sign(t.Context(), signing("www"))
		answered <- err
	}()
	ok(t, server.Await(t.Context(), func() bool { return card.Get(hsmtest.Hung) == 1 }))
	ok(t, server.Signal(syscall.SIGTERM))
	ok(t, server.Await(t.Context(), func() bool {
		conn, err := net.Dial("tcp", server.Address)
		if err == nil {
			conn.Close()
		}
		return err != nil
	}))
	time.Sleep(1500 * time.Millisecond) // longer than a drain waits with no work
	card.Release()
	ok(t, <-answered)
	if err := server.Await(t.Context(), func() bool { return strings.Contains(server.Log(), "stopped\n") }); err != nil {
		has(t, server.Log(), "stopped\n")
	}
}

func TestSystemAClientStartsBeforeItsPool(t *testing.T) {
	t.Parallel()
	pool := pooltest.New(t, holding(newP256()))
	server := pool.Servers[0]
	ok(t, server.Stop())
	d := daemontest.New(t, pool.Client(edge))
	if s := statusOf(t, d); !s.Degraded || !slices.ContainsFunc(s.Problems, func(p string) bool { return strings.Contains(p, server.Address) }) {
		t.Errorf("with no server: %q", s.Problems)
	}
	ok(t, server.Restart(t.Context()))
	more := keepSigning(t, d, open(t, d, "www"))
	more()
	ok(t, server.Restart(t.Context())) // requests wait for the only server
	more()
	ok(t, d.Reload(t.Context()))
	more()
	await(t, d, func(s control.DaemonStatus) bool { return !s.Degraded })
}

func TestSystemTokensWithoutRawRSAAgreeOnBadPadding(t *testing.T) {
	t.Parallel()
	var servers []daemontest.Options
	for range 2 {
		card := hsmtest.Simulated(t, "web", "ncp")
		card.Set(hsmtest.NoRawRSA, 1)
		ok(t, card.Import("www", rsaKey()))
		options := onCard(card)
		options.Config = strings.Replace(options.Config, "file: www.key", `uri: "pkcs11:object=www"`, 1)
		servers = append(servers, options)
	}
	pool := pooltest.New(t, servers...)
	d := daemontest.New(t, pool.Client(edge))
	key := open(t, d, "www")
	ok(t, rsa.VerifyPSS(&rsaKey().PublicKey, crypto.SHA256, digest[:], must(key.SignContext(t.Context(), digest[:], &rsa.PSSOptions{Hash: crypto.SHA256, SaltLength: 32})), nil))
	sound := must(rsa.EncryptPKCS1v15(rand.Reader, &rsaKey().PublicKey, []byte("secret"))) //nolint:staticcheck // TLS 1.2 has it
	if plaintext, err := key.DecryptContext(t.Context(), sound, nil); string(plaintext) != "secret" {
		t.Errorf("decrypted %q: %v", plaintext, err)
	}
	substitutes := map[string]bool{}
	for _, server := range pool.Servers {
		answer, err := pb.NewKeyServiceClient(channel(t, server.Address, pool.CA.Issue(edge))).Decrypt(t.Context(),
			&pb.DecryptRequest{Key: &pb.KeyRef{Name: "www"}, Padding: pb.Padding_PADDING_TLS, Ciphertext: slices.Repeat([]byte{1}, 256)})
		ok(t, err)
		substitutes[string(answer.Block)] = true
	}
	if len(substitutes) != 1 {
		t.Error("two servers' answers tell that the padding was bad")
	}
}

func TestSystemDHAndRestrictedKeys(t *testing.T) {
	t.Parallel()
	generate := func(args ...string) []byte {
		return must(exec.Command("openssl", append([]string{"genpkey", "-algorithm"}, args...)...).Output())
	}
	token := hsmtest.SoftHSM(t, "web") // cpu has no DH
	pool := pooltest.New(t, daemontest.Options{
		Config: fmt.Sprintf("providers: [{name: cpu, type: cpu}, {name: token, type: pkcs11, module: %q, token: web, pin_file: %q}]\n", token.Module, token.PINFile) +
			"keys: [{name: dh, file: dh.key, allow: {clients: edge.test}}, {name: pss, file: pss.key, allow: {clients: edge.test}}]",
		Env:   []string{token.Env()},
		Files: map[string][]byte{"dh.key": generate("DH", "-pkeyopt", "group:ffdhe2048"), "pss.key": generate("RSA-PSS")},
	})
	d := daemontest.New(t, pool.Client(edge))
	key := open(t, d, "pss")
	ok(t, rsa.VerifyPSS(key.Public().(*rsa.PublicKey), crypto.SHA256, digest[:], must(key.SignContext(t.Context(), digest[:], &rsa.PSSOptions{Hash: crypto.SHA256})), nil))
	_, err := key.SignContext(t.Context(), digest[:], crypto.SHA256)
	is(t, err, op.ErrDenied)
	secrets := map[string]bool{}
	for _, host := range []*daemontest.Daemon{d, pool.Servers[0].Daemon} {
		c := dial(t, host)
		result, err := c.Do(t.Context(), must(c.OpenKey(t.Context(), "dh")), op.Request{Algorithm: op.DH, Verb: op.Derive, Input: []byte{4}})
		ok(t, err)
		secrets[string(result.Output)] = true
	}
	if len(secrets) != 1 {
		t.Error("DH differs through the pool")
	}
}
