/* The daemon gives the shared x, and the host's OpenSSL runs any key derivation function over it. */
#include "agree.h"

#include <openssl/kdf.h>
#include <string.h>

struct derivation {
    char type[64], digest[64]; /* type is empty for none */
    size_t len;
    void *keying_material; /* the host's context owns it */
    size_t keying_material_len;
};

static bool read_derivation(const struct p11a_agreement *a, struct derivation *d)
{
    OSSL_PARAM params[] = {
        OSSL_PARAM_octet_ptr(OSSL_EXCHANGE_PARAM_KDF_UKM, &d->keying_material, 0),
        OSSL_PARAM_utf8_string(OSSL_EXCHANGE_PARAM_KDF_TYPE, d->type, sizeof d->type),
        OSSL_PARAM_utf8_string(OSSL_EXCHANGE_PARAM_KDF_DIGEST, d->digest, sizeof d->digest),
        OSSL_PARAM_size_t(OSSL_EXCHANGE_PARAM_KDF_OUTLEN, &d->len),
        OSSL_PARAM_END,
    };
    bool ok = P11A_HOST(a->algorithm, keyexch_get_ctx_params, KEYEXCH_GET_CTX_PARAMS)(a->context, params);

    d->keying_material_len = d->keying_material != NULL ? params[0].return_size : 0;
    return ok;
}

static bool run_derivation(const struct p11a_host *host, struct derivation *d, uint8_t *shared, size_t shared_len,
                           uint8_t *secret)
{
    const OSSL_PARAM params[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, d->digest, 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, shared, shared_len),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, d->keying_material, d->keying_material_len),
        OSSL_PARAM_END,
    };
    EVP_KDF *kdf = EVP_KDF_fetch(host->library, d->type, NULL);
    EVP_KDF_CTX *context = kdf != NULL ? EVP_KDF_CTX_new(kdf) : NULL;
    bool ok = context != NULL && EVP_KDF_derive(context, secret, d->len, params) > 0;

    EVP_KDF_CTX_free(context);
    EVP_KDF_free(kdf);
    return ok;
}

bool p11a_agree(const struct p11a_agreement *a, uint8_t *secret, size_t *len, size_t room)
{
    struct derivation derivation = {0};
    struct p11a_error error;
    uint8_t point[P11A_MAX_POINT], shared[P11A_MAX_PAIR / 2];
    size_t width = ((size_t)p11a_pkey_int(a->key, OSSL_PKEY_PARAM_BITS) + 7) / 8;

    if (a->peer == NULL)
        return p11a_raise_reason(PROV_R_MISSING_KEY);
    if (!read_derivation(a, &derivation))
        return false;
    bool derives = derivation.type[0] != '\0';
    *len = derives ? derivation.len : width;
    if (secret == NULL)
        return true;
    if (derives && room < *len)
        return p11a_raise_reason(PROV_R_OUTPUT_BUFFER_TOO_SMALL);

    struct p11a_request request = {
        .algorithm = P11A_ECDH, .verb = P11A_DERIVE, .input = {point, p11a_pkey_point(a->peer, point)}};
    struct p11a_result result = {.output = shared, .room = sizeof shared};
    bool ok = p11a_pkey_operate(a->key, &request, &result, &error) || p11a_raise_error(&error);
    if (ok && derives) {
        ok = run_derivation(a->host, &derivation, shared, result.len, secret);
    } else if (ok) {
        *len = room < result.len ? room : result.len; /* OpenSSL cuts a plain secret to fit */
        memcpy(secret, shared, *len);
    }
    OPENSSL_cleanse(shared, sizeof shared);
    return ok;
}
