/* The daemon's keys that stand behind OpenSSL's, and are freed with them. Thread-safe. */
#ifndef P11A_ENGINE_KEYS_H
#define P11A_ENGINE_KEYS_H

#include "engine.h"
#include "ossl/numbers.h"

/* One of OpenSSL's keys. Exactly one member is set. */
struct p11a_holder {
    RSA *rsa;
    EC_KEY *ec;
    DSA *dsa;
    DH *dh;
};

/* A transparent key's parts, in the wire's order. Each list ends at its first NULL. */
struct p11a_numbers {
    enum p11a_key_type type;
    const BIGNUM *public_parts[P11A_MAX_PARTS], *private_parts[P11A_MAX_PARTS];
    const EC_POINT *point; /* instead of public_parts, for a curve */
};

/* Makes holder stand for a named key, taking a reference. False when out of memory. */
bool p11a_hold_named(struct p11a_holder holder, struct p11a_key *key);

bool p11a_holds_named(struct p11a_holder holder);

/*
 * Does a request on holder's named key, or on the transparent key that numbers
 * make. Public operations never use private parts. It raises any error but
 * P11A_ERR_USE_HOST, which a named key's private operation never gives.
 */
bool p11a_key_operate(struct p11a_holder holder, const struct p11a_numbers *numbers, const struct p11a_request *request,
                      struct p11a_result *result, struct p11a_error *error);

/* For a request that the wire cannot carry. It fails with P11A_ERR_USE_HOST if that is allowed, or else raises why. */
bool p11a_key_decline(struct p11a_holder holder, const struct p11a_request *request, const char *why,
                      struct p11a_error *error);

#endif
