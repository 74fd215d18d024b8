/*
 * RSA, ECDSA and DSA signatures. The default provider's context takes and checks
 * every parameter; they are read back from it when there is a digest to sign.
 */
#include <openssl/ec.h>
#include <openssl/rsa.h>
#include <string.h>

#include "operations.h"

#define HOST(kind, name, ID) P11A_HOST((kind)->signature, signature_##name, SIGNATURE_##ID)

enum {
    MAX_NAME = 64,
    SALT_DIGEST_AT_MOST = -4, /* RSA_PSS_SALTLEN_AUTO_DIGEST_MAX, from OpenSSL 3.1 */
};

struct signer {
    const struct p11a_kind *kind;
    struct p11a_host_operation *inner; /* always set up for a digest, never for a message */
    struct p11a_pkey *key;
    EVP_MD_CTX *message; /* NULL when the caller brings the digest */
};

struct scheme {
    int padding, salt;
    unsigned deterministic;
    char digest[MAX_NAME], mask_digest[MAX_NAME];
};

static void free_signer(struct signer *s)
{
    if (s == NULL)
        return;
    if (s->inner != NULL)
        HOST(s->kind, freectx, FREECTX)(s->inner);
    EVP_MD_CTX_free(s->message);
    p11a_pkey_free(s->key);
    OPENSSL_free(s);
}

/* Makes a signer, as a copy if there is an original. */
static struct signer *new_signer(const struct p11a_kind *kind, const struct signer *original)
{
    struct signer *s = OPENSSL_zalloc(sizeof *s);

    if (s == NULL)
        return NULL;
    s->kind = kind;
    s->key = original != NULL ? p11a_pkey_ref(original->key) : NULL;
    s->inner = original != NULL ? HOST(kind, dupctx, DUPCTX)(original->inner)
                                : HOST(kind, newctx, NEWCTX)(p11a_host_context(), NULL);
    bool ok = s->inner != NULL;
    if (ok && original != NULL && original->message != NULL)
        ok = (s->message = EVP_MD_CTX_new()) != NULL && EVP_MD_CTX_copy_ex(s->message, original->message);
    if (ok)
        return s;
    free_signer(s);
    return NULL;
}

static struct signer *copy_signer(const struct signer *s)
{
    return new_signer(s->kind, s);
}

static int get_params(struct signer *s, OSSL_PARAM params[])
{
    return HOST(s->kind, get_ctx_params, GET_CTX_PARAMS)(s->inner, params);
}

static int set_params(struct signer *s, const OSSL_PARAM params[])
{
    const char *digest = p11a_take_text(params, OSSL_SIGNATURE_PARAM_DIGEST);

    if (digest != NULL && s->message != NULL && !EVP_MD_is_a(EVP_MD_CTX_get0_md(s->message), digest))
        return p11a_raise("the digest cannot change once a message has been started");
    return HOST(s->kind, set_ctx_params, SET_CTX_PARAMS)(s->inner, params);
}

static bool read_scheme(struct signer *s, struct scheme *scheme)
{
    OSSL_PARAM rsa[] = {
        OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_DIGEST, scheme->digest, MAX_NAME),
        OSSL_PARAM_int(OSSL_SIGNATURE_PARAM_PAD_MODE, &scheme->padding),
        OSSL_PARAM_int(OSSL_SIGNATURE_PARAM_PSS_SALTLEN, &scheme->salt),
        OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_MGF1_DIGEST, scheme->mask_digest, MAX_NAME),
        OSSL_PARAM_END,
    };
    OSSL_PARAM other[] = {rsa[0], OSSL_PARAM_uint("nonce-type", &scheme->deterministic), OSSL_PARAM_END};

    *scheme = (struct scheme){0};
    return get_params(s, s->kind->algorithm == P11A_RSA ? rsa : other);
}

/* Starting */

static int start(struct signer *s, OSSL_FUNC_signature_sign_init_fn *init, struct p11a_pkey *key,
                 const OSSL_PARAM params[])
{
    p11a_pkey_hold(&s->key, key);
    EVP_MD_CTX_free(s->message);
    s->message = NULL;
    if (s->key == NULL)
        return p11a_raise("no key is set");
    return init(s->inner, s->key->inner, params);
}

