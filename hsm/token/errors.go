package token

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
)

// ckrAEADDecryptFailed is from PKCS#11 3.0.
const ckrAEADDecryptFailed = 0x35

// A callError is a PKCS#11 function's failure. It unwraps to the op.Code that
// the return value suggests; whether the token is lost is for a probe to say.
type callError struct {
	function string
	code     uint
}

// check names the function that a pkcs11.Error came from.
func check(function string, err error) error {
	if code, ok := errors.AsType[pkcs11.Error](err); ok {
		return callError{function, uint(code)}
	}
	return err
}

func (e callError) Error() string {
	text := pkcs11.Error(e.code).Error()
	if at := strings.Index(text, "CKR_"); at >= 0 {
		return fmt.Sprintf("%s: %s (0x%X) as %s", e.function, text[at:], e.code, thisUser())
	}
	return fmt.Sprintf("%s: code 0x%X as %s", e.function, e.code, thisUser())
}

// thisUser names who runs the module. A module's failure is often that user's lack of access.
var thisUser = sync.OnceValue(func() string {
	id := strconv.Itoa(os.Geteuid())
	if u, err := user.LookupId(id); err == nil {
		return "user " + plain.Text(u.Username)
	}
	return "user " + id
})

func (e callError) Unwrap() error {
	switch e.code {
	case pkcs11.CKR_MECHANISM_INVALID, pkcs11.CKR_MECHANISM_PARAM_INVALID, pkcs11.CKR_FUNCTION_NOT_SUPPORTED,
		pkcs11.CKR_KEY_FUNCTION_NOT_PERMITTED, pkcs11.CKR_KEY_SIZE_RANGE, pkcs11.CKR_KEY_TYPE_INCONSISTENT,
		pkcs11.CKR_CURVE_NOT_SUPPORTED, pkcs11.CKR_DOMAIN_PARAMS_INVALID, pkcs11.CKR_DATA_LEN_RANGE,
		pkcs11.CKR_TEMPLATE_INCOMPLETE, pkcs11.CKR_TEMPLATE_INCONSISTENT, pkcs11.CKR_ATTRIBUTE_VALUE_INVALID,
		pkcs11.CKR_ATTRIBUTE_TYPE_INVALID, pkcs11.CKR_ATTRIBUTE_READ_ONLY, pkcs11.CKR_ACTION_PROHIBITED,
		pkcs11.CKR_RANDOM_NO_RNG, pkcs11.CKR_STATE_UNSAVEABLE:
		return op.ErrUnsupported
	case pkcs11.CKR_KEY_HANDLE_INVALID, pkcs11.CKR_OBJECT_HANDLE_INVALID:
		return op.ErrUnknownKey
	case pkcs11.CKR_PIN_INCORRECT, pkcs11.CKR_PIN_INVALID, pkcs11.CKR_PIN_LEN_RANGE,
		pkcs11.CKR_PIN_EXPIRED, pkcs11.CKR_PIN_LOCKED:
		return op.ErrDenied
	case pkcs11.CKR_ARGUMENTS_BAD:
		if strings.HasSuffix(e.function, "Init") { // how SoftHSM declines a parameter
			return op.ErrUnsupported
		}
	}
	return op.ErrFailed
}

// is reports whether err is a call's failure with one of these codes.
func is(err error, codes ...uint) bool {
	e, ok := errors.AsType[callError](err)
	return ok && slices.Contains(codes, e.code)
}

// blameInput turns the many ways in which tokens reject a ciphertext or a
// signature into verdict. It leaves a failure to start the operation alone.
func blameInput(err error, verdict op.Code) error {
	e, _ := errors.AsType[callError](err)
	if (e.function == "C_Decrypt" || e.function == "C_Verify") && is(err,
		pkcs11.CKR_ENCRYPTED_DATA_INVALID, pkcs11.CKR_ENCRYPTED_DATA_LEN_RANGE, ckrAEADDecryptFailed,
		pkcs11.CKR_SIGNATURE_INVALID, pkcs11.CKR_SIGNATURE_LEN_RANGE, pkcs11.CKR_DATA_INVALID,
		pkcs11.CKR_GENERAL_ERROR, pkcs11.CKR_FUNCTION_FAILED) {
		return verdict
	}
	return err
}

// noForm and noMechanism report a row of package op's tables that this package lacks.
func noForm(kind op.KeyType) error {
	return op.ErrUnsupported.Errorf("p11accel has no PKCS#11 form for %s keys", kind)
}

func noMechanism(a op.Algorithm) error {
	return op.ErrUnsupported.Errorf("p11accel has no PKCS#11 mechanism for %s", a)
}

func noVerb(r *op.Request) error {
	return op.ErrUnsupported.Errorf("a token does not %s with %s", r.Verb, r.Algorithm)
}

// list joins the first few candidates for an error message.
func list(items []string) string {
	const most = 10
	slices.Sort(items) // so that one fault always reads the same, and is logged once
	switch {
	case len(items) == 0:
		return "none"
	case len(items) > most:
		return strings.Join(items[:most], ", ") + " and more"
	}
	return strings.Join(items, ", ")
}
