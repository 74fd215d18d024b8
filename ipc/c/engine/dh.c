#include "keys.h"

DH_METHOD *p11a_dh_method;

static int derive(uint8_t *secret, const BIGNUM *peer, DH *dh)
{
    uint8_t value[(OPENSSL_DH_MAX_MODULUS_BITS + 7) / 8];
    const int size = DH_get0_p(dh) && DH_get0_g(dh) ? DH_size(dh) : 0;
    const struct p11a_numbers numbers = {
        .type = P11A_KEY_DH, .public_parts = {DH_get0_p(dh), DH_get0_g(dh)}, .private_parts = {DH_get0_priv_key(dh)}};
    const struct p11a_request request = {.algorithm = P11A_DH, .verb = P11A_DERIVE, .input = {value, (size_t)size}};
    struct p11a_result result = {.output = secret, .room = (size_t)size};
    struct p11a_error error;

    /* The host has the right error for anything that does not fit. */
    bool fits = size > 0 && size <= (int)sizeof value && !BN_is_negative(peer) && BN_bn2binpad(peer, value, size) >= 0;
    bool ok = fits ? p11a_key_operate((struct p11a_holder){.dh = dh}, &numbers, &request, &result, &error)
                   : p11a_use_host(&error);
    if (!ok && error.code == P11A_ERR_USE_HOST)
        return DH_meth_get_compute_key(DH_OpenSSL())(secret, peer, dh);
    return ok ? (int)result.len : -1;
}

/*
 * A key made here is ephemeral, so it goes back to the host. libssl copies such
 * keys, and OpenSSL 3 refuses to copy one that has an ENGINE's method.
 */
static int generate(DH *dh)
{
    if (DH_get0_priv_key(dh)) /* one being loaded, which lacks only its public value */
        return DH_meth_get_generate_key(DH_OpenSSL())(dh);
    return DH_set_method(dh, DH_OpenSSL()) && DH_generate_key(dh);
}

bool p11a_dh_setup(void)
{
    DH_METHOD *method = p11a_dh_method = DH_meth_dup(DH_OpenSSL());
    return method && DH_meth_set1_name(method, "p11accel DH") && DH_meth_set_compute_key(method, derive) &&
           DH_meth_set_generate_key(method, generate);
}
