package hsm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func writePIN(t *testing.T, path, content string) {
	ok(t, os.WriteFile(path+".new", []byte(content), 0o600))
	ok(t, os.Rename(path+".new", path))
}

func TestPINFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pin")
	for content, want := range map[string]string{"12": "12", "12\n": "12", "12\r\n": "12", "12\r": "12", "1 2\n\n": "1 2", "\uFEFF12\r\n": "12",
		"": "", "\r\n": "", strings.Repeat("1", 2000): ""} {
		writePIN(t, path, content)
		if pin, err := readPIN(path); string(pin) != want || (err != nil) != (want == "") {
			t.Errorf("%.9q gave %q, %v", content, pin, err)
		}
	}
}

func TestStartErrorsNameTheCause(t *testing.T) {
	t.Parallel()
	r, token := newRig(t), hsmtest.SoftHSM(t, "my token")
	must(token.NewToken("other"))
	for _, c := range []struct {
		edit  func(*Settings)
		words []string
	}{
		{func(s *Settings) { s.Module = r.dir + "/absent.so" }, []string{"absent.so", "No such file"}},
		{func(s *Settings) { s.Module = "libm.so.6" }, []string{"libm.so.6", "not a PKCS#11 module"}},
		{func(s *Settings) { s.Token = "my" }, []string{`no token "my"`, `"my token"`, `"other"`}},
		{func(s *Settings) { s.Token = "pkcs11:model=SoftHSM%20v2" }, []string{"2 tokens", "token=my%20token"}},
		{func(s *Settings) { s.PINFile = r.dir + "/absent.pin" }, []string{"absent.pin", "no such file"}},
		{func(s *Settings) { s.PINFile = "" }, []string{"set pin_file"}},
	} {
		s := settings(token)
		c.edit(&s)
		p := r.open(s)
		fails(t, p.State().Down, op.ErrUnavailable, c.words...)
		p.Close()
	}
	s := settings(token)
	s.Token = "pkcs11:token=my%20token"
	ok(t, os.Chmod(s.PINFile, 0o644))
	if warnings := r.up(s).State().Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], s.PINFile) {
		t.Errorf("warnings: %q", warnings)
	}
}

func TestRejectedPINIsTriedOnce(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, nil)
	second := c.Sibling("second")
	s := settings(c.Token)
	s.PINFile = filepath.Join(t.TempDir(), "pin")
	writePIN(t, s.PINFile, "wrong-guess")
	p := r.open(s)
	fails(t, p.State().Down, op.ErrUnavailable, s.PINFile, "CKR_PIN_INCORRECT (0xA0)", "provider retry card0")
	other := r.up(settings(second.Token))
	ok(t, sign(other, load(t, other, material(rsaKey()))))
	other.Close()

	writePIN(t, s.PINFile, "wrong-guess\n") // a new file, with the same PIN
	_ = p.Refresh(t.Context())
	p.Close()
	r.restart()
	s.Name = "renamed"
	p = r.open(s)
	fails(t, p.State().Down, op.ErrUnavailable, "earlier try")
	wantRecord(t, c, hsmtest.BadLogins, 1)
	records := must(filepath.Glob(r.dir + "/logins/*"))
	if len(records) != 1 || strings.Contains(string(must(os.ReadFile(records[0])))+r.logged(), "wrong-guess") {
		t.Errorf("the PIN is in the log or in %v", records)
	}

	fails(t, p.Retry(ctx), op.ErrDenied)
	fails(t, p.Refresh(ctx), op.ErrDenied)
	wantRecord(t, c, hsmtest.BadLogins, 2)
	writePIN(t, s.PINFile, hsmtest.PIN+"\r\n")
	await(t, "the right PIN to be noticed", func() bool { return p.State().Down == nil })
	if left := must(filepath.Glob(r.dir + "/logins/*")); len(left) != 0 {
		t.Errorf("%v outlived the fault", left)
	}
}

func TestFinalTryIsNotSpentUnasked(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, switches{hsmtest.PINLimit: 3, hsmtest.PINFailures: 2})
	p := r.open(settings(c.Token))
	fails(t, p.State().Down, op.ErrUnavailable, "one try left")
	wantRecord(t, c, hsmtest.Logins, 0)
	ok(t, p.Retry(ctx))
	wantRecord(t, c, hsmtest.Logins, 1)
}

func TestLoginCutShort(t *testing.T) {
	for name, c := range map[string]struct {
		failures, unanswered int
		damaged              bool
		down                 string
	}{
		"uncounted":  {0, 1, false, ""},
		"counted":    {1, 1, false, "cut short"},
		"repeatedly": {0, maxUnanswered, false, "no verdict"},
		"damaged":    {0, 1, true, "damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, card, p := onCard(t, nil)
			p.Close()
			// What a daemon leaves that dies before it hears the token's answer.
			e := r.fleet.ledger.open(p.driver.tokenName)
			for range c.unanswered {
				e.begin()
			}
			if e.close(); c.damaged {
				ok(t, os.WriteFile(e.path, []byte("{"), 0o600))
			}
			card.Set(hsmtest.PINLimit, 5)
			card.Set(hsmtest.PINFailures, c.failures)
			r.restart()
			p = r.open(settings(card.Token))
			if c.down != "" {
				fails(t, p.State().Down, op.ErrUnavailable, c.down)
				wantRecord(t, card, hsmtest.Logins, 1)
				ok(t, p.Retry(ctx))
			}
			ok(t, p.State().Down)
		})
	}
}

func TestLoginsThatAreGivenUpKeepTheirCause(t *testing.T) {
	t.Parallel()
	r, _, p := onCard(t, nil)
	p.Close()
	e := r.fleet.ledger.open("broken")
	defer e.close()
	const cause = "C_Login: CKR_GENERAL_ERROR"
	var err error
	for range maxUnanswered + 1 {
		err = p.driver.try(token.LoginState{Label: "broken"}, e, []byte("1234"), false, func() error { return errors.New(cause) })
	}
	if text := fmt.Sprint(err); !strings.Contains(text, "no verdict") || !strings.Contains(text, cause) {
		t.Errorf("got %v", err)
	}
}

func TestPINRejectedInTheMiddleOfWork(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, switches{hsmtest.PINLimit: 3})
	pkcs11Tool(t, c.Token, "--keypairgen", "--key-type", "EC:prime256v1", "--label", "asks", "--always-auth")
	p := r.up(settings(c.Token))
	key := load(t, p, located(c.URI("asks")))
	ok(t, sign(p, key))
	c.Set(hsmtest.PINFailures, 3)
	crowd(t, 8, func() error {
		if err := sign(p, key); !errors.Is(err, op.ErrUnavailable) {
			return fmt.Errorf("signing with a locked PIN: %w", err)
		}
		return nil
	})
	c.Set(hsmtest.PINFailures, 0)
	fails(t, p.Refresh(ctx), op.ErrDenied, "rejected the PIN")
	wantRecord(t, c, hsmtest.BadLogins, 1)
	ok(t, p.Retry(ctx))
	ok(t, sign(p, key))
}
