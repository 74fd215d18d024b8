/* Ciphers and digests for the ENGINE and the provider. None of these pauses a job. */
#ifndef P11A_BULK_H
#define P11A_BULK_H

#include "offload.h"

/* Whether it is a cipher that this folder can drive. The libraries offer no other. */
bool p11a_cipher_is_handled(enum p11a_algorithm algorithm);

/*
 * ECB, CBC or CTR in progress. All state is here, so it may be copied, and
 * survives a fork or a restart. Its owner wipes it. One thread at a time.
 */
struct p11a_cipher {
    enum p11a_algorithm algorithm;
    bool encrypt;
    uint8_t key[P11A_MAX_KEY];
    uint8_t iv[P11A_MAX_BLOCK]; /* the next block's IV or counter */
    /* CTR, as in CRYPTO_ctr128_encrypt: the last block's key stream, and how much is spent, or 0. */
    uint8_t keystream[P11A_MAX_BLOCK];
    unsigned spent;
};

/*
 * Transforms input, which is whole blocks except in CTR, into output, which may
 * be the same buffer. *done is how much was transformed: after P11A_ERR_USE_HOST the
 * caller does the rest from cipher->iv, which is then at a block boundary.
 */
bool p11a_cipher_update(struct p11a_cipher *cipher, struct p11a_bytes input, uint8_t *output, size_t *done,
                        struct p11a_error *error);

enum { P11A_MAX_RC4_KEY = 256 };

/*
 * RC4 has no IV to resume from, so it stays wherever it began. The first call opens
 * *stream, which the caller frees; only that call can give P11A_ERR_USE_HOST.
 */
bool p11a_rc4_update(struct p11a_stream **stream, bool encrypt, struct p11a_bytes key, struct p11a_bytes input,
                     uint8_t *output, struct p11a_error *error);

/*
 * A digest or HMAC in progress. Short input is held back and sent in one
 * request at the end; longer input becomes a stream. One thread at a time.
 */
struct p11a_digest;

/* secret is HMAC's key, and is copied. Returns NULL when out of memory. The caller frees it. */
struct p11a_digest *p11a_digest_new(enum p11a_algorithm algorithm, struct p11a_bytes secret);

/*
 * After P11A_ERR_USE_HOST from either of these, the caller starts the host's digest,
 * feeds it p11a_digest_held and then this call's input, and carries on there.
 * output has room for the algorithm's digest_size. After a failed update, all calls fail.
 */
bool p11a_digest_update(struct p11a_digest *digest, struct p11a_bytes input, struct p11a_error *error);
bool p11a_digest_final(struct p11a_digest *digest, uint8_t *output, struct p11a_error *error);

/* Whether none of the input has left this process. */
bool p11a_digest_is_held(const struct p11a_digest *digest);

/* The input held back, valid until the next call on digest. */
struct p11a_bytes p11a_digest_held(const struct p11a_digest *digest);

/*
 * The caller frees *copy. Where a token cannot copy a stream, it goes to
 * whichever of the two is used first, which is all that EVP_DigestSignFinal needs.
 */
bool p11a_digest_copy(struct p11a_digest *digest, struct p11a_digest **copy, struct p11a_error *error);

/* Wipes and frees. Takes NULL. */
void p11a_digest_free(struct p11a_digest *digest);

#endif
