/* What the cipher modes share. */
#ifndef P11A_PROVIDER_CIPHER_H
#define P11A_PROVIDER_CIPHER_H

#include "params.h"

/* The size of its key, unless the caller chooses another. */
size_t p11a_cipher_key_size(const struct p11a_algorithm_info *info);

/* Single or triple. */
bool p11a_cipher_is_des(const struct p11a_algorithm_info *info);

/* Answers for an algorithm as the default provider's would. */
bool p11a_cipher_describe(enum p11a_algorithm algorithm, OSSL_PARAM params[]);
const OSSL_PARAM *p11a_cipher_describable(void *provider);

/* Runs input of any length through one of the host's ciphers, without padding. Output may be NULL for GCM's additional data. */
bool p11a_host_update(EVP_CIPHER_CTX *host, uint8_t *output, struct p11a_bytes input);

/*
 * Takes the padding, if the cipher has any, and the MAC off a decrypted TLS record
 * by shortening *len. With a MAC, neither the result nor the time shows whether the
 * padding was good: bad padding yields a random MAC.
 */
bool p11a_cbc_record_strip(const uint8_t *record, size_t *len, bool padded, uint8_t *mac, size_t mac_size);

/*
 * Defines NAME_functions for P11A_NAME, whose struct state comes from new_state.
 * OpenSSL does not tell the first two which algorithm they serve.
 */
#define P11A_CIPHER(NAME, state, ...)                                  \
    static struct state *NAME##_new(void *provider)                    \
    {                                                                  \
        (void)provider;                                                \
        return new_##state(P11A_##NAME);                               \
    }                                                                  \
    static int NAME##_describe(OSSL_PARAM params[])                    \
    {                                                                  \
        return p11a_cipher_describe(P11A_##NAME, params);              \
    }                                                                  \
    static const OSSL_DISPATCH NAME##_functions[] = {                  \
        P11A_FUNCTION(CIPHER_NEWCTX, NAME##_new),                      \
        P11A_FUNCTION(CIPHER_GET_PARAMS, NAME##_describe),             \
        P11A_FUNCTION(CIPHER_GETTABLE_PARAMS, p11a_cipher_describable), \
        __VA_ARGS__,                                                   \
        {0, NULL},                                                     \
    };

#endif