static int sign_init(struct signer *s, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    return start(s, HOST(s->kind, sign_init, SIGN_INIT), key, params);
}

static int verify_init(struct signer *s, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    return start(s, HOST(s->kind, verify_init, VERIFY_INIT), key, params);
}

static int recover_init(struct signer *s, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    return start(s, HOST(s->kind, verify_recover_init, VERIFY_RECOVER_INIT), key, params);
}

/* With no name, it keeps the digest of the last message, or the one that the key demands. */
static bool start_message(struct signer *s, const char *digest)
{
    struct scheme scheme;

    if (digest != NULL && digest[0] != '\0') {
        const OSSL_PARAM params[] = {
            OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_DIGEST, (char *)digest, strlen(digest)), OSSL_PARAM_END};
        if (!set_params(s, params))
            return false;
    } else {
        if (!read_scheme(s, &scheme))
            return false;
        digest = scheme.digest;
    }

    EVP_MD *md = EVP_MD_fetch(p11a_host_library(), digest, NULL);
    bool ok = md != NULL && (s->message = EVP_MD_CTX_new()) != NULL && EVP_DigestInit_ex2(s->message, md, NULL);
    EVP_MD_free(md);
    if (!ok) {
        EVP_MD_CTX_free(s->message);
        s->message = NULL;
    }
    return ok;
}

static int sign_message_init(struct signer *s, const char *digest, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    return sign_init(s, key, params) && start_message(s, digest);
}

static int verify_message_init(struct signer *s, const char *digest, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    return verify_init(s, key, params) && start_message(s, digest);
}

/* Offloading */

static int32_t salt_size(const struct signer *s, enum p11a_verb verb, int salt, int digest_len)
{
    if (salt >= 0)
        return salt;
    if (salt == RSA_PSS_SALTLEN_DIGEST)
        return digest_len;
    if (verb == P11A_VERIFY && salt != RSA_PSS_SALTLEN_MAX)
        return P11A_SALT_AUTO;

    int longest = (p11a_pkey_int(s->key, OSSL_PKEY_PARAM_BITS) + 6) / 8 - digest_len - 2;
    return salt == SALT_DIGEST_AT_MOST && digest_len < longest ? digest_len : longest;
}

/* Completes an RSA request, or fails with a clause that says why the protocol cannot carry it. */
static bool describe_rsa(const struct signer *s, const struct scheme *scheme, struct p11a_request *request,
                         struct p11a_error *why)
{
    if (scheme->digest[0] != '\0' && (request->hash = p11a_host_hash(scheme->digest)) == P11A_HASH_NONE)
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
        request->size = salt_size(s, request->verb, scheme->salt, (int)request->input.len);
        if (scheme->mask_digest[0] != '\0' && strcmp(scheme->mask_digest, scheme->digest) != 0 &&
            (request->mgf_hash = p11a_host_hash(scheme->mask_digest)) == P11A_HASH_NONE)
            return p11a_fail(why, P11A_ERR_UNSUPPORTED, "the daemon does not know this MGF1 digest");
        return true;
    default:
        return p11a_fail(why, P11A_ERR_UNSUPPORTED, "the daemon does not offer X9.31 padding");
    }
}

static bool offload(struct signer *s, struct p11a_request *request, struct p11a_result *result,
                    struct p11a_error *error)
{
    struct scheme scheme;
    struct p11a_error why;

    if (!read_scheme(s, &scheme))
        return p11a_pkey_decline(s->key, request->verb, "the signature's parameters cannot be read", error);
    if (request->algorithm == P11A_RSA && !describe_rsa(s, &scheme, request, &why))
        return p11a_pkey_decline(s->key, request->verb, why.message, error);
    if (scheme.deterministic && request->verb == P11A_SIGN)
        return p11a_pkey_decline(s->key, request->verb, "the daemon does not make deterministic signatures", error);

