package hsm

import (
	"crypto/elliptic"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/worker"
)

func warnings(p *Provider) string { return strings.Join(p.State().Warnings, "\n") }

func TestATrialThatEndsTheWorkerCostsOneMechanism(t *testing.T) {
	t.Parallel()
	for fault, words := range map[hsmtest.Switch]string{hsmtest.CrashOn: "crashed the module", hsmtest.HangOn: "hang_timeout"} {
		t.Run(string(fault), func(t *testing.T) {
			t.Parallel()
			r, c := newRig(t), newCard(t, switches{fault: pkcs11.CKM_SHA384_HMAC})
			s := settings(c.Token)
			if fault == hsmtest.HangOn {
				s.HangTimeout = 3 * time.Second
			}
			p := r.open(s)
			await(t, "the provider", func() bool { return p.State().Down == nil })
			struck := c.Get(hsmtest.Struck) // twice, if the machine is so slow that trials overlapped
			p.Restart(ctx, "of a test")
			await(t, "the provider", func() bool { return p.State().Down == nil })
			if wantRecord(t, c, hsmtest.Struck, struck); struck > 2 {
				t.Errorf("the trial ran %d times", struck)
			}
			for _, text := range []string{p.State().Omitted[op.HMACSHA384], warnings(p), r.logged()} {
				if !strings.Contains(text, "CKM_SHA384_HMAC") || !strings.Contains(text, words) {
					t.Errorf("%q does not name the mechanism and say %q", text, words)
				}
			}
			checkBulk(t, p, op.HMACSHA512, 64)
			ok(t, sign(p, load(t, p, material(rsaKey()))))

			c.Set(fault, 0)
			ok(t, p.Retry(ctx))
			checkBulk(t, p, op.HMACSHA384, 64)
		})
	}
}

func TestAKeysTrialThatCrashesCostsOneForm(t *testing.T) {
	t.Parallel()
	_, c, p := onCard(t, switches{hsmtest.CrashOn: pkcs11.CKM_RSA_X_509})
	ok(t, c.Import("www", rsaKey()))
	for _, source := range []provider.KeySource{located(c.URI("www")), material(rsaKey())} {
		var key provider.Key
		ok(t, patiently(func() (err error) { key, err = p.Load(ctx, source); return err }))
		if forms := key.Facts().Forms; forms != provider.PKCS1|provider.PSS|provider.OAEP {
			t.Errorf("forms are %b", forms)
		}
	}
	wantRecord(t, c, hsmtest.Struck, 1)
	if !p.State().NoRawRSA || !strings.Contains(warnings(p), "CKM_RSA_X_509") {
		t.Errorf("the state does not say so: %s", warnings(p))
	}
	ok(t, sign(p, load(t, p, material(ecKey(elliptic.P256())))))
}

func TestWhichTrialIsBlamed(t *testing.T) {
	small, large := token.Trial{What: "RSA", With: "small"}, token.Trial{What: "RSA", With: "large"}
	passed := []token.Note{{Trial: small, Passed: true}}
	running := func(trials ...token.Trial) (notes []token.Note) {
		for _, trial := range trials {
			notes = append(notes, token.Note{Trial: trial, Running: true})
		}
		return notes
	}
	const never = 0
	for name, c := range map[string]struct {
		before, last []token.Note
		ending       worker.Ending
		after        int // workers
		blamed       token.Trial
	}{
		"a first crash":                     {nil, running(small), worker.Crashed, 1, token.Trial{What: "RSA"}},
		"a kill from outside":               {nil, running(small), worker.Killed, 2, token.Trial{What: "RSA"}},
		"one size of key":                   {passed, running(large), worker.Hung, 1, large},
		"a crash in what has passed":        {passed, running(small), worker.Crashed, 3, small},
		"a hang in what has passed":         {passed, running(small), worker.Hung, never, small},
		"what has passed in that worker":    {nil, []token.Note{{Trial: small, Running: true, Passed: true}}, worker.Crashed, never, small},
		"a worker that the daemon let go":   {nil, running(small), worker.Dismissed, never, small},
		"two trials that ran side by side":  {nil, running(small, token.Trial{What: "AES"}), worker.Crashed, never, small},
		"a crash with no trial in progress": {nil, []token.Note{{Trial: small}}, worker.Crashed, never, small},
	} {
		m := newTrialMemory("card0", hclog.NewNullLogger())
		m.judge(c.before, worker.Dismissed)
		after := never
		for i := 1; i <= 5 && after == never; i++ {
			if m.judge(c.last, c.ending); len(m.precautions.Withheld) > 0 {
				after = i
			}
		}
		if after != c.after || after != never && m.precautions.Withheld[0].Trial != c.blamed || m.precautions.Singly != (len(c.last) > 1) {
			t.Errorf("%s: after %d workers, the precautions are %+v", name, after, m.precautions)
		}
	}
}
