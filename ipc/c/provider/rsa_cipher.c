/* RSA encryption and decryption. As with signatures, the default provider's context holds the parameters. */
#include <openssl/rsa.h>
#include <string.h>

#include "operations.h"

#define HOST(name, ID) P11A_HOST(p11a_kinds[P11A_KIND_RSA].cipher, asym_cipher_##name, ASYM_CIPHER_##ID)

enum { MAX_NAME = 64 };

struct rsa_cipher {
    struct p11a_host_operation *inner;
    struct p11a_pkey *key;
};

/* Takes over inner. */
static struct rsa_cipher *wrap(struct p11a_host_operation *inner, struct p11a_pkey *key)
{
    struct rsa_cipher *c = inner != NULL ? OPENSSL_malloc(sizeof *c) : NULL;

    if (c != NULL)
        *c = (struct rsa_cipher){inner, p11a_pkey_ref(key)};
    else if (inner != NULL)
        HOST(freectx, FREECTX)(inner);
    return c;
}

static struct rsa_cipher *new_cipher(void *provider)
{
    (void)provider;
    return wrap(HOST(newctx, NEWCTX)(p11a_host_context()), NULL);
}

static struct rsa_cipher *copy_cipher(struct rsa_cipher *c)
{
    return wrap(HOST(dupctx, DUPCTX)(c->inner), c->key);
}

static void free_cipher(struct rsa_cipher *c)
{
    if (c == NULL)
        return;
    HOST(freectx, FREECTX)(c->inner);
    p11a_pkey_free(c->key);
    OPENSSL_free(c);
}

static int encrypt_init(struct rsa_cipher *c, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    p11a_pkey_hold(&c->key, key);
    return c->key != NULL && HOST(encrypt_init, ENCRYPT_INIT)(c->inner, c->key->inner, params);
}

static int decrypt_init(struct rsa_cipher *c, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    p11a_pkey_hold(&c->key, key);
    return c->key != NULL && HOST(decrypt_init, DECRYPT_INIT)(c->inner, c->key->inner, params);
}

static int get_params(struct rsa_cipher *c, OSSL_PARAM params[])
{
    return HOST(get_ctx_params, GET_CTX_PARAMS)(c->inner, params);
}

static int set_params(struct rsa_cipher *c, const OSSL_PARAM params[])
{
    return HOST(set_ctx_params, SET_CTX_PARAMS)(c->inner, params);
}

static const OSSL_PARAM *gettable(struct rsa_cipher *c, void *provider)
{
    (void)provider;
    return HOST(gettable_ctx_params, GETTABLE_CTX_PARAMS)(c != NULL ? c->inner : NULL, p11a_host_context());
}

static const OSSL_PARAM *settable(struct rsa_cipher *c, void *provider)
{
    (void)provider;
    return HOST(settable_ctx_params, SETTABLE_CTX_PARAMS)(c != NULL ? c->inner : NULL, p11a_host_context());
}

/* The describe functions complete a request, or fail with a clause that says why the protocol cannot carry it. */

static bool describe_oaep(struct rsa_cipher *c, struct p11a_request *request, struct p11a_error *why)
{
    char digest[MAX_NAME] = "", mask_digest[MAX_NAME] = "";
    const uint8_t *label = NULL;
    OSSL_PARAM params[] = {
        OSSL_PARAM_octet_ptr(OSSL_ASYM_CIPHER_PARAM_OAEP_LABEL, &label, 0),
        OSSL_PARAM_utf8_string(OSSL_ASYM_CIPHER_PARAM_OAEP_DIGEST, digest, sizeof digest),
        OSSL_PARAM_utf8_string(OSSL_ASYM_CIPHER_PARAM_MGF1_DIGEST, mask_digest, sizeof mask_digest),
        OSSL_PARAM_END,
    };

    if (!get_params(c, params))
        return p11a_fail(why, P11A_ERR_UNSUPPORTED, "OAEP's parameters cannot be read");
    request->padding = P11A_PAD_OAEP;
    request->extra = (struct p11a_bytes){label, label != NULL ? params[0].return_size : 0};
    request->hash = digest[0] != '\0' ? p11a_host_hash(digest) : P11A_HASH_SHA1;
    request->mgf_hash = mask_digest[0] != '\0' ? p11a_host_hash(mask_digest) : request->hash;
    if (request->hash == P11A_HASH_NONE || request->mgf_hash == P11A_HASH_NONE)
        return p11a_fail(why, P11A_ERR_UNSUPPORTED, "the daemon does not know this digest");
    return true;
}

