#include "keys.h"

DSA_METHOD *p11a_dsa_method;

static struct p11a_numbers numbers_of(const DSA *dsa)
{
    struct p11a_numbers numbers = {.type = P11A_KEY_DSA};
    if (DSA_get0_p(dsa) && DSA_get0_q(dsa) && DSA_get0_g(dsa) && DSA_get0_pub_key(dsa))
        numbers = (struct p11a_numbers){
            .type = P11A_KEY_DSA,
            .public_parts = {DSA_get0_p(dsa), DSA_get0_q(dsa), DSA_get0_g(dsa), DSA_get0_pub_key(dsa)},
            .private_parts = {DSA_get0_priv_key(dsa)},
        };
    return numbers;
}

static DSA_SIG *sign(const uint8_t *digest, int len, DSA *dsa)
{
    const struct p11a_numbers numbers = numbers_of(dsa);
    const struct p11a_request request = {.algorithm = P11A_DSA, .verb = P11A_SIGN, .input = {digest, (size_t)len}};
    uint8_t pair[P11A_MAX_PAIR];
    struct p11a_result result = {.output = pair, .room = sizeof pair};
    struct p11a_error error;
    BIGNUM *r, *s;

    bool ok = len >= 0 ? p11a_key_operate((struct p11a_holder){.dsa = dsa}, &numbers, &request, &result, &error)
                       : p11a_use_host(&error);
    if (!ok && error.code == P11A_ERR_USE_HOST)
        return DSA_meth_get_sign(DSA_OpenSSL())(digest, len, dsa);

    DSA_SIG *signature = ok ? DSA_SIG_new() : NULL;
    if (signature && p11a_pair_split((struct p11a_bytes){pair, result.len}, &r, &s) && DSA_SIG_set0(signature, r, s))
        return signature;
    DSA_SIG_free(signature);
    return NULL;
}

static int verify(const uint8_t *digest, int len, DSA_SIG *signature, DSA *dsa)
{
    const struct p11a_numbers numbers = numbers_of(dsa);
    size_t width = DSA_get0_q(dsa) ? (size_t)BN_num_bytes(DSA_get0_q(dsa)) : 0;
    uint8_t pair[P11A_MAX_PAIR];
    const struct p11a_request request = {
        .algorithm = P11A_DSA, .verb = P11A_VERIFY, .input = {digest, (size_t)len}, .tag = {pair, 2 * width}};
    struct p11a_result nothing = {0};
    struct p11a_error error;
    const BIGNUM *r, *s;

    DSA_SIG_get0(signature, &r, &s);
    bool ok = len > 0 && p11a_pair_join(r, s, width, pair)
                  ? p11a_key_operate((struct p11a_holder){.dsa = dsa}, &numbers, &request, &nothing, &error)
                  : p11a_use_host(&error);
    if (!ok && error.code == P11A_ERR_USE_HOST)
        return DSA_meth_get_verify(DSA_OpenSSL())(digest, len, signature, dsa);
    return ok ? 1 : p11a_is_rejection(&error) ? 0 : -1;
}

bool p11a_dsa_setup(void)
{
    DSA_METHOD *method = p11a_dsa_method = DSA_meth_dup(DSA_OpenSSL());
    return method && DSA_meth_set1_name(method, "p11accel DSA") && DSA_meth_set_sign(method, sign) &&
           DSA_meth_set_verify(method, verify);
}
