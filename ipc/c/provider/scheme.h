/* How a digest is to be signed or verified, and that work in the daemon or on the host. No shared state. */
#ifndef P11A_PROVIDER_SCHEME_H
#define P11A_PROVIDER_SCHEME_H

#include "key.h"

enum { P11A_MAX_DIGEST_NAME = 64 };

struct p11a_scheme {
    const struct p11a_host *host;
    const char *query; /* for digests; borrowed */
    struct p11a_pkey *key; /* borrowed */
    int padding, salt;
    unsigned deterministic;
    char digest[P11A_MAX_DIGEST_NAME], mask_digest[P11A_MAX_DIGEST_NAME]; /* empty for none */
};

/* Completes a scheme that has its first three fields, from the host's context of this algorithm. */
bool p11a_scheme_read(struct p11a_scheme *scheme, const OSSL_ALGORITHM *algorithm, struct p11a_host_operation *context);

/* These ask the daemon, and the host if that may do the work instead. They return what OpenSSL's own would. */
int p11a_scheme_sign(struct p11a_scheme *scheme, struct p11a_bytes digest, uint8_t *signature, size_t *len, size_t room);
int p11a_scheme_verify(struct p11a_scheme *scheme, struct p11a_bytes digest, struct p11a_bytes signature);

#endif
