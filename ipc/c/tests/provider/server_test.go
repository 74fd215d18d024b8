package provider

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"strconv"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

// TestServer runs libssl's paths, which the proxies cover only without the sanitizers.
func TestServer(t *testing.T) { t.Parallel(); testServer(t, sanitized()) }

func testServer(t *testing.T, s stack) {
	d := newDaemon(t, namedKeys())
	suites := []uint16{0, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, tls.TLS_RSA_WITH_AES_128_CBC_SHA}
	content := noise(40_000)
	for i, key := range forms("www") {
		sh := s.shell(t, d.Socket).with("P11ACCEL_OFFLOAD="+[]string{"all", "rsa", "all"}[i], "OPENSSL_ia32cap=~0x200000000000000")
		sh.write("data", content)
		cmd := sh.command(sh.program(), "s_server", "-WWW", "-accept", "127.0.0.1:0", "-naccept", strconv.Itoa(len(suites)),
			"-groups", "P-384", "-cert", keys()["www"].CertFile, "-key", key)
		var log bytes.Buffer
		cmd.Stderr = &log
		output := bufio.NewScanner(must(cmd.StdoutPipe()))
		check(t, cmd.Start())

		client := proxytest.Client{Trust: []*x509.Certificate{keys()["www"].Certificate}}
		for client.Addr == "" && output.Scan() {
			_, client.Addr, _ = strings.Cut(output.Text(), "ACCEPT ")
		}
		counts(t, d, "rsaprivate", len(suites), func() {
			for _, client.Suite = range suites {
				if got, err := client.Get(t.Context(), "/data"); !bytes.Equal(got, content) {
					t.Errorf("%s, suite %#x: got %d bytes, %v", key, client.Suite, len(got), err)
					_ = cmd.Process.Kill()
				}
			}
		})
		if err := cmd.Wait(); err != nil {
			t.Fatalf("%v\n%s", err, &log)
		}
	}
}
