package provider

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func unchanged(conf string) string { return conf }

var orders = map[string]func(string) string{"default first": unchanged, "p11accel first": providerFirst}

func TestTheRestKeepsWorking(t *testing.T) { t.Parallel(); testTheRestKeepsWorking(t, sanitized()) }

func testTheRestKeepsWorking(t *testing.T, s stack) {
	for order, edit := range orders {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			d := newDaemon(t, namedKeys())
			sh := s.shell(t, d.Socket, edit)
			for _, kind := range []string{
				"RSA -pkeyopt rsa_keygen_bits:512",
				"RSA -pkeyopt rsa_keygen_bits:1024 -pkeyopt rsa_keygen_primes:3",
				"RSA-PSS -pkeyopt rsa_keygen_bits:1024 -pkeyopt rsa_pss_keygen_md:sha256 -pkeyopt rsa_pss_keygen_saltlen:24",
				"EC -pkeyopt ec_paramgen_curve:secp256k1",
				"ED25519",
			} {
				sh.openssl("genpkey -algorithm %s -out key", kind)
				sh.openssl("req -x509 -key key -subj /CN=x -out crt")
				sh.openssl("verify -auth_level 0 -check_ss_sig -CAfile crt crt")
				sh.stock().openssl("verify -auth_level 0 -check_ss_sig -CAfile crt crt")
			}
			if got := tallies(t, d)["rsaprivate"]; got != 2 {
				t.Errorf("the daemon made %d signatures, want those of the three-prime and RSA-PSS keys", got)
			}

			if got := d.MustTally(t, "fallback", "rsaprivate") + d.MustTally(t, "fallback", "ecdsasign"); got != 2 {
				t.Errorf("%d fallbacks were counted, want those of RSA-512 and secp256k1", got)
			}

			sh.openssl("ecparam -name prime256v1 -genkey -out key")
			sh.openssl("pkey -in key -pubout -out peer")
			for _, command := range []string{"pkeyutl -derive -peerkey peer -inkey " + keys()["p256"].KeyFile, "pkey -check -text -in key", "rsa -traditional -in " + keys()["www"].KeyFile} {
				if !bytes.Equal(sh.openssl("%s", command), sh.stock().openssl("%s", command)) {
					t.Errorf("%s differs from stock OpenSSL's", command)
				}
			}
		})
	}
}

func TestSpeed(t *testing.T) { t.Parallel(); testSpeed(t, plain()) }

func testSpeed(t *testing.T, s stack) {
	d := newDaemon(t, "")
	moves(t, d, []string{"rsaprivate"}, func() {
		result := s.shell(t, d.Socket).with("P11ACCEL_FALLBACK=no").try("speed -elapsed -seconds 1 rsa1024")
		if result.Err != nil || strings.Contains(result.Stderr, "failure") {
			t.Error(result.Err, result.Stderr)
		}
	})
}

func TestPython(t *testing.T) {
	t.Parallel()
	d := newDaemon(t, namedKeys())
	const script = `
import ssl, sys
server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
server.load_cert_chain(sys.argv[1], sys.argv[2])
client.load_verify_locations(sys.argv[1])
up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
ends = [client.wrap_bio(down, up, server_hostname="localhost"), server.wrap_bio(up, down, server_side=True)]
for end in ends:
    try:
        end.do_handshake()
    except ssl.SSLWantReadError:
        pass
for end in ends:
    end.do_handshake()
`
	counts(t, d, "rsaprivate", 2, func() {
		for _, id := range []proxytest.Identity{keys()["www"], keys()["www.ref"]} {
			check(t, plain().shell(t, d.Socket).run("python3", "-c", script, id.CertFile, id.KeyFile).Err)
		}
	})
}

func settings(lines string) func(string) string {
	return func(conf string) string {
		return replaced(conf, "[p11accel_provider]\n", "[p11accel_provider]\n"+lines)
	}
}

func TestSettings(t *testing.T) {
	t.Parallel()
	d := newDaemon(t, "")
	sign := "dgst -sha256 -sign " + keys()["www"].KeyFile + " openssl.cnf"
	shell := func(lines string) shell { return sanitized().shell(t, "", settings("socket = "+d.Socket+"\n"+lines)) }

	counts(t, d, "rsaprivate", 2, func() {
		shell("").openssl("%s", sign)
		shell("offload = ec\n").with("P11ACCEL_OFFLOAD=rsa").openssl("%s", sign)
	})
	counts(t, d, "rsaprivate", 0, func() {
		shell("P11ACCEL_OFFLOAD = ec\n").openssl("%s", sign)
		shell("").with("P11ACCEL_INSIDE_DAEMON=1").openssl("%s", sign)
		shell("offload = rsa,nonsense\n").refuses("nonsense", "%s", sign)
		shell("").with("P11ACCEL_TIMEOUT=soon").refuses("P11ACCEL_TIMEOUT", "%s", sign)
	})

	sh := shell("fallback = no\n")
	sh.openssl("genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:512 -out small")
	sh.refuses("forbids", "dgst -sha256 -sign small openssl.cnf")
}

func TestWithoutDaemon(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(scratch, "absent.sock")
	sh := sanitized().shell(t, socket)
	sign := "dgst -sha256 -sign " + keys()["www"].KeyFile + " openssl.cnf"

	sh.refuses(socket, "%s", sign)
	sh.with("OPENSSL_CONF="+os.DevNull).refuses(socket, "list -providers -provider-path %s/ossl-modules -provider p11accel", sh.lib)
	if result := sh.with("P11ACCEL_INSIDE_DAEMON=1").try("%s", sign); result.Err != nil || result.Stderr != "" {
		t.Errorf("inside the daemon: %v %s", result.Err, result.Stderr)
	}
	optional := sh.with("P11ACCEL_OPTIONAL=yes")
	if !bytes.Equal(optional.openssl("%s", sign), sh.stock().openssl("%s", sign)) {
		t.Error("the host's signature differs from stock OpenSSL's")
	}
	optional.refuses(socket, "pkey -pubout -in p11accel:www")

	for _, snippet := range snippets {
		o := options(snippet, socket, keys()["www"])
		p, err := proxytest.Start(t.Context(), o)
		if err == nil {
			_ = p.Stop()
			t.Errorf("%s started", snippet)
		} else if !strings.Contains(err.Error(), socket) {
			t.Errorf("the log does not name the socket: %v", err)
		}
		o.Env = []string{"P11ACCEL_OPTIONAL=yes"}
		check(t, start(t, o).Client().Handshakes(t.Context(), 2, 1).Err())
	}
}

func TestDeniedKey(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("needs root, to run as a user other than the daemon's")
	}
	d := newDaemon(t, "keys: [{name: www, file: "+keys()["www"].KeyFile+", allow: {users: [daemon]}}]\n")
	// The checkout may be closed to other users.
	lib := must(os.MkdirTemp(scratch, "lib"))
	check(t, exec.Command("cp", "-r", filepath.Join(plain().lib, "ossl-modules"), lib).Run())
	check(t, exec.Command("chmod", "-R", "a+rX", lib).Run())

	sh := stack{lib: lib}.shell(t, d.Socket)
	for _, key := range forms("www")[1:] {
		sh.user = "daemon"
		sh.openssl("dgst -sha256 -sign %s openssl.cnf", key)
		sh.user = proxytest.WorkerUser
		sh.refuses(`"www"`, "dgst -sha256 -sign %s openssl.cnf", key)
	}
}
