/* ECDH with a named key. No shared state. */
#ifndef P11A_PROVIDER_AGREE_H
#define P11A_PROVIDER_AGREE_H

#include "key.h"

struct p11a_agreement {
    const struct p11a_host *host;
    struct p11a_pkey *key, *peer;
    /* The host's context, which has the program's parameters, and its algorithm. */
    struct p11a_host_operation *context;
    const OSSL_ALGORITHM *algorithm;
};

/* Does what the host's derive would: with no secret it gives only the size. */
bool p11a_agree(const struct p11a_agreement *agreement, uint8_t *secret, size_t *len, size_t room);

#endif
