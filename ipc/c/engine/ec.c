/* ECDSA on the daemon's curves. Others are a fallback; key generation and ECDH stay the host's. */
#include "keys.h"

EC_KEY_METHOD *p11a_ec_method;

static ECDSA_SIG *(*host_sign)(const uint8_t *digest, int len, const BIGNUM *k_inverse, const BIGNUM *r, EC_KEY *ec);
static int (*host_agree)(uint8_t **secret, size_t *len, const EC_POINT *peer, const EC_KEY *ec);
static int (*host_verify)(const uint8_t *digest, int len, const ECDSA_SIG *signature, EC_KEY *ec);

/* The type is 0 for a curve that is not offloaded. */
static struct p11a_numbers numbers_of(const EC_KEY *ec)
{
    const EC_GROUP *group = ec ? EC_KEY_get0_group(ec) : NULL;
    enum p11a_key_type type = group ? p11a_ossl_curve_type(EC_GROUP_get_curve_name(group)) : 0;
    if (!type)
        return (struct p11a_numbers){0};
    return (struct p11a_numbers){
        .type = type, .point = EC_KEY_get0_public_key(ec), .private_parts = {EC_KEY_get0_private_key(ec)}};
}

static ECDSA_SIG *sign(const uint8_t *digest, int len, const BIGNUM *k_inverse, const BIGNUM *given_r, EC_KEY *ec)
{
    const struct p11a_holder holder = {.ec = ec};
    const struct p11a_numbers numbers = numbers_of(ec);
    const struct p11a_request request = {.algorithm = P11A_ECDSA, .verb = P11A_SIGN, .input = {digest, (size_t)len}};
    uint8_t pair[P11A_MAX_PAIR];
    struct p11a_result result = {.output = pair, .room = sizeof pair};
    struct p11a_error error;
    BIGNUM *r, *s;

    const char *obstacle = !numbers.type ? P11A_OTHER_CURVE : k_inverse || given_r ? "the caller chose the nonce" : NULL;
    bool ok = !ec || len < 0 ? p11a_use_host(&error)
              : obstacle     ? p11a_key_decline(holder, &request, obstacle, &error)
                             : p11a_key_operate(holder, &numbers, &request, &result, &error);
    if (!ok && error.code == P11A_ERR_USE_HOST)
        return host_sign(digest, len, k_inverse, given_r, ec);

    ECDSA_SIG *signature = ok ? ECDSA_SIG_new() : NULL;
    if (signature && p11a_pair_split((struct p11a_bytes){pair, result.len}, &r, &s) && ECDSA_SIG_set0(signature, r, s))
        return signature;
    ECDSA_SIG_free(signature);
    return NULL;
}

static int verify(const uint8_t *digest, int len, const ECDSA_SIG *signature, EC_KEY *ec)
{
    const struct p11a_numbers numbers = numbers_of(ec);
    uint8_t pair[P11A_MAX_PAIR];

    if (!ec || !EC_KEY_get0_group(ec) || !signature || len <= 0)
        return host_verify(digest, len, signature, ec);
    size_t width = (size_t)(EC_GROUP_order_bits(EC_KEY_get0_group(ec)) + 7) / 8;
    if (numbers.type && !p11a_pair_join(ECDSA_SIG_get0_r(signature), ECDSA_SIG_get0_s(signature), width, pair))
        return host_verify(digest, len, signature, ec);

    const struct p11a_holder holder = {.ec = ec};
    const struct p11a_request request = {
        .algorithm = P11A_ECDSA, .verb = P11A_VERIFY, .input = {digest, (size_t)len}, .tag = {pair, 2 * width}};
    struct p11a_error error;
    bool ok = numbers.type ? p11a_key_operate(holder, &numbers, &request, &(struct p11a_result){0}, &error)
                           : p11a_key_decline(holder, &request, P11A_OTHER_CURVE, &error);
    if (!ok && error.code == P11A_ERR_USE_HOST)
        return host_verify(digest, len, signature, ec);
    return ok ? 1 : p11a_is_rejection(&error) ? 0 : -1;
}

static int agree(uint8_t **secret, size_t *len, const EC_POINT *peer, const EC_KEY *ec)
{
    struct p11a_error error;

    /* An ephemeral key has its private half, and is spared the look-up. */
    if (EC_KEY_get0_private_key(ec) || !p11a_holds_named((struct p11a_holder){.ec = (EC_KEY *)ec}))
        return host_agree(secret, len, peer, ec);
    p11a_fail(&error, P11A_ERR_UNSUPPORTED,
              "the ENGINE has no ECDH with a named key: use the p11accel provider or the PKCS#11 module");
    return p11a_raise(&error);
}

bool p11a_ec_setup(void)
{
    /* The host's DER functions call back into ours. */
    int (*sign_der)(int, const uint8_t *, int, uint8_t *, unsigned *, const BIGNUM *, const BIGNUM *, EC_KEY *);
    int (*sign_setup)(EC_KEY *, BN_CTX *, BIGNUM **, BIGNUM **);
    int (*verify_der)(int, const uint8_t *, int, const uint8_t *, int, EC_KEY *);

    p11a_ec_method = EC_KEY_METHOD_new(EC_KEY_OpenSSL());
    if (!p11a_ec_method)
        return false;
    EC_KEY_METHOD_get_sign(p11a_ec_method, &sign_der, &sign_setup, &host_sign);
    EC_KEY_METHOD_set_sign(p11a_ec_method, sign_der, sign_setup, sign);
    EC_KEY_METHOD_get_verify(p11a_ec_method, &verify_der, &host_verify);
    EC_KEY_METHOD_set_verify(p11a_ec_method, verify_der, verify);
    EC_KEY_METHOD_get_compute_key(p11a_ec_method, &host_agree);
    EC_KEY_METHOD_set_compute_key(p11a_ec_method, agree);
    return true;
}
