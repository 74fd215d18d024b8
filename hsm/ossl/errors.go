package ossl

import (
	"errors"
	"regexp"

	"github.com/p11accel/p11accel/engine/op"
)

// A reasonError is a failure in OpenSSL's own words.
type reasonError struct{ reason string }

func (e reasonError) Error() string {
	if e.reason == "" {
		return "the module failed, and gave OpenSSL no reason"
	}
	return e.reason
}

func (e reasonError) Unwrap() error {
	if e.deniesPIN() {
		return op.ErrDenied
	}
	return op.ErrFailed
}

// OpenSSL has no code for a wrong PIN. These are the words of libp11, of other
// PKCS#11 bridges, and of the TPM's software stack.
var denials = regexp.MustCompile(`(?i)\bPIN[ _](is )?(incorrect|invalid|locked|expired|len)|(invalid|incorrect|wrong|bad) (PIN|password|passphrase)\b|` +
	`authorization HMAC check failed|authorization failure without DA|DA lockout`)

func (e reasonError) deniesPIN() bool { return denials.MatchString(e.reason) }

var (
	errWrongAnswer = errors.New("the result was wrong")
	errPassedOn    = op.ErrUnsupported.Errorf("the ENGINE would leave it to OpenSSL's own code")
)