    /* The daemon checks this for RSA; for the others it is not told the digest. */
    if (request->algorithm != P11A_RSA && s->message == NULL && scheme.digest[0] != '\0') {
        EVP_MD *md = EVP_MD_fetch(p11a_host_library(), scheme.digest, NULL);
        bool fits = md != NULL && (size_t)EVP_MD_get_size(md) == request->input.len;

        EVP_MD_free(md);
        if (!fits)
            return p11a_fail(error, P11A_ERR_INVALID, "%zu bytes is the wrong length for a %s digest",
                             request->input.len, scheme.digest);
    }
    return p11a_pkey_operate(s->key, request, result, error);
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

static int sign(struct signer *s, uint8_t *signature, size_t *len, size_t room, const uint8_t *digest,
                size_t digest_len)
{
    if (signature != NULL && p11a_pkey_offloads(s->key, P11A_SIGN)) {
        struct p11a_error error;
        struct p11a_request request = {
            .algorithm = s->kind->algorithm, .verb = P11A_SIGN, .input = {digest, digest_len}};
        uint8_t pair[P11A_MAX_PAIR];
        bool rsa = request.algorithm == P11A_RSA;
        struct p11a_result result = {.output = rsa ? signature : pair, .room = rsa ? room : sizeof pair};
        bool ok = offload(s, &request, &result, &error);

        if (ok && !rsa)
            return encode_pair((struct p11a_bytes){pair, result.len}, signature, len, room);
        if (ok)
            *len = result.len;
        if (ok || error.code != P11A_ERR_USE_HOST)
            return ok || p11a_raise_error(&error);
    }
    return HOST(s->kind, sign, SIGN)(s->inner, signature, len, room, digest, digest_len);
}

static int verify(struct signer *s, const uint8_t *signature, size_t len, const uint8_t *digest, size_t digest_len)
{
    if (p11a_pkey_offloads(s->key, P11A_VERIFY)) {
        struct p11a_error error;
        struct p11a_request request = {.algorithm = s->kind->algorithm, .verb = P11A_VERIFY,
                                       .input = {digest, digest_len}, .tag = {signature, len}};
        struct p11a_result result = {0};
        uint8_t pair[P11A_MAX_PAIR];
        bool parsed = len > 0;

        if (request.algorithm != P11A_RSA) {
            parsed = decode_pair(s->key, request.tag, pair, &request.tag.len);
            request.tag.data = pair;
        }
        /* What does not parse is the default provider's to refuse. */
        bool ok = parsed ? offload(s, &request, &result, &error) : p11a_use_host(&error);
        if (ok || error.code != P11A_ERR_USE_HOST)
            return ok || p11a_raise_error(&error);
    }
    return HOST(s->kind, verify, VERIFY)(s->inner, signature, len, digest, digest_len);
}

static int recover(struct signer *s, uint8_t *digest, size_t *digest_len, size_t room, const uint8_t *signature,
                   size_t len)
{
    return HOST(s->kind, verify_recover, VERIFY_RECOVER)(s->inner, digest, digest_len, room, signature, len);
}

/* Messages, which are always digested here */

static int update(struct signer *s, const uint8_t *data, size_t len)
{
    return s->message != NULL && EVP_DigestUpdate(s->message, data, len);
}

/* Works on a copy, since a caller may sign again without starting again. */
static bool digest_message(const struct signer *s, uint8_t digest[EVP_MAX_MD_SIZE], unsigned *len)
{
    EVP_MD_CTX *copy = EVP_MD_CTX_new();
    bool ok = copy != NULL && EVP_MD_CTX_copy_ex(copy, s->message) && EVP_DigestFinal_ex(copy, digest, len);

    EVP_MD_CTX_free(copy);
    return ok;
}

static int sign_message_final(struct signer *s, uint8_t *signature, size_t *len, size_t room)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned digest_len = 0;

    return (signature == NULL || digest_message(s, digest, &digest_len)) &&
           sign(s, signature, len, room, digest, digest_len);
}

static int verify_message_final(struct signer *s, const uint8_t *signature, size_t len)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    unsigned digest_len;

    return digest_message(s, digest, &digest_len) && verify(s, signature, len, digest, digest_len);
}

