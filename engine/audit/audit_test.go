package audit

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/kstat"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// withCard runs a test on a make-believe clock.
func withCard(t *testing.T, test func(*testing.T, *fakeCard)) {
	synctest.Test(t, func(t *testing.T) { test(t, newFakeCard(t)) })
}

func verify(t *testing.T, a *Auditor, check Check, want kstat.Verdict) Result {
	t.Helper()
	check.Provider = "card"
	r, err := a.Verify(t.Context(), keyring.Daemon(), check)
	if err != nil || r.Verdict != want {
		t.Errorf("verify %s = %s (%s), %v; want %s", check.Kind, r.Verdict, r.Reason, err, want)
	}
	return r
}

func TestVerify(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		c.noImport, c.state.Simulated = true, true
		a := c.audited(Settings{})
		r := verify(t, a, Check{Kind: rsa2048}, kstat.Hardware)
		if *r.After-*r.Before != r.Operations || c.tally(rsa2048) != r.Operations || r.Counter != "ncp:0:ncp0:rsaprivate" {
			t.Errorf("%+v does not add up", r)
		}
		if !r.Simulated || !strings.HasPrefix(r.Reason, "simulated") {
			t.Errorf("%+v is not labelled simulated", r)
		}
		verify(t, a, Check{Kind: rsa4096}, kstat.Software)
		verify(t, a, Check{Kind: aes128}, kstat.Hardware)
		verify(t, a, Check{Kind: aes128, Bytes: 16}, kstat.Software)
		wantVerdict(t, a, aes128, kstat.Hardware, "")
		verify(t, a, Check{Kind: Kind{Algorithm: op.SHA1}}, kstat.Unknown)
		if _, err := a.Verify(t.Context(), keyring.Daemon(), Check{Provider: "card", Kind: Kind{Algorithm: op.RSA, Bits: 1 << 30}}); !errors.Is(err, op.ErrInvalid) {
			t.Errorf("an absurd key size gave %v", err)
		}
	})
}

func TestVerifyNamesCountersAsKstatDoes(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		other, a := newFakeCard(t), New(hclog.NewNullLogger())
		defer a.Close()
		source := func(profile string, of *fakeCard) kstat.Spec {
			return kstat.Spec{Profile: profile, Path: of.file.Name()}
		}
		card := Subject{Name: "card", Provider: c, Counters: []kstat.Spec{source("ncp", c)}}
		for name, subjects := range map[string][]Subject{
			"another provider": {{Name: "first", Provider: other, Counters: []kstat.Spec{source("ncp", other)}}, card},
			"another source":   {{Name: "card", Provider: c, Counters: []kstat.Spec{source("n2cp", other), source("ncp", c)}}},
		} {
			a.Configure(Settings{}, subjects)
			baseline, err := a.Begin(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			probed := verify(t, a, Check{Kind: rsa2048}, kstat.Hardware)
			rows, _ := a.Counters(t.Context())
			if !slices.ContainsFunc(rows, func(r kstat.Row) bool {
				return r.ID() == probed.Counter && strings.TrimLeft(r.Value, "0") == fmt.Sprint(*probed.After)
			}) {
				t.Errorf("after %s: verify has %s at %d, and kstat %v", name, probed.Counter, *probed.After, rows)
			}
			observed, err := a.Since(t.Context(), keyring.Daemon(), baseline, Scope{Provider: "card"})
			if err != nil || len(observed) != 1 || observed[0].Counter != probed.Counter {
				t.Errorf("after %s: a command's work is shown as %+v, %v", name, observed, err)
			}
		}
	})
}

func TestVerifyBesideOwnTraffic(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		a := c.audited(Settings{})
		done := make(chan struct{})
		go func() {
			defer close(done)
			c.serve(10*time.Second, 0, rsa2048, rsa4096)
		}()
		verify(t, a, Check{Kind: rsa2048}, kstat.Hardware)
		verify(t, a, Check{Kind: rsa4096}, kstat.Software)
		<-done
	})
}

func TestAuditTellsKeySizesApart(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		a := c.audited(watching)
		time.Sleep(time.Minute)
		if c.probeCount() != 0 {
			t.Error("an idle provider was probed")
		}
		c.serve(3*time.Minute, 0, rsa2048, rsa4096)
		wantVerdict(t, a, rsa2048, kstat.Hardware, "")
		wantVerdict(t, a, rsa4096, kstat.Software, "")
		if changes, probes := c.logged("verdict changed"), c.probeCount(); changes != 2 || probes != 2 {
			t.Errorf("%d changes were logged after %d probes, want 2 of each", changes, probes)
		}
		if got := c.tally(rsa2048); got != 18000 {
			t.Errorf("the tally is %d: background probes moved it", got)
		}
	})
}

