package provider

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
)

// ErrNotChosen passes over a provider that was never meant for the work. It is no reason worth telling.
var ErrNotChosen = errors.New("not one of this request's providers")

// Refusals gathers each provider's reason into one error.
type Refusals struct {
	code    op.Code
	reasons []string
	lacking op.Algorithm // what some provider does not offer
}

// precedence lists codes from the least telling. op.ErrUnsupported lets a
// library compute for itself, so any other reason outranks it.
var precedence = []op.Code{op.ErrUnsupported, op.ErrUnknownKey, op.ErrInvalid, op.ErrDenied, op.ErrDeadline, op.ErrOverloaded,
	op.ErrUnavailable, op.ErrFailed, op.ErrKeyChanged, op.ErrNotHardware}

// Add notes why p will not do a, which may be zero. A nil err adds nothing.
func (r *Refusals) Add(p *Instance, a op.Algorithm, err error) {
	if err == nil || errors.Is(err, ErrNotChosen) {
		return
	}
	if code := op.CodeOf(err); slices.Index(precedence, code) > slices.Index(precedence, r.code) {
		r.code = code
	}
	reason := fmt.Sprintf("%s: %v", p.Name, err)
	if errors.Is(err, errNoAlgorithm) {
		if r.lacking = a; p.State().Omitted[a] != "" {
			reason += " (" + p.State().Omitted[a] + ")"
		}
	}
	r.reasons = append(r.reasons, reason)
}

// Err returns the reasons after what, with the most telling of their codes.
func (r *Refusals) Err(what string) error {
	if r.code == 0 {
		return op.ErrUnsupported.Errorf("%s: no provider is configured for it", what)
	}
	hint := ""
	if r.code == op.ErrUnsupported {
		hint = WhoDoes(r.lacking)
	}
	return r.code.Errorf("%s: %s%s", what, strings.Join(r.reasons, "; "), hint)
}

// WhoDoes ends an error about an algorithm that many devices lack. It is empty for any other.
func WhoDoes(a op.Algorithm) string {
	if a != op.ECDH && a.Info().SignatureSize == 0 {
		return ""
	}
	return fmt.Sprintf("; a provider of `type: cpu` does %s, and `p11accel engine` lists any other that does", a)
}
