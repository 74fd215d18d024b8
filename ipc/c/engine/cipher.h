/*
 * Each of our ciphers wraps the host's built-in one, and keeps its state after the
 * host's in the same context. The host's is always keyed, so it can take over at
 * any point. A context is used by one thread at a time.
 */
#ifndef P11A_ENGINE_CIPHER_H
#define P11A_ENGINE_CIPHER_H

#include "engine.h"
#include "ossl/gcm.h"
#include "ossl/gcm_record.h"

struct p11a_rc4_state {
    uint8_t key[P11A_MAX_RC4_KEY];
    size_t key_len;
    struct p11a_stream *stream; /* opened at the first input */
    bool on_host;
};

struct p11a_gcm_state {
    struct p11a_gcm message;
    bool keyed, has_iv;
    struct p11a_gcm_record record;
};

union p11a_cipher_state {
    struct p11a_cipher blocks;
    struct p11a_rc4_state rc4;
    struct p11a_gcm_state gcm;
};

union p11a_cipher_state *p11a_cipher_state(EVP_CIPHER_CTX *ctx);
enum p11a_algorithm p11a_cipher_algorithm(const EVP_CIPHER_CTX *ctx);

/* The built-in cipher that ctx's wraps. */
const EVP_CIPHER *p11a_host_cipher(const EVP_CIPHER_CTX *ctx);
int p11a_host_init(EVP_CIPHER_CTX *ctx, const uint8_t *key, const uint8_t *iv, int encrypt);
int p11a_host_update(EVP_CIPHER_CTX *ctx, uint8_t *output, const uint8_t *input, size_t len);

/* What one mode adds to the built-in cipher. */
struct p11a_mode_functions {
    unsigned long flags;
    int (*init)(EVP_CIPHER_CTX *ctx, const uint8_t *key, const uint8_t *iv, int encrypt);
    int (*update)(EVP_CIPHER_CTX *ctx, uint8_t *output, const uint8_t *input, size_t len);
    int (*control)(EVP_CIPHER_CTX *ctx, int command, int number, void *pointer); /* NULL keeps the host's */
    int (*clean_up)(EVP_CIPHER_CTX *ctx);
};
extern const struct p11a_mode_functions p11a_block_functions, p11a_rc4_functions, p11a_gcm_functions;

/* Makes our cipher for algorithm, during p11a_ciphers_setup. */
bool p11a_cipher_wrap(enum p11a_algorithm algorithm, const EVP_CIPHER *host, const struct p11a_mode_functions *functions);

#endif
