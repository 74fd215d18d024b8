/* The RSA_METHOD. OpenSSL has already done PSS, and will undo OAEP and TLS padding, so those arrive raw. */
#include "keys.h"
#include "ossl/unpad.h"

#include <openssl/err.h>

enum { MAX_PRIMES = 5 };

typedef int host_fn(int len, const uint8_t *input, uint8_t *output, RSA *rsa, int padding);

RSA_METHOD *p11a_rsa_method;
_Thread_local bool p11a_rsa_on_host;

bool p11a_rsa_operate(RSA *rsa, const struct p11a_request *request, struct p11a_result *result, struct p11a_error *error)
{
    struct p11a_numbers numbers = {.type = P11A_KEY_RSA};
    struct p11a_request widened = *request;
    size_t size = (size_t)RSA_size(rsa);
    uint8_t block[P11A_MAX_MODULUS];

    if (RSA_get0_e(rsa)) {
        numbers.public_parts[0] = RSA_get0_n(rsa);
        numbers.public_parts[1] = RSA_get0_e(rsa);
    }
    if (RSA_get0_p(rsa) && RSA_get0_q(rsa) && 2 + RSA_get_multi_prime_extra_count(rsa) <= MAX_PRIMES) {
        numbers.private_parts[0] = RSA_get0_d(rsa);
        numbers.private_parts[1] = RSA_get0_p(rsa);
        numbers.private_parts[2] = RSA_get0_q(rsa);
        RSA_get0_multi_prime_factors(rsa, &numbers.private_parts[3]);
    }

    if (request->verb == P11A_DECRYPT || (request->verb == P11A_ENCRYPT && request->padding == P11A_PAD_NONE))
        widened.input = p11a_widen(request->input, size, block);
    return p11a_key_operate((struct p11a_holder){.rsa = rsa}, &numbers, &widened, result, error);
}

static bool choose_padding(struct p11a_request *request, int padding)
{
    if (padding == RSA_PKCS1_PADDING) {
        request->padding = P11A_PAD_PKCS1;
    } else if (padding == RSA_PKCS1_OAEP_PADDING && request->verb != P11A_SIGN) {
        request->padding = P11A_PAD_OAEP;
        request->hash = P11A_HASH_SHA1;
    }
    return padding == RSA_NO_PADDING || request->padding != P11A_PAD_NONE;
}

static int apply(enum p11a_verb verb, host_fn *host, int len, const uint8_t *input, uint8_t *output, RSA *rsa,
                 int padding)
{
    if (p11a_rsa_on_host || len < 0 || !RSA_get0_n(rsa))
        return host(len, input, output, rsa, padding);

    struct p11a_request request = {.algorithm = P11A_RSA, .verb = verb, .input = {input, (size_t)len}};
    struct p11a_result result = {.output = output, .room = (size_t)RSA_size(rsa)};
    struct p11a_error error;
    bool ok = choose_padding(&request, padding)
                  ? p11a_rsa_operate(rsa, &request, &result, &error)
                  : p11a_key_decline((struct p11a_holder){.rsa = rsa}, &request, "the padding is not offered", &error);
    if (!ok && error.code == P11A_ERR_USE_HOST)
        return host(len, input, output, rsa, padding);
    return ok ? (int)result.len : -1;
}

static int sign(int len, const uint8_t *input, uint8_t *output, RSA *rsa, int padding)
{
    return apply(P11A_SIGN, RSA_meth_get_priv_enc(RSA_PKCS1_OpenSSL()), len, input, output, rsa, padding);
}

bool p11a_rsa_unpads_on_host(RSA *rsa)
{
    return p11a_ossl_host_unpads() && !p11a_holds_named((struct p11a_holder){.rsa = rsa});
}

