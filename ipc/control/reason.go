package control

import "github.com/p11accel/p11accel/engine/op"

var reasons = [...]string{
	op.ErrInvalid: "invalid", op.ErrUnknownKey: "unknown_key", op.ErrDenied: "denied", op.ErrUnsupported: "unsupported",
	op.ErrUnavailable: "unavailable", op.ErrOverloaded: "overloaded", op.ErrDeadline: "deadline", op.ErrBadSignature: "bad_signature",
	op.ErrDecrypt: "decryption_failed", op.ErrExists: "exists", op.ErrKeyChanged: "key_changed", op.ErrFailed: "failed",
	op.ErrVersion: "version", op.ErrNotHardware: "not_hardware",
}

// Reasons lists the keys of [DaemonStatus.Refusals], one for each error code.
func Reasons() []string { return append([]string(nil), reasons[1:]...) }

// ReasonOf returns the reason that a failure is counted under.
func ReasonOf(code op.Code) string {
	if code == 0 || int(code) >= len(reasons) {
		code = op.ErrFailed
	}
	return reasons[code]
}
