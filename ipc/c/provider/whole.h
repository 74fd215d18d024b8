/*
 * A named key's signature of a whole message, as Ed25519 and ML-DSA make them. The
 * host's context checks each parameter first, but cannot be asked what it was given,
 * so this keeps what matters. One thread uses it at a time.
 */
#ifndef P11A_PROVIDER_WHOLE_H
#define P11A_PROVIDER_WHOLE_H

#include "key.h"

struct p11a_whole;

/* These return NULL when out of memory. The host and the key must outlive the result, which the caller frees. */
struct p11a_whole *p11a_whole_new(const struct p11a_host *host, struct p11a_pkey *key);
struct p11a_whole *p11a_whole_copy(const struct p11a_whole *original);

/* Takes NULL. */
void p11a_whole_free(struct p11a_whole *whole);

/* Starts another message, with the parameters that OpenSSL's own context would keep. */
void p11a_whole_restart(struct p11a_whole *whole);

bool p11a_whole_set_params(struct p11a_whole *whole, const OSSL_PARAM params[]);
bool p11a_whole_update(struct p11a_whole *whole, struct p11a_bytes part);

/* Signs the parts so far and then last. With no signature it gives only the size, and changes nothing. */
bool p11a_whole_sign(struct p11a_whole *whole, struct p11a_bytes last, uint8_t *signature, size_t *len, size_t room);

#endif