func TestAuditFollowsAFallbackAndItsEnd(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		a := c.audited(watching)
		c.serve(32*time.Second, 0, rsa2048)
		c.set(func() { c.maxBits = 0 })
		c.serve(15*time.Second, 0, rsa2048)
		if s := wantVerdict(t, a, rsa2048, kstat.Software, "stood still"); !s.Lost {
			t.Error("the verdict is not marked as lost")
		}
		c.serve(2*time.Minute, 0, rsa2048)
		c.set(func() { c.maxBits = 2048 })
		c.serve(20*time.Second, 0, rsa2048)
		wantVerdict(t, a, rsa2048, kstat.Hardware, "")
		if n := c.logged("verdict changed"); n != 3 {
			t.Errorf("%d changes were logged, want 3", n)
		}
	})
}

func TestOthersTrafficDoesNotCoverForSoftware(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		a := c.audited(Settings{Continuous: true, Interval: time.Second, Recheck: time.Minute})
		c.serve(10*time.Second, 0, rsa2048)
		wantVerdict(t, a, rsa2048, kstat.Hardware, "")
		c.set(func() { c.maxBits = 0 })
		for range 700 {
			c.set(func() { c.counted["rsaprivate"] += 10 })
			c.serve(100*time.Millisecond, 0, rsa2048)
		}
		if s := c.verdict(a, Work{Kind: rsa2048}); s.Verdict == kstat.Hardware {
			t.Errorf("still hardware after a recheck: %s", s.Reason)
		}
	})
}

func TestAuditSeesSmallBuffersMissTheDevice(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		a := c.audited(watching)
		c.serve(time.Minute, 16, aes128)
		wantVerdict(t, a, aes128, kstat.Software, "512 bytes")

		verify(t, a, Check{Kind: aes128}, kstat.Hardware)
		for range 300 {
			c.serve(100*time.Millisecond, 16, aes128)
			c.serve(100*time.Millisecond, 4096, aes128)
		}
		wantVerdict(t, a, aes128, kstat.Partial, "512 bytes")
	})
}

func wantAdmit(t *testing.T, a *Auditor, kind Kind, want op.Code, reason string) {
	t.Helper()
	err := a.Admit("card", engine.Work{Workload: provider.Workload(kind)}, 0)
	if op.CodeOf(err) != want || !strings.Contains(fmt.Sprint(err), reason) {
		t.Errorf("Admit(%s) = %v; want code %d with %q", kind, err, want, reason)
	}
}

func TestGate(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		a := c.audited(requiring)
		wantAdmit(t, a, rsa2048, op.ErrUnavailable, "waiting")
		time.Sleep(5 * time.Second)
		wantAdmit(t, a, rsa2048, 0, "")
		wantAdmit(t, a, Kind{Algorithm: op.ECDSA, Bits: 256}, op.ErrNotHardware, "no counter for ecdsasign")
		wantAdmit(t, a, rsa4096, op.ErrUnavailable, "waiting")
		time.Sleep(5 * time.Second)
		wantAdmit(t, a, rsa4096, op.ErrNotHardware, "rsa4096 is software")

		c.set(func() { c.maxBits = 4096 })
		time.Sleep(20 * time.Second)
		wantAdmit(t, a, rsa4096, 0, "")
		if allocs := testing.AllocsPerRun(100, func() { _ = c.admit(a, Work{Kind: rsa2048}) }); allocs != 0 {
			t.Errorf("Admit allocates %v times", allocs)
		}
	})
}

func TestGracePeriod(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		a := c.audited(requiring)
		time.Sleep(4 * time.Second)
		restore := c.hide()
		time.Sleep(50 * time.Second)
		wantVerdict(t, a, rsa2048, kstat.Unknown, "no such file")
		wantAdmit(t, a, rsa2048, 0, "")
		time.Sleep(20 * time.Second)
		wantAdmit(t, a, rsa2048, op.ErrNotHardware, "no such file")
		restore()
		time.Sleep(10 * time.Second)
		wantAdmit(t, a, rsa2048, 0, "")
		if n := c.logged("verdict changed"); n != 3 {
			t.Errorf("%d changes were logged, want 3", n)
		}

		// Software gets no grace, and an unknown that follows it gets none either.
		c.set(func() { c.maxBits = 0 })
		verify(t, a, Check{Kind: rsa2048}, kstat.Software)
		wantAdmit(t, a, rsa2048, op.ErrNotHardware, "software")
		c.hide()
		time.Sleep(6 * time.Second)
		wantAdmit(t, a, rsa2048, op.ErrNotHardware, "unknown")
	})
}

