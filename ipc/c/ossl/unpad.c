#define OPENSSL_SUPPRESS_DEPRECATED
#include "unpad.h"

#include <openssl/crypto.h>
#include <openssl/rsa.h>
#include <pthread.h>
#include <string.h>

/* A libcrypto built without its deprecated functions lacks all of these, and must still load us. */
#pragma weak RSA_PKCS1_OpenSSL
#pragma weak RSA_clear_flags
#pragma weak RSA_get_ex_data
#pragma weak RSA_meth_dup
#pragma weak RSA_meth_get_priv_dec
#pragma weak RSA_meth_set_bn_mod_exp
#pragma weak RSA_meth_set_mod_exp
#pragma weak RSA_meth_set_priv_dec
#pragma weak RSA_set_ex_data
#pragma weak RSA_set_flags
#pragma weak RSA_set_method

enum { ORIGINAL = 0 }; /* the index of a key's application data */

static RSA_METHOD *method; /* written once, and never freed */

/* Nothing between p11a_unpad_next and its use can pause an ASYNC job. */
static _Thread_local struct p11a_bytes next;

/*
 * BN_bin2bn alone would skip leading zeros, and its time would tell whether the
 * padding starts well. So it reads the block behind a word that is 1, and a swap
 * of no words then gives the number the length of one without that word.
 */
static int hand_over(BIGNUM *result)
{
    uint8_t marked[BN_BYTES + P11A_MAX_MODULUS];
    size_t width = (next.len + BN_BYTES - 1) / BN_BYTES * BN_BYTES;
    BIGNUM *shorter = BN_new();
    bool ok = shorter != NULL && next.len > 0 && width <= P11A_MAX_MODULUS && BN_set_bit(shorter, (int)width * 8 - 1);

    if (ok) {
        memset(marked, 0, BN_BYTES + width);
        marked[BN_BYTES - 1] = 1;
        memcpy(marked + BN_BYTES + width - next.len, next.data, next.len);
        ok = BN_bin2bn(marked, (int)(BN_BYTES + width), result) != NULL;
        OPENSSL_cleanse(marked, BN_BYTES + width);
    }
    if (ok) {
        BN_consttime_swap(1, result, shorter, 0);
        BN_set_flags(result, BN_FLG_CONSTTIME);
    }
    BN_free(shorter);
    p11a_unpad_done();
    return ok;
}

static int with_primes(BIGNUM *result, const BIGNUM *input, RSA *rsa, BN_CTX *ctx)
{
    (void)input, (void)rsa, (void)ctx;
    return hand_over(result);
}

static int without_primes(BIGNUM *result, const BIGNUM *input, const BIGNUM *exponent, const BIGNUM *modulus,
                          BN_CTX *ctx, BN_MONT_CTX *montgomery)
{
    (void)input, (void)exponent, (void)modulus, (void)ctx, (void)montgomery;
    return hand_over(result);
}

static int decrypt(int len, const uint8_t *input, uint8_t *output, RSA *rsa, int padding)
{
    RSA *key = next.data != NULL ? rsa : RSA_get_ex_data(rsa, ORIGINAL);

    return RSA_meth_get_priv_dec(RSA_PKCS1_OpenSSL())(len, input, output, key, padding);
}

static void make_method(void)
{
    RSA_METHOD *made = RSA_meth_dup != NULL ? RSA_meth_dup(RSA_PKCS1_OpenSSL()) : NULL;

    if (made != NULL && RSA_meth_set_priv_dec(made, decrypt) && RSA_meth_set_mod_exp(made, with_primes) &&
        RSA_meth_set_bn_mod_exp(made, without_primes))
        method = made;
}

bool p11a_make_unpadder(RSA *copy, RSA *original)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_method);
    if (method == NULL || !RSA_set_method(copy, method) || !RSA_set_ex_data(copy, ORIGINAL, original))
        return false;
    /* It never exponentiates, so it has nothing to blind or to prepare for. */
    RSA_set_flags(copy, RSA_FLAG_NO_BLINDING);
    RSA_clear_flags(copy, RSA_FLAG_CACHE_PUBLIC | RSA_FLAG_EXT_PKEY);
    return true;
}

void p11a_unpad_next(struct p11a_bytes block)
{
    next = block;
}

void p11a_unpad_done(void)
{
    next = (struct p11a_bytes){0};
}
