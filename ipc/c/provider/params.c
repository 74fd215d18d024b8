#include "params.h"

bool p11a_give_size(OSSL_PARAM params[], const char *name, size_t value)
{
    OSSL_PARAM *param = OSSL_PARAM_locate(params, name);

    return param == NULL || OSSL_PARAM_set_size_t(param, value) || p11a_raise("cannot return the parameter %s", name);
}

bool p11a_give_bytes(OSSL_PARAM params[], const char *name, const uint8_t *bytes, size_t len)
{
    OSSL_PARAM *param = OSSL_PARAM_locate(params, name);

    if (param == NULL)
        return true;
    return (param->data_type == OSSL_PARAM_OCTET_PTR ? OSSL_PARAM_set_octet_ptr(param, bytes, len)
                                                     : OSSL_PARAM_set_octet_string(param, bytes, len)) ||
           p11a_raise("cannot return the parameter %s", name);
}

bool p11a_take_size(const OSSL_PARAM params[], const char *name, size_t *value)
{
    const OSSL_PARAM *param = OSSL_PARAM_locate_const(params, name);

    return param == NULL || OSSL_PARAM_get_size_t(param, value) || p11a_raise("the parameter %s is not a size", name);
}

const char *p11a_take_text(const OSSL_PARAM params[], const char *name)
{
    const OSSL_PARAM *param = OSSL_PARAM_locate_const(params, name);
    const char *text;

    /* Later releases queue an error for a NULL parameter, which libssl would then blame on the connection. */
    return param != NULL && OSSL_PARAM_get_utf8_string_ptr(param, &text) ? text : NULL;
}
