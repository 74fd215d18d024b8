package audit

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/kstat"
)

var handedOver = Work{Kind: rsa2048}

func TestAStoredKeyIsJudgedAsItself(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		good, bad := c.store("good", false), c.store("bad", true)
		a := c.audited(requiring)
		if served := c.visit(a, time.Minute, bad); served != 0 {
			t.Errorf("%d operations of a key that stays in software passed the gate", served)
		}
		verify(t, a, Check{Kind: rsa2048}, kstat.Hardware)
		verify(t, a, Check{Kind: rsa2048, Key: "good"}, kstat.Hardware)
		if c.admit(a, good) != nil || !errors.Is(c.admit(a, bad), op.ErrNotHardware) {
			t.Errorf("the gate says %v and %v", c.admit(a, good), c.admit(a, bad))
		}
		wantVerdict(t, a, rsa2048, kstat.Software, "stored key")

		// A key that takes over the name takes over no verdict, good or bad.
		good, bad = c.store("bad", false), c.store("good", true)
		if served := c.visit(a, 20*time.Second, bad); served != 0 || c.visit(a, 10*time.Second, good) == 0 {
			t.Errorf("after the keys were replaced, %d operations ran in software", served)
		}
		if _, keys := a.Verdicts("card", keyring.Daemon()); len(keys) != 2 {
			t.Errorf("the keys' verdicts are %+v", keys)
		}
	})
}

func TestAKeyInSoftwareIsProbedAgainWithLittleWork(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		bad := c.store("bad", true)
		a := c.audited(requiring)
		c.visit(a, 20*time.Second, bad)
		c.want(a, bad, kstat.Software)
		before, _ := c.Work()
		c.visit(a, 2*time.Minute, bad)
		after, _ := c.Work()
		if n := after[bad].Audited - before[bad].Audited; n == 0 || n > 8*glanceOps {
			t.Errorf("the audit did %d more operations in software", n)
		}
		c.set(func() { c.stored["bad"].software = false })
		c.visit(a, 11*time.Minute, bad)
		c.want(a, bad, kstat.Hardware)
	})
}

func TestATokenWithoutSessionKeys(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		c.noSession = true
		www := c.store("www", false)
		a := c.audited(requiring)
		time.Sleep(5 * time.Second)
		wantVerdict(t, a, rsa2048, kstat.Hardware, "")
		if r := verify(t, a, Check{Kind: rsa2048}, kstat.Hardware); r.Key != "www" || c.admit(a, www) != nil || !a.Admits("card") {
			t.Errorf("verify gave %+v, and the gate %v", r, c.admit(a, www))
		}
	})
}

func TestOnlyItsUsersProbeOrSeeAKey(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		secret, stranger := c.store("secret", false), keyring.User(7)
		c.stored["secret"].private, c.noSession = true, true
		a := c.audited(Settings{})
		baseline, _ := a.Begin(t.Context())
		c.call(secret, 0, 50)
		observed, _ := a.Since(t.Context(), stranger, baseline, Scope{})
		checks, _ := a.Plan(stranger, Scope{})
		probed, _ := a.Verify(t.Context(), stranger, Check{Provider: "card", Kind: rsa2048})
		kinds, keys := a.Verdicts("card", stranger)
		baseline, _ = a.Begin(t.Context())
		if told := fmt.Sprint(observed, checks, probed, kinds, keys, baseline); strings.Contains(told, "secret") || len(observed) != 1 {
			t.Errorf("a stranger was told %s", told)
		}
		if _, err := a.Verify(t.Context(), stranger, Check{Provider: "card", Kind: rsa2048, Key: "secret"}); err == nil || c.probeCount() != 0 {
			t.Errorf("a stranger made %d probes: %v", c.probeCount(), err)
		}
	})
}