func TestRecoveryIsProbed(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		a := c.audited(Settings{Interval: time.Hour, Recheck: time.Hour, RequireHardware: true})
		time.Sleep(5 * time.Second)
		wantAdmit(t, a, rsa2048, 0, "")
		c.set(func() { c.state.Restarts, c.maxBits = 1, 0 })
		time.Sleep(2 * gateTick)
		wantAdmit(t, a, rsa2048, op.ErrUnavailable, "waiting")
		time.Sleep(5 * time.Second)
		wantAdmit(t, a, rsa2048, op.ErrNotHardware, "software")
	})
}

func TestOperatorDoesNotWaitForBackgroundProbes(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		c.maxBits = 0
		a := c.audited(requiring)
		time.Sleep(300 * time.Millisecond)
		began := time.Now()
		verify(t, a, Check{Kind: aes128}, kstat.Hardware)
		if took := time.Since(began); took > 2*time.Second {
			t.Errorf("verify took %s", took)
		}
		time.Sleep(5 * time.Second)
		wantVerdict(t, a, rsa2048, kstat.Software, "")
	})
}

func TestReload(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		a := c.audited(requiring)
		time.Sleep(5 * time.Second)
		subject := c.subject()
		a.Configure(requiring, []Subject{subject})
		wantAdmit(t, a, rsa2048, 0, "")

		subject.Counters = nil
		a.Configure(requiring, []Subject{subject})
		wantAdmit(t, a, rsa2048, op.ErrNotHardware, "no counters are configured")
	})
}

func TestAroundACommand(t *testing.T) {
	for name, test := range map[string]struct {
		command func(*fakeCard)
		busy    bool
		want    string
	}{
		"nothing": {func(*fakeCard) {}, false, ""},
		"mixed sizes": {func(c *fakeCard) {
			c.do(rsa2048, 0, 300, true)
			c.do(rsa4096, 0, 20, true)
		}, false, "rsa2048 300 hardware, rsa4096 20 software"},
		"software under another's traffic": {func(c *fakeCard) {
			c.do(rsa4096, 0, 20, true)
			c.do(rsa2048, 0, 20, false)
		}, false, "rsa4096 20 software"},
		"small buffers": {func(c *fakeCard) {
			c.do(aes128, 16, 50, true)
			c.do(aes128, 4096, 50, true)
		}, false, "aes-128-cbc 100 partial"},
		"reset": {func(c *fakeCard) {
			c.set(func() { clear(c.counted) })
			c.do(rsa2048, 0, 5, true)
		}, false, "rsa2048 5 unknown"},
		"other callers only": {func(c *fakeCard) { c.serve(time.Second, 0, rsa2048) }, true, "rsa2048 100 unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			withCard(t, func(t *testing.T, c *fakeCard) {
				a := c.audited(Settings{})
				c.do(rsa2048, 0, 1000, true)
				if test.busy {
					time.AfterFunc(glanceTime/2, func() { c.do(rsa2048, 0, 25, true) })
				}
				baseline, err := a.Begin(t.Context())
				if err != nil {
					t.Fatal(err)
				}
				test.command(c)
				results, err := a.Since(t.Context(), keyring.Daemon(), baseline, Scope{})
				var got []string
				for _, r := range results {
					got = append(got, fmt.Sprint(r.Algorithm, " ", r.Operations, " ", r.Verdict))
				}
				if err != nil || strings.Join(got, ", ") != test.want {
					t.Errorf("got %+v, %v; want %s", results, err, test.want)
				}
			})
		})
	}
}

func TestFullLoadKeepsItsVerdict(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		a := c.audited(requiring)
		time.Sleep(5 * time.Second)
		w, err := a.find("card")
		if err != nil {
			t.Fatal(err)
		}
		crowded := kstat.Finding{Verdict: kstat.Unknown, Reason: "no room", Crowded: true}
		w.remember(Work{Kind: rsa2048}, 0, outcome{Finding: crowded})
		wantVerdict(t, a, rsa2048, kstat.Hardware, "")
		w.remember(Work{Kind: rsa2048}, 0, outcome{Finding: kstat.Finding{Verdict: kstat.Unknown, Reason: "drowned", Drowned: true}})
		wantVerdict(t, a, rsa2048, kstat.Unknown, "drowned")
	})
}