/* The host's decryption of input, given its raw result. Newer versions derive their substitute from d. */
static int unpad(RSA *rsa, struct p11a_bytes block, struct p11a_bytes input, uint8_t *output, int padding)
{
    RSA *copy = RSA_new();
    BIGNUM *n = BN_dup(RSA_get0_n(rsa)), *e = BN_dup(RSA_get0_e(rsa)), *d = BN_secure_new();
    int status = -1;

    if (copy && n && e && d && BN_copy(d, RSA_get0_d(rsa)) && p11a_make_unpadder(copy, rsa) &&
        RSA_set0_key(copy, n, e, d)) {
        p11a_unpad_next(block);
        status = RSA_private_decrypt((int)input.len, input.data, output, copy, padding);
        p11a_unpad_done();
    } else {
        BN_free(n);
        BN_free(e);
        BN_clear_free(d);
        p11a_raise_no_memory();
    }
    RSA_free(copy);
    return status;
}

static int decrypt(int len, const uint8_t *input, uint8_t *output, RSA *rsa, int padding)
{
    host_fn *host = RSA_meth_get_priv_dec(RSA_PKCS1_OpenSSL());

    if (padding == RSA_NO_PADDING || p11a_rsa_on_host || len < 0 || !RSA_get0_n(rsa) || !p11a_rsa_unpads_on_host(rsa))
        return apply(P11A_DECRYPT, host, len, input, output, rsa, padding);

    const struct p11a_request request = {.algorithm = P11A_RSA, .verb = P11A_DECRYPT, .input = {input, (size_t)len}};
    uint8_t block[P11A_MAX_MODULUS];
    struct p11a_result result = {.output = block, .room = sizeof block};
    struct p11a_error error;

    ERR_set_mark();
    bool ok = p11a_rsa_operate(rsa, &request, &result, &error);
    if (!ok && !p11a_rsa_unpads_on_host(rsa)) {
        ERR_pop_to_mark();
        return apply(P11A_DECRYPT, host, len, input, output, rsa, padding);
    }
    ERR_clear_last_mark();
    if (!ok)
        return error.code == P11A_ERR_USE_HOST ? host(len, input, output, rsa, padding) : -1;

    int status = unpad(rsa, (struct p11a_bytes){block, result.len}, request.input, output, padding);
    OPENSSL_cleanse(block, sizeof block);
    return status;
}

static int encrypt(int len, const uint8_t *input, uint8_t *output, RSA *rsa, int padding)
{
    host_fn *host = RSA_meth_get_pub_enc(RSA_PKCS1_OpenSSL());
    if (padding == RSA_NO_PADDING && len != RSA_size(rsa))
        return host(len, input, output, rsa, padding); /* for its error */
    return apply(P11A_ENCRYPT, host, len, input, output, rsa, padding);
}

/* Opens a signature, which is the raw public operation and then a look at the padding. */
static int recover(int len, const uint8_t *input, uint8_t *output, RSA *rsa, int padding)
{
    host_fn *host = RSA_meth_get_pub_dec(RSA_PKCS1_OpenSSL());
    uint8_t block[P11A_MAX_MODULUS];

    if (len <= 0 || !RSA_get0_n(rsa) || (padding != RSA_NO_PADDING && padding != RSA_PKCS1_PADDING) ||
        RSA_size(rsa) > P11A_MAX_MODULUS)
        return host(len, input, output, rsa, padding);

    const int size = RSA_size(rsa);
    const struct p11a_request request = {.algorithm = P11A_RSA, .verb = P11A_ENCRYPT, .input = {input, (size_t)len}};
    struct p11a_result result = {.output = padding == RSA_NO_PADDING ? output : block, .room = (size_t)size};
    struct p11a_error error;
    bool ok = p11a_rsa_operate(rsa, &request, &result, &error);
    if (!ok && error.code == P11A_ERR_USE_HOST)
        return host(len, input, output, rsa, padding);
    if (!ok)
        return -1;
    return padding == RSA_NO_PADDING ? (int)result.len
                                     : RSA_padding_check_PKCS1_type_1(output, size, block, (int)result.len, size);
}

bool p11a_rsa_setup(void)
{
    RSA_METHOD *method = p11a_rsa_method = RSA_meth_dup(RSA_PKCS1_OpenSSL());
    return method && RSA_meth_set1_name(method, "p11accel RSA") && RSA_meth_set_priv_enc(method, sign) &&
           RSA_meth_set_priv_dec(method, decrypt) && RSA_meth_set_pub_enc(method, encrypt) &&
           RSA_meth_set_pub_dec(method, recover);
}
