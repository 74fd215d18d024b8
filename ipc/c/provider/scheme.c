#include "scheme.h"

#include <openssl/ec.h>
#include <openssl/err.h>
#include <string.h>

#include "query.h"

#define HOST(algorithm, name, ID) P11A_HOST(algorithm, signature_##name, SIGNATURE_##ID)

static bool is_rsa(const struct p11a_scheme *scheme)
{
    return scheme->key->kind->algorithm == P11A_RSA;
}

bool p11a_scheme_read(struct p11a_scheme *scheme, const OSSL_ALGORITHM *algorithm, struct p11a_host_operation *context)
{
    OSSL_PARAM rsa[] = {
        OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_DIGEST, scheme->digest, sizeof scheme->digest),
        OSSL_PARAM_int(OSSL_SIGNATURE_PARAM_PAD_MODE, &scheme->padding),
        OSSL_PARAM_int(OSSL_SIGNATURE_PARAM_PSS_SALTLEN, &scheme->salt),
        OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_MGF1_DIGEST, scheme->mask_digest, sizeof scheme->mask_digest),
        OSSL_PARAM_END,
    };
    OSSL_PARAM other[] = {rsa[0], OSSL_PARAM_uint(OSSL_SIGNATURE_PARAM_NONCE_TYPE, &scheme->deterministic), OSSL_PARAM_END};

    return HOST(algorithm, get_ctx_params, GET_CTX_PARAMS)(context, is_rsa(scheme) ? rsa : other);
}

/* On the host */

/* OpenSSL signs with an RSA-PSS key through RSA's functions. */
static const OSSL_ALGORITHM *plain_algorithm(const struct p11a_scheme *scheme)
{
    return (is_rsa(scheme) ? &p11a_kinds[P11A_KIND_RSA] : scheme->key->kind)->signature;
}

/* The program's own context may be one for a message, which takes no digest. So this starts another. */
static struct p11a_host_operation *start_on_host(struct p11a_scheme *scheme, int init_id)
{
    const OSSL_ALGORITHM *algorithm = plain_algorithm(scheme);
    OSSL_FUNC_signature_sign_init_fn *init = OSSL_FUNC_signature_sign_init(p11a_host_function(algorithm, init_id));
    bool pss = scheme->padding == RSA_PKCS1_PSS_PADDING;
    OSSL_PARAM params[6], *next = params;

    if (scheme->digest[0] != '\0')
        *next++ = OSSL_PARAM_construct_utf8_string(OSSL_SIGNATURE_PARAM_DIGEST, scheme->digest, 0);
    if (is_rsa(scheme))
        *next++ = OSSL_PARAM_construct_int(OSSL_SIGNATURE_PARAM_PAD_MODE, &scheme->padding);
    if (pss)
        *next++ = OSSL_PARAM_construct_int(OSSL_SIGNATURE_PARAM_PSS_SALTLEN, &scheme->salt);
    if (pss && scheme->mask_digest[0] != '\0')
        *next++ = OSSL_PARAM_construct_utf8_string(OSSL_SIGNATURE_PARAM_MGF1_DIGEST, scheme->mask_digest, 0);
    if (scheme->deterministic)
        *next++ = OSSL_PARAM_construct_uint(OSSL_SIGNATURE_PARAM_NONCE_TYPE, &scheme->deterministic);
    *next = OSSL_PARAM_construct_end();

    struct p11a_host_operation *context = HOST(algorithm, newctx, NEWCTX)(scheme->host->context, scheme->query);
    if (context == NULL || init(context, scheme->key->inner, params))
        return context;
    HOST(algorithm, freectx, FREECTX)(context);
    return NULL;
}

static int sign_on_host(struct p11a_scheme *scheme, struct p11a_bytes digest, uint8_t *signature, size_t *len, size_t room)
{
    struct p11a_host_operation *context = start_on_host(scheme, OSSL_FUNC_SIGNATURE_SIGN_INIT);

    if (context == NULL)
        return 0;
    int status = HOST(plain_algorithm(scheme), sign, SIGN)(context, signature, len, room, digest.data, digest.len);
    HOST(plain_algorithm(scheme), freectx, FREECTX)(context);
    return status;
}

