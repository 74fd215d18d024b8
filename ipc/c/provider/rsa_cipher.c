/*
 * RSA encryption and decryption. The host's context holds the parameters. It also
 * unpads what the daemon decrypts with a PEM key; see ossl/unpad.h.
 */
#include <openssl/err.h>
#include <string.h>

#include "operations.h"
#include "ossl/unpad.h"
#include "query.h"

#define HOST(name, ID) P11A_HOST(mirrors[0]->host, asym_cipher_##name, ASYM_CIPHER_##ID)

enum { MAX_NAME = 64 };

static const struct p11a_mirror *mirrors[1];

struct rsa_cipher {
    const struct p11a_host *host;
    struct p11a_host_operation *inner;
    struct p11a_pkey *key;
    bool can_unpad;   /* inner has the key's unpadder in place of the key */
    bool wants_error; /* the program has turned implicit rejection off */
};

/* Takes over state.inner, and adds a reference to its key. */
static struct rsa_cipher *wrap(struct rsa_cipher state)
{
    struct rsa_cipher *c = state.inner != NULL ? OPENSSL_memdup(&state, sizeof state) : NULL;

    if (c != NULL)
        p11a_pkey_ref(c->key);
    else if (state.inner != NULL)
        HOST(freectx, FREECTX)(state.inner);
    return c;
}

static struct rsa_cipher *new_cipher(const struct p11a_host *host)
{
    return wrap((struct rsa_cipher){.host = host, .inner = HOST(newctx, NEWCTX)(host->context)});
}

static struct rsa_cipher *copy_cipher(const struct rsa_cipher *c)
{
    struct rsa_cipher state = *c;

    state.inner = HOST(dupctx, DUPCTX)(c->inner);
    return wrap(state);
}

static void free_cipher(struct rsa_cipher *c)
{
    if (c == NULL)
        return;
    HOST(freectx, FREECTX)(c->inner);
    p11a_pkey_free(c->key);
    OPENSSL_free(c);
}

/* The default provider's RSA key is libcrypto's RSA structure, in every release that this has been tried with. */
static struct p11a_host_key *unpadder_of(struct p11a_pkey *key)
{
    struct p11a_host_key *unpadder = atomic_load(&key->unpadder);

    if (unpadder != NULL || OPENSSL_version_major() > 4)
        return unpadder;

    struct p11a_host_key *made = P11A_HOST(key->kind->keymgmt, keymgmt_dup, KEYMGMT_DUP)(key->inner, OSSL_KEYMGMT_SELECT_ALL);
    if (made != NULL && p11a_make_unpadder((struct rsa_st *)made, (struct rsa_st *)key->inner) &&
        atomic_compare_exchange_strong(&key->unpadder, &unpadder, made))
        return made;
    P11A_HOST(key->kind->keymgmt, keymgmt_free, KEYMGMT_FREE)(made);
    return unpadder;
}

/* This refuses when the parameter is set, and not later: CMS asks for errors, and goes on if it is refused. */
static bool note_rejection(struct rsa_cipher *c, const OSSL_PARAM params[])
{
    const OSSL_PARAM *param = OSSL_PARAM_locate_const(params, OSSL_ASYM_CIPHER_PARAM_IMPLICIT_REJECTION);
    unsigned implicit;

    if (param == NULL || c->key == NULL)
        return true;
    ERR_set_mark();
    bool is_number = OSSL_PARAM_get_uint(param, &implicit);
    ERR_pop_to_mark();
    if (is_number && !implicit && c->key->named != NULL)
        return p11a_raise("a named key always answers bad padding with a substitute: leave implicit rejection on");
    if (is_number)
        c->wants_error = !implicit;
    return true;
}

static int encrypt_init(struct rsa_cipher *c, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    p11a_pkey_hold(&c->key, key);
    return c->key != NULL && HOST(encrypt_init, ENCRYPT_INIT)(c->inner, c->key->inner, params);
}

static int decrypt_init(struct rsa_cipher *c, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    p11a_pkey_hold(&c->key, key);
    if (c->key == NULL)
        return 0;

    struct p11a_host_key *unpadder =
        c->key->named == NULL && p11a_pkey_offloads(c->key, P11A_DECRYPT) ? unpadder_of(c->key) : NULL;
    c->can_unpad = unpadder != NULL;
    c->wants_error = false;
    return note_rejection(c, params) &&
           HOST(decrypt_init, DECRYPT_INIT)(c->inner, c->can_unpad ? unpadder : c->key->inner, params);
}

static int get_params(struct rsa_cipher *c, OSSL_PARAM params[])
{
    return HOST(get_ctx_params, GET_CTX_PARAMS)(c->inner, params);
}

static int set_params(struct rsa_cipher *c, const OSSL_PARAM params[])
{
    return note_rejection(c, params) && HOST(set_ctx_params, SET_CTX_PARAMS)(c->inner, params);
}

static const OSSL_PARAM *gettable(struct rsa_cipher *c, const struct p11a_host *host)
{
    return HOST(gettable_ctx_params, GETTABLE_CTX_PARAMS)(c != NULL ? c->inner : NULL, host->context);
}