func TestAThrowawayKeyDoesNotOverruleRealTraffic(t *testing.T) {
	for name, settings := range map[string]Settings{"watching": watching, "requiring": requiring} {
		t.Run(name, func(t *testing.T) {
			withCard(t, func(t *testing.T, c *fakeCard) {
				c.callers, settings.Recheck = &fakeKey{software: true}, 40*time.Second
				a := c.audited(settings)
				gate := a
				if !settings.RequireHardware {
					gate = nil
				}
				c.visit(gate, 3*settings.Interval, handedOver)
				before := c.logged("verdict=hardware")
				c.visit(gate, 2*time.Minute, handedOver)
				verify(t, a, Check{Kind: rsa2048}, kstat.Software)
				key := c.callers
				c.set(func() { c.callers = nil })
				if r := verify(t, a, Check{Kind: rsa2048}, kstat.Software); !strings.Contains(r.Reason, "real traffic did not") || c.logged("verdict=hardware") != before {
					t.Errorf("with the callers' key gone: %s", r.Reason)
				}
				c.set(func() { c.callers, key.software = key, false })
				c.visit(gate, settings.Recheck+10*time.Second, handedOver)
				c.want(a, handedOver, kstat.Hardware)
			})
		})
	}
}

func TestAShortfallOutranksADrownedProbe(t *testing.T) {
	withCard(t, func(_ *testing.T, c *fakeCard) {
		c.share = 0.5
		a := c.audited(watching)
		c.foreign(1, 20000, 20*time.Millisecond)
		c.visit(nil, 30*time.Second, handedOver)
		c.want(a, handedOver, kstat.Unknown)
		c.quieten()
		c.visit(nil, 3*watching.Interval, handedOver)
		c.want(a, handedOver, kstat.Partial)
	})
}

func TestSiblingsDoNotCoverForEachOther(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		b := c.card("b")
		a := c.audited(watching, b)
		serve := func(d time.Duration) {
			for end := time.Now().Add(d); time.Now().Before(end); b.call(handedOver, 0, 10) {
				c.visit(nil, time.Millisecond, handedOver)
			}
		}
		serve(time.Minute)
		baseline, _ := a.Begin(t.Context())
		b.set(func() { b.share = 0 })
		serve(3 * watching.Interval)
		c.want(a, handedOver, kstat.Hardware)
		b.want(a, handedOver, kstat.Software)
		baseline.Providers["b"].Rates["rsa2048/0"], baseline.Providers["card"].Rates["rsa2048/0"] = 0, 0
		if rows, _ := a.Since(t.Context(), keyring.Daemon(), baseline, Scope{}); len(rows) != 2 || rows[0].Verdict != kstat.Hardware || rows[1].Verdict != kstat.Software {
			t.Errorf("around a command: %+v", rows)
		}
	})
}

func TestSmallBuffersDoNotHideBehindOtherWork(t *testing.T) {
	withCard(t, func(_ *testing.T, c *fakeCard) {
		a, aes256 := c.audited(watching), Kind{Algorithm: op.AES256CBC}
		c.serve(time.Minute, 4096, aes128, aes256)
		for range 600 {
			c.do(aes256, 4096, 10, true)
			c.serve(time.Millisecond, 16, aes128)
		}
		c.want(a, Work{Kind: aes128}, kstat.Software, kstat.Partial)
	})
}

func TestASharedDeviceKeepsItsVerdictWhileItCoversOurWork(t *testing.T) {
	for _, shared := range []bool{true, false} {
		withCard(t, func(t *testing.T, c *fakeCard) {
			c.spec.Shared = shared
			settings := requiring
			settings.Recheck, settings.Grace = 30*time.Second, 10*time.Second
			a := c.audited(settings)
			c.visit(a, 10*time.Second, handedOver)
			if found := a.Foreign(t.Context()); len(found) != 0 {
				t.Errorf("the daemon's own work was taken for %+v", found)
			}
			c.foreign(1, 20000, 20*time.Millisecond)
			served := c.visit(a, 2*time.Minute, handedOver)
			s, foreign := c.verdict(a, handedOver), a.Foreign(t.Context())
			if shared != (served == 12000) || shared != (len(foreign) == 0) || shared && time.Since(s.Proved) < 2*time.Minute {
				t.Errorf("shared %t: %d served, %+v, %+v", shared, served, s, foreign)
			}
			c.quieten()
			c.set(func() { c.share = 0.3 })
			c.visit(a, 3*settings.Interval, handedOver)
			c.want(a, handedOver, kstat.Partial, kstat.Unknown)
		})
	}
}

