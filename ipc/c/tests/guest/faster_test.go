package guest_test

import (
	"fmt"
	"testing"

	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/c/tests/scenario"
)

func TestWhenFaster(t *testing.T) {
	eachLibrary(t, "offload: when-faster", func(h host) {
		p256 := h.key(proxytest.P256)
		h.quietly(h.signing(p256))
		h.configure()
		h.quietly(h.signing(p256))
		h.did(nil)

		h.configure("offload = ec")
		h.quietly(h.signing(p256))
		h.configure("fallback = no")
		h.quietly(h.signing(p256))
		h.did(map[string]uint64{"ecdsasign": 2})
	})
}

func TestWhatGainsIsSent(t *testing.T) {
	for _, g := range cpu.New(cpu.KernelAuto).State().Gainless {
		if g.MinBits <= 2048 && 2048 <= g.MaxBits {
			t.Skip("this CPU has no kernel that outruns OpenSSL at RSA-2048")
		}
	}
	eachLibrary(t, "offload: when-faster", func(h host) {
		h.quietly(h.signing(h.key(proxytest.RSA2048)))
		h.did(map[string]uint64{"rsaprivate": 1})
	})
}

func TestNamedKeysAreAlwaysSent(t *testing.T) {
	eachLibrary(t, "offload: when-faster", func(h host) {
		key := h.key(proxytest.P256)
		h.d.MustRun(h, "key", "import", "www", key.KeyFile)
		key.KeyFile = map[string]string{"engine": "org.openssl.engine:p11accel:www", "provider": "p11accel:www"}[h.library]
		before := h.d.MustTally(h, "", "ecdsasign")
		h.must(daemontest.Run(h.signing(key)).Err)
		h.did(map[string]uint64{"ecdsasign": before + 1})
	})
}

func TestWorkThatWouldReachADeviceIsSent(t *testing.T) {
	t.Parallel()
	token := hsmtest.SoftHSM(t, "web")
	device := fmt.Sprintf("{name: token, type: pkcs11, module: %q, token: %q, pin_file: %q}", token.Module, token.Label, token.PINFile)
	const cpu = "{name: cpu, type: cpu}"
	h := newHost(t, "provider", daemontest.Options{Env: []string{token.Env()}})
	key := h.key(proxytest.P256)
	sent := func() bool {
		before := scenario.ReadCounts(t, h.d).Done["ecdsasign"]
		h.quietly(h.signing(key))
		return scenario.ReadCounts(t, h.d).Done["ecdsasign"] > before
	}
	for _, c := range []struct {
		policy, first, second string
		sent                  bool
	}{{"ordered", cpu, device, false}, {"balanced", cpu, device, true}, {"ordered", device, cpu, true}} {
		h.must(h.d.Configure(fmt.Sprintf("offload: when-faster\npolicy: %s\nproviders: [%s, %s]", c.policy, c.first, c.second)))
		h.must(h.d.Reload(t.Context()))
		if sent() != c.sent {
			t.Errorf("want %+v", c)
		}
	}
	if h.d.MustRun(t, "provider", "disable", "token"); sent() {
		t.Error("work was sent for a disabled token")
	}
}

func TestAStillCounterIsExplained(t *testing.T) {
	t.Parallel()
	h := newHost(t, "engine", daemontest.Options{Config: "offload: when-faster"})
	signing := h.signing(h.key(proxytest.P256))
	verify := append([]string{"verify", "--", "env", "OPENSSL_CONF=" + h.path("openssl.cnf")}, signing.Args...)
	for _, command := range [][]string{verify, {"status"}, {"doctor"}} {
		h.contains(h.d.Run(command...).Stdout, "`offload: when-faster`", "P-256")
	}
	h.contains(h.d.MustRun(t, "status", "--json"), `"offload": "when-faster"`, `"advised": 1,`)
	h.configure("programs = nginx")
	h.contains(h.d.Run(verify...).Stdout, "`programs`")
}