static const OSSL_PARAM *settable(struct rsa_cipher *c, const struct p11a_host *host)
{
    return HOST(settable_ctx_params, SETTABLE_CTX_PARAMS)(c != NULL ? c->inner : NULL, host->context);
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
    request->hash = p11a_host_hash(c->host, digest[0] != '\0' ? digest : "SHA1", NULL);
    request->mgf_hash = mask_digest[0] != '\0' ? p11a_host_hash(c->host, mask_digest, NULL) : request->hash;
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

/* The daemon does the whole of it, padding included. */
static bool transform(struct rsa_cipher *c, enum p11a_verb verb, struct p11a_bytes input, struct p11a_result *result,
                      struct p11a_error *error)
{
    struct p11a_error why;
    struct p11a_request request = {.algorithm = P11A_RSA, .verb = verb, .input = input};
    uint8_t versions[4];

    return describe(c, &request, versions, &why) ? p11a_pkey_operate(c->key, &request, result, error)
                                                 : p11a_pkey_decline(c->key, verb, why.message, error);
}

static int rsa_encrypt(struct rsa_cipher *c, uint8_t *output, size_t *len, size_t room, const uint8_t *input,
                       size_t input_len)
{
    struct p11a_error error;
    struct p11a_result result = {.output = output, .room = room};

    if (output != NULL && p11a_pkey_offloads(c->key, P11A_ENCRYPT)) {
        if (transform(c, P11A_ENCRYPT, (struct p11a_bytes){input, input_len}, &result, &error)) {
            *len = result.len;
            return 1;
        }
        if (error.code != P11A_ERR_USE_HOST)
            return p11a_raise_error(&error);
    }
    return HOST(encrypt, ENCRYPT)(c->inner, output, len, room, input, input_len);
}

static bool host_unpads(struct rsa_cipher *c)
{
    int padding = 0;
    OSSL_PARAM params[] = {OSSL_PARAM_int(OSSL_ASYM_CIPHER_PARAM_PAD_MODE, &padding), OSSL_PARAM_END};

    if (c->key->named != NULL || !get_params(c, params))
        return false;
    if (padding == RSA_PKCS1_PADDING)
        return c->wants_error || p11a_ossl_host_unpads();
    /* A token without raw RSA can take the other paddings, whose results do not depend on who removes them. */
    return c->can_unpad && p11a_ossl_host_unpads() && !p11a_daemon().no_raw_rsa;
}

static bool decrypt_raw(struct rsa_cipher *c, struct p11a_bytes input, struct p11a_result *result, struct p11a_error *error)
{
    const struct p11a_request request = {.algorithm = P11A_RSA, .verb = P11A_DECRYPT, .input = input};

    return c->can_unpad ? p11a_pkey_operate(c->key, &request, result, error)
                        : p11a_pkey_decline(c->key, P11A_DECRYPT, "this OpenSSL cannot unpad the daemon's result", error);
}

static int rsa_decrypt(struct rsa_cipher *c, uint8_t *output, size_t *len, size_t room, const uint8_t *input,
                       size_t input_len)
{
    if (output == NULL || !p11a_pkey_offloads(c->key, P11A_DECRYPT))
        return HOST(decrypt, DECRYPT)(c->inner, output, len, room, input, input_len);

    struct p11a_error error;
    uint8_t block[P11A_MAX_MODULUS];
    size_t width = (size_t)p11a_pkey_int(c->key, OSSL_PKEY_PARAM_MAX_SIZE);
    struct p11a_bytes widened = p11a_widen((struct p11a_bytes){input, input_len}, width, block);
    bool raw = host_unpads(c);
    struct p11a_result result = {.output = block, .room = sizeof block};
    bool ok = raw && decrypt_raw(c, widened, &result, &error);

    /* A process's first request may be how it learns that the daemon has no raw RSA. */
    if (!ok && (!raw || (error.code != P11A_ERR_USE_HOST && !host_unpads(c)))) {
        raw = false;
        result = (struct p11a_result){.output = output, .room = room};
        ok = transform(c, P11A_DECRYPT, widened, &result, &error);
    }
    if (!ok && !p11a_pkey_is_left_to_host(c->key, P11A_DECRYPT, &error))
        return p11a_raise_error(&error);
    if (ok && !raw) {
        *len = result.len;
        return 1;
    }
    if (ok)
        p11a_unpad_next((struct p11a_bytes){block, result.len});
    int status = HOST(decrypt, DECRYPT)(c->inner, output, len, room, input, input_len);
    p11a_unpad_done();
    OPENSSL_cleanse(block, sizeof block);
    return status;
}

static struct p11a_slot_functions of_slot(size_t slot)
{
    (void)slot;
    return (struct p11a_slot_functions){0};
}

static const OSSL_DISPATCH shared[] = {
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

const struct p11a_operation p11a_rsa_cipher_operation = {
    .id = OSSL_OP_ASYM_CIPHER, .shared = shared, .of_slot = of_slot, .slots = 1, .mirrors = mirrors};
