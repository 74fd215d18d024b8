/* Reads one parameter of a key from the default provider. */
#include "key.h"

static bool get_param(const struct p11a_pkey *key, OSSL_PARAM *param)
{
    OSSL_PARAM params[] = {*param, OSSL_PARAM_END};
    bool ok = P11A_HOST(key->kind->keymgmt, keymgmt_get_params, KEYMGMT_GET_PARAMS)(key->inner, params);

    *param = params[0];
    return ok && OSSL_PARAM_modified(param);
}

int p11a_pkey_int(const struct p11a_pkey *key, const char *name)
{
    int value = 0;
    OSSL_PARAM param = OSSL_PARAM_int(name, &value);

    return get_param(key, &param) ? value : 0;
}

size_t p11a_pkey_number(const struct p11a_pkey *key, const char *name, uint8_t number[P11A_MAX_MODULUS])
{
    OSSL_PARAM param = OSSL_PARAM_BN(name, number, P11A_MAX_MODULUS);
    BIGNUM *value = NULL;
    size_t len = get_param(key, &param) && OSSL_PARAM_get_BN(&param, &value) ? (size_t)BN_bn2bin(value, number) : 0;

    BN_free(value);
    return len;
}

/* The encoded point keeps the form that it was read in, so this builds it from its coordinates. */
size_t p11a_pkey_point(const struct p11a_pkey *key, uint8_t point[P11A_MAX_POINT])
{
    const char *const names[] = {OSSL_PKEY_PARAM_EC_PUB_X, OSSL_PKEY_PARAM_EC_PUB_Y};
    size_t width = ((size_t)p11a_pkey_int(key, OSSL_PKEY_PARAM_BITS) + 7) / 8;

    if (width == 0 || 1 + 2 * width > P11A_MAX_POINT)
        return 0;
    point[0] = 4;
    for (size_t i = 0; i < 2; i++) {
        uint8_t native[P11A_MAX_PAIR];
        OSSL_PARAM param = OSSL_PARAM_BN(names[i], native, sizeof native);
        BIGNUM *value = NULL;
        bool ok = get_param(key, &param) && OSSL_PARAM_get_BN(&param, &value) &&
                  BN_bn2binpad(value, point + 1 + i * width, (int)width) > 0;

        BN_free(value);
        if (!ok)
            return 0;
    }
    return 1 + 2 * width;
}