func TestDaemonsOnOneDeviceTakeTurns(t *testing.T) {
	for seed := range uint64(5) {
		withCard(t, func(_ *testing.T, c *fakeCard) {
			daemons := map[*fakeCard]*Auditor{}
			for i := range uint64(3) {
				card := c.card("card")
				daemons[card] = card.auditedFrom(3*seed+i, requiring)
			}
			time.Sleep(30 * time.Second)
			for card, a := range daemons {
				card.want(a, handedOver, kstat.Hardware)
			}
		})
	}
}

func TestASlowDeviceQualifies(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		c.took = 500 * time.Millisecond
		a := c.audited(requiring)
		time.Sleep(6 * time.Second)
		if wantVerdict(t, a, rsa2048, kstat.Unknown, "of the evidence"); !a.Progress()["card"].Slow {
			t.Errorf("the progress is %+v", a.Progress())
		}
		time.Sleep(time.Minute)
		wantAdmit(t, a, rsa2048, 0, "")
	})
}

func TestMadeUpKeySizesLockNothingOut(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		c.maxBits, c.down = 4096, map[int]bool{}
		a := c.audited(requiring)
		odd := func(bits int, user keyring.Account) error {
			synctest.Wait() // the gate notes nothing while the audit is busy, and these callers do not ask again
			return a.Admit("card", engine.Work{Workload: provider.Workload{Algorithm: op.RSA, Bits: bits}}, user)
		}
		for bits := 8000; bits < 8000+2*maxOdd; bits++ {
			c.set(func() { c.down[bits] = true })
		}
		for bits := 8000; bits < 8000+2*maxOdd; bits++ {
			if _ = odd(bits, 666); bits == 8010 {
				_ = odd(1032, 1)
			}
		}
		works := []Work{{Kind: rsa4096}, {Kind: aes128}, c.store("www", false), {Kind: Kind{Algorithm: op.RSA, Bits: 1040}}}
		c.visit(a, 10*time.Second, works[0], works[2], works[3])
		synctest.Wait()
		_ = c.admit(a, works[1])
		time.Sleep(3 * time.Second)
		for _, work := range works {
			if err := c.admit(a, work); err != nil {
				t.Errorf("%s: %v", work, err)
			}
		}
		if kinds, _ := a.Verdicts("card", keyring.Daemon()); odd(1032, 1) != nil || len(kinds) > maxOdd+4 {
			t.Errorf("with %d verdicts, another user's size gets %v", len(kinds), odd(1032, 1))
		}
	})
}

func TestOperatorsCannotStarveTheAudit(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		a := c.audited(requiring)
		for range 2 * mostYields {
			time.Sleep(time.Millisecond)
			verify(t, a, Check{Kind: aes128}, kstat.Hardware)
		}
		wantAdmit(t, a, rsa2048, 0, "")
	})
}

// serveBoth sends a tenth of a second's work of two keys at a time.
func (c *fakeCard) serveBoth(d time.Duration, a Work, na uint64, b Work, nb uint64) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		c.call(a, 0, na)
		c.call(b, 0, nb)
	}
}