static int verify_on_host(struct p11a_scheme *scheme, struct p11a_bytes digest, struct p11a_bytes signature)
{
    struct p11a_host_operation *context = start_on_host(scheme, OSSL_FUNC_SIGNATURE_VERIFY_INIT);

    if (context == NULL)
        return 0;
    int status =
        HOST(plain_algorithm(scheme), verify, VERIFY)(context, signature.data, signature.len, digest.data, digest.len);
    HOST(plain_algorithm(scheme), freectx, FREECTX)(context);
    return status;
}

/* In the daemon */

static int32_t salt_size(const struct p11a_scheme *scheme, enum p11a_verb verb, int digest_len)
{
    if (scheme->salt >= 0)
        return scheme->salt;
    if (scheme->salt == RSA_PSS_SALTLEN_DIGEST)
        return digest_len;
    if (verb == P11A_VERIFY && scheme->salt != RSA_PSS_SALTLEN_MAX)
        return P11A_SALT_AUTO;

    int longest = (p11a_pkey_int(scheme->key, OSSL_PKEY_PARAM_BITS) + 6) / 8 - digest_len - 2;
    return scheme->salt == RSA_PSS_SALTLEN_AUTO_DIGEST_MAX && digest_len < longest ? digest_len : longest;
}

/* Completes an RSA request, or fails with a clause that says why the protocol cannot carry it. */
static bool describe_rsa(const struct p11a_scheme *scheme, struct p11a_request *request, struct p11a_error *why)
{
    if (scheme->digest[0] != '\0' &&
        (request->hash = p11a_host_hash(scheme->host, scheme->digest, scheme->query)) == P11A_HASH_NONE)
        return p11a_fail(why, P11A_ERR_UNSUPPORTED, "the daemon does not know this digest");
    switch (scheme->padding) {
    case RSA_NO_PADDING:
        request->padding = P11A_PAD_NONE;
        return true;
    case RSA_PKCS1_PADDING:
        request->padding = P11A_PAD_PKCS1;
        return true;
    case RSA_PKCS1_PSS_PADDING:
        request->padding = P11A_PAD_PSS;
        request->size = salt_size(scheme, request->verb, (int)request->input.len);
        if (scheme->mask_digest[0] != '\0' && strcmp(scheme->mask_digest, scheme->digest) != 0 &&
            (request->mgf_hash = p11a_host_hash(scheme->host, scheme->mask_digest, scheme->query)) == P11A_HASH_NONE)
            return p11a_fail(why, P11A_ERR_UNSUPPORTED, "the daemon does not know this MGF1 digest");
        return true;
    default:
        return p11a_fail(why, P11A_ERR_UNSUPPORTED, "the daemon does not offer X9.31 padding");
    }
}

static bool fits_digest(const struct p11a_scheme *scheme, size_t len)
{
    if (scheme->digest[0] == '\0')
        return true;

    EVP_MD *md = EVP_MD_fetch(scheme->host->library, scheme->digest, scheme->query);
    bool fits = md != NULL && (size_t)EVP_MD_get_size(md) == len;

    EVP_MD_free(md);
    return fits;
}

static bool offload(const struct p11a_scheme *scheme, struct p11a_request *request, struct p11a_result *result,
                    struct p11a_error *error)
{
    struct p11a_error why;

    if (is_rsa(scheme) && !describe_rsa(scheme, request, &why))
        return p11a_pkey_decline(scheme->key, request->verb, why.message, error);
    if (scheme->deterministic && request->verb == P11A_SIGN)
        return p11a_pkey_decline(scheme->key, request->verb, "the daemon does not make deterministic signatures", error);
    /* The daemon checks this for RSA; for the others it is not told the digest. The host has the error. */
    if (!is_rsa(scheme) && !fits_digest(scheme, request->input.len))
        return p11a_use_host(error);
    return p11a_pkey_operate(scheme->key, request, result, error);
}

