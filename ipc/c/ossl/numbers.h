/* Numbers at the fixed widths that the wire wants. No shared state. */
#ifndef P11A_NUMBERS_H
#define P11A_NUMBERS_H

#include "../client/op.h"

#include <openssl/bn.h>

enum { P11A_MAX_MODULUS = 16384 / 8 }; /* OpenSSL's own limit for RSA, and above those for DSA and DH */

/*
 * OpenSSL takes an RSA ciphertext or signature that has lost its leading zeros. Returns
 * it with them, in block; or as it is, if it is empty or lacks none, or block is too small.
 */
struct p11a_bytes p11a_widen(struct p11a_bytes number, size_t width, uint8_t block[P11A_MAX_MODULUS]);

/* ECDSA and DSA signatures on the wire: r and then s, each width bytes. */
enum { P11A_MAX_PAIR = 2 * ((P11A_MAX_CURVE_BITS + 7) / 8) };

/* False if they do not fit, which no valid signature does. */
bool p11a_pair_join(const BIGNUM *r, const BIGNUM *s, size_t width, uint8_t pair[P11A_MAX_PAIR]);

/* On success the caller frees *r and *s. */
bool p11a_pair_split(struct p11a_bytes pair, BIGNUM **r, BIGNUM **s);

#endif
