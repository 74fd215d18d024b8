/*
 * Has the host's OpenSSL finish a decryption, so that its errors and substitutes are
 * that version's own. It has no function for this, so it decrypts with a stand-in
 * for the key, whose exponentiation only hands over what the daemon computed.
 */
#include "engine.h"
#include "ossl/numbers.h"

#include <string.h>

static RSA_METHOD *method;

static _Thread_local struct p11a_bytes raw_result;

/*
 * A BIGNUM drops leading zeros, at a cost in time that would show the padding. So the block is read
 * behind a one, which leaves only whole words to drop, and p11a_can_unpad makes those too rare to matter.
 */
static int hand_over(BIGNUM *result, const BIGNUM *base, const BIGNUM *exponent, const BIGNUM *modulus, BN_CTX *ctx,
                     BN_MONT_CTX *montgomery)
{
    uint8_t marked[1 + P11A_MAX_MODULUS] = {1};

    (void)base, (void)exponent, (void)modulus, (void)ctx, (void)montgomery;
    memcpy(marked + 1, raw_result.data, raw_result.len);
    bool ok = BN_bin2bn(marked, 1 + (int)raw_result.len, result) && BN_clear_bit(result, 8 * (int)raw_result.len);
    OPENSSL_cleanse(marked, sizeof marked);
    return ok;
}

bool p11a_can_unpad(const RSA *rsa)
{
    const int top_word_bits = (RSA_bits(rsa) - 1) % BN_BITS2 + 1;
    return RSA_size(rsa) <= P11A_MAX_MODULUS && top_word_bits > BN_BITS2 - 8;
}

/* Newer versions derive their substitute from d. Without the primes, the host calls hand_over. */
static RSA *stand_in_for(const RSA *rsa)
{
    RSA *stand_in = RSA_new();
    BIGNUM *n = BN_dup(RSA_get0_n(rsa)), *e = BN_dup(RSA_get0_e(rsa)), *d = BN_secure_new();

    if (stand_in && n && e && d && BN_copy(d, RSA_get0_d(rsa)) && RSA_set_method(stand_in, method) &&
        RSA_set0_key(stand_in, n, e, d)) {
        RSA_clear_flags(stand_in, RSA_FLAG_CACHE_PUBLIC | RSA_FLAG_CACHE_PRIVATE | RSA_FLAG_EXT_PKEY);
        RSA_set_flags(stand_in, RSA_FLAG_NO_BLINDING);
        return stand_in;
    }
    RSA_free(stand_in);
    BN_free(n);
    BN_free(e);
    BN_clear_free(d);
    return NULL;
}

int p11a_unpad(const RSA *rsa, const uint8_t *block, struct p11a_bytes input, uint8_t *output, int padding)
{
    RSA *stand_in = stand_in_for(rsa);
    if (!stand_in) {
        p11a_raise_no_memory();
        return -1;
    }
    raw_result = (struct p11a_bytes){block, (size_t)RSA_size(rsa)};
    int status = RSA_private_decrypt((int)input.len, input.data, output, stand_in, padding);
    raw_result = (struct p11a_bytes){0};
    RSA_free(stand_in);
    return status;
}

bool p11a_unpad_setup(void)
{
    method = RSA_meth_dup(RSA_PKCS1_OpenSSL());
    return method && RSA_meth_set_bn_mod_exp(method, hand_over);
}
