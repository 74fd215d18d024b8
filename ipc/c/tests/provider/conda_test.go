//go:build conda

package provider

import (
	"path/filepath"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

// conda returns the folder in which `make test-conda` installs its programs.
func conda(t *testing.T) string {
	t.Helper()
	build, err := daemontest.Make("conda")
	check(t, err)
	return filepath.Join(build, "conda")
}

func TestCondaOpenSSL4(t *testing.T) {
	dir := conda(t)
	prefix := filepath.Join(dir, "openssl4")
	for name, s := range map[string]stack{
		"built for the system": {prefix: prefix, lib: plain().lib},
		"built for 4.0":        {prefix: prefix, lib: filepath.Join(dir, "build", "lib")},
	} {
		for suite, test := range map[string]func(*testing.T, stack){
			"RSA": testRSA, "ECDSA": testECDSA, "named keys": testNamedKeys, "bad keys": testBadKeys,
			"one process": testKeysInOneProcess, "jobs": testJobsPause, "the rest": testTheRestKeepsWorking, "speed": testSpeed,
			"bulk": testBulkAgainstStock, "commands": testBulkCommands, "public": testPublicOperations, "DSA and DH": testDSAAndDH,
			"store": testStoreLists, "bad padding": testBadPadding, "composites": testComposites,
		} {
			t.Run(name+"/"+suite, func(t *testing.T) { t.Parallel(); test(t, s) })
		}
		t.Run(name+"/TLS", func(t *testing.T) { t.Parallel(); testServer(t, s) })
	}
}

// From 3.4, an algorithm such as RSA-SHA256 signs a message in one step.
func testComposites(t *testing.T, s stack) {
	d := newDaemon(t, namedKeys())
	sh := s.shell(t, d.Socket).with("P11ACCEL_FALLBACK=no")
	for _, c := range []struct{ key, statistic, algorithm, digest string }{
		{"www", "rsaprivate", "RSA-SHA256", "SHA256"}, {"p384", "ecdsasign", "ECDSA-SHA3-384", "SHA3-384"},
	} {
		counts(t, d, c.statistic, 3, func() {
			for _, key := range forms(c.key) {
				sh.drive("composite", key, c.algorithm, c.digest)
			}
		})
	}
}

func TestCondaNginx(t *testing.T) {
	nginx := filepath.Join(conda(t), "nginx", "sbin", "nginx")
	t.Run("files", func(t *testing.T) {
		testProxy(t, "nginx-provider.conf", func(o *proxytest.Options) { o.Binary = nginx })
	})
	t.Run("store", func(t *testing.T) {
		d, id := newDaemon(t, namedKeys()), keys()["www"]
		id.KeyFile = ""
		o := options("nginx-provider-store.conf", d.Socket, id)
		o.Binary = nginx
		serves(t, d, start(t, o).Client(), "rsaprivate")
	})
	t.Run("mixed keys", func(t *testing.T) { testNginxMixesKeys(t, nginx) })
	t.Run("download", func(t *testing.T) { testDownload(t, nginx) })
}