static bool describe(struct rsa_cipher *c, struct p11a_request *request, uint8_t versions[4], struct p11a_error *why)
{
    int padding = 0;
    unsigned offered = 0, negotiated = 0;
    OSSL_PARAM params[] = {
        OSSL_PARAM_int(OSSL_ASYM_CIPHER_PARAM_PAD_MODE, &padding),
        OSSL_PARAM_uint(OSSL_ASYM_CIPHER_PARAM_TLS_CLIENT_VERSION, &offered),
        OSSL_PARAM_uint(OSSL_ASYM_CIPHER_PARAM_TLS_NEGOTIATED_VERSION, &negotiated),
        OSSL_PARAM_END,
    };

    if (!get_params(c, params))
        return p11a_fail(why, P11A_ERR_UNSUPPORTED, "the padding cannot be read");
    switch (padding) {
    case RSA_NO_PADDING:
        request->padding = P11A_PAD_NONE;
        return true;
    case RSA_PKCS1_PADDING:
        request->padding = P11A_PAD_PKCS1;
        return true;
    case RSA_PKCS1_OAEP_PADDING:
        return describe_oaep(c, request, why);
    case RSA_PKCS1_WITH_TLS_PADDING:
        memcpy(versions, (uint8_t[]){offered >> 8, offered, negotiated >> 8, negotiated}, 4);
        request->padding = P11A_PAD_TLS;
        request->extra = (struct p11a_bytes){versions, negotiated != 0 ? 4 : 2};
        return offered != 0 || p11a_fail(why, P11A_ERR_UNSUPPORTED, "no TLS client version is set");
    default:
        return p11a_fail(why, P11A_ERR_UNSUPPORTED, "the daemon does not offer this padding");
    }
}

static int transform(struct rsa_cipher *c, enum p11a_verb verb, OSSL_FUNC_asym_cipher_decrypt_fn *on_host,
                     struct p11a_result result, size_t *len, struct p11a_bytes input)
{
    if (result.output == NULL || !p11a_pkey_offloads(c->key, verb))
        return on_host(c->inner, result.output, len, result.room, input.data, input.len);

    struct p11a_error error, why;
    struct p11a_request request = {.algorithm = P11A_RSA, .verb = verb, .input = input};
    uint8_t versions[4], widened[P11A_MAX_MODULUS];
    size_t width = (size_t)p11a_pkey_int(c->key, OSSL_PKEY_PARAM_MAX_SIZE);

    if (verb == P11A_DECRYPT)
        request.input = p11a_widen(input, width, widened);

    bool ok = describe(c, &request, versions, &why) ? p11a_pkey_operate(c->key, &request, &result, &error)
                                                    : p11a_pkey_decline(c->key, verb, why.message, &error);
    if (!ok && error.code == P11A_ERR_USE_HOST)
        return on_host(c->inner, result.output, len, result.room, input.data, input.len);
    if (ok)
        *len = result.len;
    return ok || p11a_raise_error(&error);
}

static int rsa_encrypt(struct rsa_cipher *c, uint8_t *output, size_t *len, size_t room, const uint8_t *input,
                       size_t input_len)
{
    return transform(c, P11A_ENCRYPT, HOST(encrypt, ENCRYPT), (struct p11a_result){.output = output, .room = room},
                     len, (struct p11a_bytes){input, input_len});
}

static int rsa_decrypt(struct rsa_cipher *c, uint8_t *output, size_t *len, size_t room, const uint8_t *input,
                       size_t input_len)
{
    return transform(c, P11A_DECRYPT, HOST(decrypt, DECRYPT), (struct p11a_result){.output = output, .room = room},
                     len, (struct p11a_bytes){input, input_len});
}

const OSSL_DISPATCH p11a_rsa_cipher_functions[] = {
    P11A_FUNCTION(ASYM_CIPHER_NEWCTX, new_cipher),
    P11A_FUNCTION(ASYM_CIPHER_DUPCTX, copy_cipher),
    P11A_FUNCTION(ASYM_CIPHER_FREECTX, free_cipher),
    P11A_FUNCTION(ASYM_CIPHER_ENCRYPT_INIT, encrypt_init),
    P11A_FUNCTION(ASYM_CIPHER_ENCRYPT, rsa_encrypt),
    P11A_FUNCTION(ASYM_CIPHER_DECRYPT_INIT, decrypt_init),
    P11A_FUNCTION(ASYM_CIPHER_DECRYPT, rsa_decrypt),
    P11A_FUNCTION(ASYM_CIPHER_GET_CTX_PARAMS, get_params),
    P11A_FUNCTION(ASYM_CIPHER_GETTABLE_CTX_PARAMS, gettable),
    P11A_FUNCTION(ASYM_CIPHER_SET_CTX_PARAMS, set_params),
    P11A_FUNCTION(ASYM_CIPHER_SETTABLE_CTX_PARAMS, settable),
    {0, NULL},
};
