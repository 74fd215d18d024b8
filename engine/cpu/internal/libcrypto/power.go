// Package libcrypto lends the cpu provider OpenSSL's constant-time exponentiation and
// its ECDSA. It is apart so that the C stays in one small place.
package libcrypto

/*
#cgo CFLAGS: -Wall -Wextra -Werror -Wno-unused-parameter
#cgo LDFLAGS: -lcrypto
#cgo noescape p11accel_power_raise
#cgo nocallback p11accel_power_raise
#include <stdint.h>
#include <openssl/bn.h>
#include <openssl/crypto.h>
#include <openssl/err.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "words are passed to libcrypto as little-endian bytes"
#endif

typedef struct {
	BIGNUM *prime, *exponent;
	BN_MONT_CTX *mont;
} p11accel_power;

// Wipes and frees p's members. No other thread may be using p.
static void p11accel_power_clear(p11accel_power *p) {
	BN_clear_free(p->prime);
	BN_clear_free(p->exponent);
	BN_MONT_CTX_free(p->mont);
	*p = (p11accel_power){0};
}

// Fills p with copies of two numbers of len bytes; the caller clears it. Returns 1, or 0 with p cleared.
static int p11accel_power_init(p11accel_power *p, const uint64_t *prime, const uint64_t *exponent, int len) {
	BN_CTX *ctx = BN_CTX_new();
	p->prime = BN_lebin2bn((const unsigned char *)prime, len, NULL);
	p->exponent = BN_lebin2bn((const unsigned char *)exponent, len, NULL);
	p->mont = BN_MONT_CTX_new();
	int ok = ctx && p->prime && p->exponent && p->mont;
	if (ok) {
		BN_set_flags(p->prime, BN_FLG_CONSTTIME);
		BN_set_flags(p->exponent, BN_FLG_CONSTTIME);
		ok = BN_MONT_CTX_set(p->mont, p->prime, ctx);
	}
	if (!ok) {
		p11accel_power_clear(p);
		ERR_clear_error();
	}
	BN_CTX_free(ctx);
	return ok;
}

// Raises the len bytes at x, below the prime, in place. Returns 1 or 0. Threads may share p.
static int p11accel_power_raise(const p11accel_power *p, uint64_t *x, int len) {
	BN_CTX *ctx = BN_CTX_new();
	BIGNUM *base = BN_lebin2bn((unsigned char *)x, len, NULL), *result = BN_new();
	int ok = ctx && base && result &&
		BN_mod_exp_mont_consttime(result, base, p->exponent, p->prime, ctx, p->mont) &&
		BN_bn2lebinpad(result, (unsigned char *)x, len) == len;
	if (!ok)
		ERR_clear_error();
	BN_clear_free(base);
	BN_clear_free(result);
	BN_CTX_free(ctx);
	return ok;
}
*/
import "C"

import "errors"

// The system's openssl.cnf may load p11accel's own ENGINE or provider, which
// would call back into this daemon. Whatever first initialises libcrypto decides.
func init() { C.OPENSSL_init_crypto(C.OPENSSL_INIT_NO_LOAD_CONFIG, nil) }

var errMemory = errors.New("libcrypto ran out of memory")

// A Power raises to one secret exponent modulo one prime. It is safe for
// concurrent use. Numbers are little-endian words, all equally long.
type Power struct{ c *C.p11accel_power }

// NewPower copies prime and exponent. Wipe frees them.
func NewPower(prime, exponent []uint64) (Power, error) {
	p := Power{new(C.p11accel_power)}
	if C.p11accel_power_init(p.c, (*C.uint64_t)(&prime[0]), (*C.uint64_t)(&exponent[0]), C.int(8*len(prime))) == 0 {
		return Power{}, errMemory
	}
	return p, nil
}

// Raise replaces x, which is below the prime, with its power.
func (p Power) Raise(x []uint64) error {
	if C.p11accel_power_raise(p.c, (*C.uint64_t)(&x[0]), C.int(8*len(x))) == 0 {
		return errMemory
	}
	return nil
}

// Wipe erases and frees p, which must not be in use.
func (p Power) Wipe() { C.p11accel_power_clear(p.c) }
