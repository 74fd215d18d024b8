package hsm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/internal/regular"
	"github.com/p11accel/p11accel/ipc/control"
)

const (
	maxTokenName = 1024
	maxTokens    = 256 // that one provider may meet in its life
)

// readPIN returns the PIN in a file, or nil if there is no path.
func readPIN(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	data := make([]byte, keyfile.MaxPINFile+1)
	defer clear(data)
	n, err := readFile(path, data)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read pin_file %q: %w", path, err)
	}
	pin, err := keyfile.ParsePIN(data[:n])
	if err != nil {
		return nil, fmt.Errorf("pin_file %q %w", path, err)
	}
	return pin, nil
}

func readFile(path string, into []byte) (int, error) {
	file, err := regular.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	n, err := io.ReadFull(file, into)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return n, err
}

// logIn logs the worker in if it needs to be, and returns the token's name.
func (d *driver) logIn(ctx context.Context, w control.Transport, device uint32, pin []byte) (string, error) {
	state, entry, err := d.lockEntry(ctx, w, device)
	if err != nil {
		return "", err
	}
	defer entry.close()
	d.newer = entry.checkWritable()
	switch {
	case state.LoggedIn, pin == nil && (!state.NeedsPIN || state.PINUnset && !state.Keypad):
		return state.Name, nil
	case pin == nil && !state.Keypad:
		return "", fmt.Errorf("token %q needs a PIN: set pin_file", state.Label)
	}
	return state.Name, d.try(state, entry, pin, d.asked.Swap(false), func() error {
		_, err := login.Call(ctx, w, request[[]byte]{device, pin})
		return err
	})
}

// lockEntry opens the token's entry in the ledger, and reads its flags while no
// other provider can change them.
func (d *driver) lockEntry(ctx context.Context, w control.Transport, device uint32) (token.LoginState, *entry, error) {
	state, err := readLoginState(ctx, w, device)
	if err == nil {
		err = d.admitName(state.Name)
	}
	if err != nil {
		return state, nil, err
	}
	entry, name := d.ledger.open(state.Name), state.Name
	if state, err = readLoginState(ctx, w, device); err == nil && state.Name != name {
		err = errors.New("the worker gave its token two names")
	}
	if err != nil {
		entry.close()
		return state, nil, err
	}
	return state, entry, nil
}

// readLoginState refuses names that PKCS#11's fixed fields cannot make.
func readLoginState(ctx context.Context, w control.Transport, device uint32) (token.LoginState, error) {
	state, err := readLogin.Call(ctx, w, request[none]{Token: device})
	if err == nil && len(state.Name)+len(state.Label) > maxTokenName {
		return token.LoginState{}, errors.New("the worker gave its token a name that is too long")
	}
	return state, err
}

// admitName bounds the entries and files that a worker can add to the ledger.
func (d *driver) admitName(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case slices.Contains(d.tokens, name):
	case len(d.tokens) == maxTokens:
		return fmt.Errorf("module %q has shown over %d different tokens as %q; restart the daemon if that is right", d.Module, maxTokens, d.Token)
	default:
		d.tokens = append(d.tokens, name)
	}
	return nil
}

// try calls offer, which logs in, unless that could waste one of the token's
// tries. The PIN is op.ErrDenied if it must not be offered again unasked.
func (d *driver) try(state token.LoginState, entry *entry, pin []byte, asked bool, offer func() error) error {
	if state.Locked {
		return fmt.Errorf("the PIN of token %q is locked: its security officer must reset it", state.Label)
	}
	if !asked {
		if err := d.checkSafeToTry(state, entry, pin); err != nil {
			return err
		}
	}
	if d.newer != nil {
		d.log.Warn("the outcome of this login will not be stored", "reason", d.newer.Error())
	}
	entry.begin()
	err := offer()
	d.failure = nil
	switch {
	case err == nil:
		entry.accept(pin)
	case errors.Is(err, op.ErrDenied):
		entry.reject(pin)
		return d.explainRejection(err)
	default:
		d.failure = err
		return fmt.Errorf("token %q: %w", state.Label, err)
	}
	return nil
}

func (d *driver) checkSafeToTry(state token.LoginState, entry *entry, pin []byte) error {
	retry := fmt.Sprintf("`p11accel provider retry %s`", d.Name)
	switch {
	case entry.damage != nil:
		return fmt.Errorf("cannot tell whether token %q has rejected this PIN: %w; run %s to try it", state.Label, entry.damage, retry)
	case entry.hasRejected(pin):
		return d.explainRejection(errors.New("on an earlier try"))
	case entry.Unanswered > 0 && state.Failures:
		entry.reject(pin)
		return d.explainRejection(errors.New("a login was cut short, and the token counted a failure"))
	case entry.Unanswered >= maxUnanswered && !entry.hasAccepted(pin):
		cause := ""
		if d.failure != nil {
			cause = fmt.Sprintf(" (the last with %v)", d.failure)
		}
		return fmt.Errorf("%d logins to token %q ended with no verdict on the PIN%s; check the device and pin_file %q, then run %s",
			entry.Unanswered, state.Label, cause, d.PINFile, retry)
	case state.FinalTry:
		return fmt.Errorf("token %q has one try left before its PIN locks; check pin_file %q, then run %s to spend it", state.Label, d.PINFile, retry)
	}
	return nil
}

func (d *driver) explainRejection(how error) error {
	if doubt := keyfile.DoubtPIN(d.used); doubt != "" {
		how = fmt.Errorf("%w; it has %s", how, doubt)
	}
	return op.ErrDenied.Errorf("token %q rejected the PIN in pin_file %q (%w); correct the file, or run `p11accel provider retry %s` to try it once more",
		d.Token, d.PINFile, how, d.Name)
}