/* With this, OpenSSL does not copy the whole context for each handshake. */
static int sign_message(struct signer *s, uint8_t *signature, size_t *len, size_t room, const uint8_t *message,
                        size_t message_len)
{
    return (signature == NULL || update(s, message, message_len)) && sign_message_final(s, signature, len, room);
}

#define SIGNATURE(prefix, kind, ...)                                                                       \
    static struct signer *prefix##_new(void *provider, const char *properties)                             \
    {                                                                                                      \
        (void)provider, (void)properties;                                                                  \
        return new_signer(kind, NULL);                                                                     \
    }                                                                                                      \
    static const OSSL_PARAM *prefix##_gettable(struct signer *s, void *provider)                           \
    {                                                                                                      \
        (void)provider;                                                                                    \
        return HOST(kind, gettable_ctx_params, GETTABLE_CTX_PARAMS)(s ? s->inner : NULL, p11a_host_context()); \
    }                                                                                                      \
    static const OSSL_PARAM *prefix##_settable(struct signer *s, void *provider)                           \
    {                                                                                                      \
        (void)provider;                                                                                    \
        return HOST(kind, settable_ctx_params, SETTABLE_CTX_PARAMS)(s ? s->inner : NULL, p11a_host_context()); \
    }                                                                                                      \
    static const OSSL_DISPATCH prefix##_functions[] = {                                                    \
        P11A_FUNCTION(SIGNATURE_NEWCTX, prefix##_new),                                                     \
        P11A_FUNCTION(SIGNATURE_DUPCTX, copy_signer),                                                      \
        P11A_FUNCTION(SIGNATURE_FREECTX, free_signer),                                                     \
        P11A_FUNCTION(SIGNATURE_GET_CTX_PARAMS, get_params),                                               \
        P11A_FUNCTION(SIGNATURE_GETTABLE_CTX_PARAMS, prefix##_gettable),                                   \
        P11A_FUNCTION(SIGNATURE_SET_CTX_PARAMS, set_params),                                               \
        P11A_FUNCTION(SIGNATURE_SETTABLE_CTX_PARAMS, prefix##_settable),                                   \
        P11A_FUNCTION(SIGNATURE_SIGN_INIT, sign_init),                                                     \
        P11A_FUNCTION(SIGNATURE_SIGN, sign),                                                               \
        P11A_FUNCTION(SIGNATURE_VERIFY_INIT, verify_init),                                                 \
        P11A_FUNCTION(SIGNATURE_VERIFY, verify),                                                           \
        P11A_FUNCTION(SIGNATURE_DIGEST_SIGN_INIT, sign_message_init),                                      \
        P11A_FUNCTION(SIGNATURE_DIGEST_SIGN_UPDATE, update),                                               \
        P11A_FUNCTION(SIGNATURE_DIGEST_SIGN_FINAL, sign_message_final),                                    \
        P11A_FUNCTION(SIGNATURE_DIGEST_SIGN, sign_message),                                                \
        P11A_FUNCTION(SIGNATURE_DIGEST_VERIFY_INIT, verify_message_init),                                  \
        P11A_FUNCTION(SIGNATURE_DIGEST_VERIFY_UPDATE, update),                                             \
        P11A_FUNCTION(SIGNATURE_DIGEST_VERIFY_FINAL, verify_message_final),                                \
        __VA_ARGS__{0, NULL},                                                                              \
    }

SIGNATURE(rsa, &p11a_kinds[P11A_KIND_RSA], P11A_FUNCTION(SIGNATURE_VERIFY_RECOVER_INIT, recover_init),
          P11A_FUNCTION(SIGNATURE_VERIFY_RECOVER, recover), );
SIGNATURE(ecdsa, &p11a_kinds[P11A_KIND_EC], );
SIGNATURE(dsa, &p11a_kinds[P11A_KIND_DSA], );

const OSSL_DISPATCH *const p11a_signature_functions[P11A_KIND_COUNT] = {
    [P11A_KIND_RSA] = rsa_functions, [P11A_KIND_EC] = ecdsa_functions, [P11A_KIND_DSA] = dsa_functions};
