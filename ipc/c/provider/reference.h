/*
 * The reference file, which stands where a proxy expects a key: a PEM block of
 * type P11ACCEL KEY around SEQUENCE { version INTEGER, name UTF8String,
 * SubjectPublicKeyInfo }. These functions keep no state and ask the daemon nothing.
 */
#ifndef P11A_PROVIDER_REFERENCE_H
#define P11A_PROVIDER_REFERENCE_H

#include <openssl/bio.h>

#include "client/client.h"

enum { P11A_MAX_REFERENCE = 6 << 10, P11A_MAX_KEY_NAME = 255 };

struct p11a_reference {
    char name[P11A_MAX_KEY_NAME + 1];
    struct p11a_bytes spki; /* points into the DER */
};

/*
 * Reads through the next PEM block. If it is ours, der gets its content; if it
 * is another's, or there is none, *len is 0 and that is no error.
 */
bool p11a_reference_unarmor(BIO *input, uint8_t der[P11A_MAX_REFERENCE], size_t *len, struct p11a_error *error);

/* P11A_ERR_VERSION is for a file from a later release, and P11A_ERR_INVALID for a damaged one. */
bool p11a_reference_parse(struct p11a_bytes der, struct p11a_reference *reference, struct p11a_error *error);

/* Writes the reference to a key, as DER or as the file. False if the key has no spki, or output fails. */
bool p11a_reference_write(const struct p11a_key_info *key, bool pem, BIO *output);

#endif