/* Writes r and s as DER. */
static bool encode_pair(struct p11a_bytes pair, uint8_t *der, size_t *len, size_t room)
{
    ECDSA_SIG *signature = ECDSA_SIG_new();
    BIGNUM *r, *s;
    int written = 0;

    if (signature != NULL && p11a_pair_split(pair, &r, &s) && ECDSA_SIG_set0(signature, r, s) &&
        (size_t)i2d_ECDSA_SIG(signature, NULL) <= room)
        written = i2d_ECDSA_SIG(signature, &der);
    ECDSA_SIG_free(signature);
    *len = written > 0 ? (size_t)written : 0;
    return written > 0 || p11a_raise("cannot encode the signature in %zu bytes", room);
}

/* Reads r and s, taking only their one DER form. */
static bool decode_pair(const struct p11a_pkey *key, struct p11a_bytes der, uint8_t pair[P11A_MAX_PAIR],
                        size_t *pair_len)
{
    uint8_t scratch[P11A_MAX_MODULUS];
    int width = key->kind->algorithm == P11A_DSA ? (int)p11a_pkey_number(key, OSSL_PKEY_PARAM_FFC_Q, scratch)
                                                 : (p11a_pkey_int(key, OSSL_PKEY_PARAM_BITS) + 7) / 8;
    const uint8_t *cursor = der.data;
    ECDSA_SIG *signature = der.len <= sizeof scratch ? d2i_ECDSA_SIG(NULL, &cursor, (long)der.len) : NULL;
    size_t len = 0;
    bool ok = signature != NULL && width > 0 &&
              p11a_pair_join(ECDSA_SIG_get0_r(signature), ECDSA_SIG_get0_s(signature), (size_t)width, pair) &&
              encode_pair((struct p11a_bytes){pair, 2 * (size_t)width}, scratch, &len, sizeof scratch) &&
              len == der.len && memcmp(scratch, der.data, len) == 0;

    ECDSA_SIG_free(signature);
    *pair_len = 2 * (size_t)width;
    return ok;
}

int p11a_scheme_sign(struct p11a_scheme *scheme, struct p11a_bytes digest, uint8_t *signature, size_t *len, size_t room)
{
    struct p11a_error error;
    struct p11a_request request = {.algorithm = scheme->key->kind->algorithm, .verb = P11A_SIGN, .input = digest};
    uint8_t pair[P11A_MAX_PAIR];
    bool rsa = is_rsa(scheme);
    struct p11a_result result = {.output = rsa ? signature : pair, .room = rsa ? room : sizeof pair};

    if (!offload(scheme, &request, &result, &error))
        return error.code == P11A_ERR_USE_HOST ? sign_on_host(scheme, digest, signature, len, room)
                                               : p11a_raise_error(&error);
    if (!rsa)
        return encode_pair((struct p11a_bytes){pair, result.len}, signature, len, room);
    *len = result.len;
    return 1;
}

int p11a_scheme_verify(struct p11a_scheme *scheme, struct p11a_bytes digest, struct p11a_bytes signature)
{
    struct p11a_error error;
    struct p11a_request request = {
        .algorithm = scheme->key->kind->algorithm, .verb = P11A_VERIFY, .input = digest, .tag = signature};
    struct p11a_result result = {0};
    uint8_t pair[P11A_MAX_PAIR];
    bool parsed = signature.len > 0 && digest.len > 0;

    if (parsed && !is_rsa(scheme)) {
        ERR_set_mark();
        parsed = decode_pair(scheme->key, signature, pair, &request.tag.len);
        ERR_pop_to_mark();
        request.tag.data = pair;
    }
    /* What does not parse is the host's to refuse. */
    if (!parsed)
        return verify_on_host(scheme, digest, signature);
    if (offload(scheme, &request, &result, &error))
        return 1;
    if (!p11a_pkey_is_left_to_host(scheme->key, P11A_VERIFY, &error))
        return p11a_raise_error(&error);

    int status = verify_on_host(scheme, digest, signature);
    if (status > 0 && error.code != P11A_ERR_USE_HOST)
        p11a_count_fallback(request.algorithm, P11A_VERIFY);
    return status;
}
