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
