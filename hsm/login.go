package hsm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/ipc/control"
)

const maxPINFile = 1024

// readPIN returns the file's content without a final LF or CRLF, or nil if there is no path.
func readPIN(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	pin := make([]byte, maxPINFile+1)
	n, err := readFile(path, pin)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read pin_file %q: %w", path, err)
	}
	if n > maxPINFile {
		clear(pin)
		return nil, fmt.Errorf("pin_file %q has over %d bytes: it must hold only the PIN", path, maxPINFile)
	}
	pin, hadLF := bytes.CutSuffix(pin[:n], []byte("\n"))
	if hadLF {
		pin = bytes.TrimSuffix(pin, []byte("\r"))
	}
	if len(pin) == 0 {
		return nil, fmt.Errorf("pin_file %q is empty: write the PIN in it, or remove the setting if the token needs none", path)
	}
	return pin, nil
}

func readFile(path string, into []byte) (int, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a pipe must not hold us up
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return 0, errors.New("it is not a regular file")
	}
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
	switch {
	case state.LoggedIn, pin == nil && !state.NeedsPIN:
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
	state, err := readLogin.Call(ctx, w, request[none]{Token: device})
	if err != nil {
		return state, nil, err
	}
	entry := d.ledger.open(state.Name)
	if state, err = readLogin.Call(ctx, w, request[none]{Token: device}); err != nil {
		entry.close()
		return state, nil, err
	}
	return state, entry, nil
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
	entry.begin()
	err := offer()
	switch {
	case err == nil:
		entry.accept(pin)
	case errors.Is(err, op.ErrDenied):
		entry.reject(pin)
		return d.explainRejection(err)
	default:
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
		return fmt.Errorf("%d logins to token %q ended with no verdict on the PIN; check pin_file %q, then run %s", entry.Unanswered, state.Label, d.PINFile, retry)
	case state.FinalTry:
		return fmt.Errorf("token %q has one try left before its PIN locks; check pin_file %q, then run %s to spend it", state.Label, d.PINFile, retry)
	}
	return nil
}

func (d *driver) explainRejection(how error) error {
	return op.ErrDenied.Errorf("token %q rejected the PIN in pin_file %q (%w); correct the file, or run `p11accel provider retry %s` to try it once more",
		d.Token, d.PINFile, how, d.Name)
}