func TestABusyKeyDoesNotCoverForAQuietOne(t *testing.T) {
	withCard(t, func(_ *testing.T, c *fakeCard) {
		busy, quiet := c.store("busy", false), c.store("quiet", false)
		a := c.audited(watching)
		c.serveBoth(time.Minute, busy, 30, quiet, 1)
		c.want(a, quiet, kstat.Hardware)
		c.set(func() { c.stored["quiet"].software = true })
		c.serveBoth(3*watching.Interval, busy, 30, quiet, 1)
		c.want(a, quiet, kstat.Software, kstat.Unknown)
		c.serveBoth(time.Minute, busy, 30, quiet, 1)
		c.want(a, busy, kstat.Hardware)
	})
}

func TestACounterThatMissesALittleIsLeftInPeace(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		busy, quiet := c.store("busy", false), c.store("quiet", false)
		c.share = 0.97
		a := c.audited(watching)
		c.serveBoth(2*time.Minute, busy, 30, quiet, 1)
		probes := c.probeCount()
		c.serveBoth(3*time.Minute, busy, 30, quiet, 1)
		c.want(a, busy, kstat.Hardware)
		if c.want(a, quiet, kstat.Hardware); c.probeCount() != probes || c.logged("verdict=partial") > 0 {
			t.Errorf("%d probes became %d", probes, c.probeCount())
		}
	})
}

func TestALongProbeDoesNotHideAStop(t *testing.T) {
	for _, probed := range []string{"www", "new"} {
		for delay := range 6 {
			withCard(t, func(t *testing.T, c *fakeCard) {
				c.took = 500 * time.Millisecond
				www := c.store("www", false)
				c.store("new", false)
				a := c.audited(watching)
				serve := func(d time.Duration) {
					for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(250 * time.Millisecond) {
						c.call(www, 0, 1)
					}
				}
				serve(2 * time.Minute)
				c.want(a, www, kstat.Hardware)
				var probe sync.WaitGroup
				probe.Go(func() {
					_, _ = a.Verify(t.Context(), keyring.Daemon(), Check{Provider: "card", Kind: rsa2048, Key: probed})
				})
				serve(time.Duration(delay) * time.Second)
				c.set(func() { c.stored["www"].software = true })
				serve(3 * watching.Interval)
				c.want(a, www, kstat.Software, kstat.Partial, kstat.Unknown)
				probe.Wait()
				c.want(a, www, kstat.Software, kstat.Partial, kstat.Unknown)
			})
		}
	}
}

func TestAProbeDoesNotOutliveARecovery(t *testing.T) {
	for _, change := range []func(*provider.State){func(s *provider.State) { s.Restarts++ }, func(s *provider.State) { s.WorkersUp++ }} {
		withCard(t, func(t *testing.T, c *fakeCard) {
			a := c.audited(requiring)
			time.Sleep(350 * time.Millisecond)
			c.set(func() { change(&c.state) })
			time.Sleep(10 * time.Second)
			if wantAdmit(t, a, rsa2048, 0, ""); c.probeCount() != 2 {
				t.Errorf("there were %d probes", c.probeCount())
			}
		})
	}
}

// A stillCard is a provider whose state costs nothing to ask for.
type stillCard struct{ *fakeCard }

func (c stillCard) State() *provider.State { return &c.state }

func TestTheGateAllocatesNothing(t *testing.T) {
	withCard(t, func(t *testing.T, c *fakeCard) {
		a := c.audited(requiring)
		a.Configure(requiring, []Subject{c.subject(), {Name: "cpu", Provider: stillCard{c}}})
		time.Sleep(5 * time.Second)
		work := engine.Work{Workload: provider.Workload(rsa2048)}
		for name, want := range map[string]error{"card": nil, "cpu": op.ErrNotHardware} {
			allocations := testing.AllocsPerRun(100, func() { _ = a.Admit(name, work, 0) })
			if err := a.Admit(name, work, 0); allocations != 0 || !errors.Is(err, want) {
				t.Errorf("%s: %v, with %v allocations", name, err, allocations)
			}
		}
	})
}
