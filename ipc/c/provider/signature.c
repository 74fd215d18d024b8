/*
 * Signature contexts. The host's context gets every call, so its parameters,
 * errors and rules of order are the program's, and work that is not offloaded
 * only passes through.
 *
 * A message that is offloaded is digested here, and the host's context goes
 * through the same calls with no data and nowhere to put a result. scheme.h then
 * signs or verifies the digest. Where the message is signed whole, whole.h takes it instead.
 */
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>

#include "operations.h"
#include "query.h"
#include "scheme.h"
#include "whole.h"

#define HOST(mirror, name, ID) P11A_HOST((mirror)->host, signature_##name, SIGNATURE_##ID)

/* One of the host's functions that have the same type as the one named. */
#define HOST_LIKE(s, name, id) OSSL_FUNC_signature_##name(p11a_host_function((s)->mirror->host, id))

struct signer {
    const struct p11a_mirror *mirror;
    const struct p11a_host *host;
    struct p11a_host_operation *inner;
    char *query;
    struct p11a_pkey *key;
    struct p11a_whole *whole; /* NULL unless a named key signs whole messages */
    bool offloaded;           /* the work is on a digest, and meant for the daemon */
    EVP_MD_CTX *message; /* NULL unless a message is offloaded */
    uint8_t *signature;  /* what an offloaded message is to be verified against, if a parameter gave it */
    size_t signature_len;
};

static const uint8_t nothing[1];

static void free_signer(struct signer *s)
{
    if (s == NULL)
        return;
    if (s->inner != NULL)
        HOST(s->mirror, freectx, FREECTX)(s->inner);
    EVP_MD_CTX_free(s->message);
    p11a_whole_free(s->whole);
    p11a_pkey_free(s->key);
    OPENSSL_free(s->signature);
    free(s->query);
    OPENSSL_free(s);
}

static struct signer *new_signer(const struct p11a_mirror *mirror, const struct p11a_host *host, const char *query)
{
    struct signer *s = OPENSSL_zalloc(sizeof *s);

    if (s == NULL)
        return NULL;
    s->mirror = mirror;
    s->host = host;
    if ((s->query = p11a_host_query(query)) != NULL &&
        (s->inner = HOST(mirror, newctx, NEWCTX)(host->context, s->query[0] != '\0' ? s->query : NULL)) != NULL)
        return s;
    free_signer(s);
    return NULL;
}

static bool keep_signature(struct signer *s, const uint8_t *signature, size_t len)
{
    OPENSSL_free(s->signature);
    s->signature = len > 0 ? OPENSSL_memdup(signature, len) : NULL;
    s->signature_len = s->signature != NULL ? len : 0;
    return s->signature_len == len;
}

static struct signer *copy_signer(const struct signer *original)
{
    struct signer *s = OPENSSL_zalloc(sizeof *s);

    if (s == NULL)
        return NULL;
    *s = (struct signer){.mirror = original->mirror, .host = original->host, .key = p11a_pkey_ref(original->key),
                         .offloaded = original->offloaded};
    if ((s->query = strdup(original->query)) != NULL &&
        (s->inner = HOST(s->mirror, dupctx, DUPCTX)(original->inner)) != NULL &&
        keep_signature(s, original->signature, original->signature_len) &&
        (original->whole == NULL || (s->whole = p11a_whole_copy(original->whole)) != NULL) &&
        (original->message == NULL ||
         ((s->message = EVP_MD_CTX_new()) != NULL && EVP_MD_CTX_copy_ex(s->message, original->message))))
        return s;
    free_signer(s);
    return NULL;
}

/* Parameters */

static int get_params(struct signer *s, OSSL_PARAM params[])
{
    return HOST(s->mirror, get_ctx_params, GET_CTX_PARAMS)(s->inner, params);
}

/* Follows parameters that the host's context has accepted. */
static bool note_params(struct signer *s, const OSSL_PARAM params[])
{
    if (s->whole != NULL)
        return p11a_whole_set_params(s->whole, params);
    if (!s->offloaded)
        return true;

    const OSSL_PARAM *signature = OSSL_PARAM_locate_const(params, OSSL_SIGNATURE_PARAM_SIGNATURE);
    const char *properties = p11a_take_text(params, OSSL_SIGNATURE_PARAM_PROPERTIES);

    if (properties != NULL && OSSL_PARAM_locate_const(params, OSSL_SIGNATURE_PARAM_DIGEST) != NULL) {
        char *query = p11a_host_query(properties);

        if (query == NULL)
            return false;
        free(s->query);
        s->query = query;
    }
    return signature == NULL || signature->data_type != OSSL_PARAM_OCTET_STRING || signature->data == NULL ||
           keep_signature(s, signature->data, signature->data_size);
}

static int set_params(struct signer *s, const OSSL_PARAM params[])
{
    return HOST(s->mirror, set_ctx_params, SET_CTX_PARAMS)(s->inner, params) && note_params(s, params);
}

static int get_digest_params(struct signer *s, OSSL_PARAM params[])
{
    return s->message != NULL ? EVP_MD_CTX_get_params(s->message, params)
                              : HOST(s->mirror, get_ctx_md_params, GET_CTX_MD_PARAMS)(s->inner, params);
}

static int set_digest_params(struct signer *s, const OSSL_PARAM params[])
{
    return s->message != NULL ? EVP_MD_CTX_set_params(s->message, params)
                              : HOST(s->mirror, set_ctx_md_params, SET_CTX_MD_PARAMS)(s->inner, params);
}

static const OSSL_PARAM *gettable_digest_params(struct signer *s)
{
    return HOST(s->mirror, gettable_ctx_md_params, GETTABLE_CTX_MD_PARAMS)(s->inner);
}

static const OSSL_PARAM *settable_digest_params(struct signer *s)
{
    return HOST(s->mirror, settable_ctx_md_params, SETTABLE_CTX_MD_PARAMS)(s->inner);
}

static bool read_scheme(struct signer *s, struct p11a_scheme *scheme)
{
    *scheme = (struct p11a_scheme){.host = s->host, .query = s->query, .key = s->key};
    return p11a_scheme_read(scheme, s->mirror->host, s->inner);
}

/* Starting */

/* A NULL key keeps the last one. A verb of 0 is never offloaded. */
static bool take_key(struct signer *s, struct p11a_pkey *key, enum p11a_verb verb)
{
    bool has_same_key = key == NULL || key == s->key;

    p11a_pkey_hold(&s->key, key);
    EVP_MD_CTX_free(s->message);
    s->message = NULL;

    bool for_daemon = verb != 0 && s->key != NULL && p11a_pkey_offloads(s->key, verb);
    bool is_whole = for_daemon && p11a_algorithms[s->key->kind->algorithm].signature_size != 0;
    s->offloaded = for_daemon && !is_whole;
    if (is_whole && has_same_key && s->whole != NULL) {
        p11a_whole_restart(s->whole);
        return true;
    }
    p11a_whole_free(s->whole);
    s->whole = is_whole ? p11a_whole_new(s->host, s->key) : NULL;
    return !is_whole || s->whole != NULL;
}

static struct p11a_host_key *inner_of(const struct p11a_pkey *key)
{
    return key != NULL ? key->inner : NULL;
}

static bool start(struct signer *s, int id, enum p11a_verb verb, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    return take_key(s, key, verb) && HOST_LIKE(s, sign_init, id)(s->inner, inner_of(key), params) && note_params(s, params);
}

/* Follows the start of a message in the host's context, with the digest that it chose. */
static bool start_message(struct signer *s, const OSSL_PARAM params[])
{
    struct p11a_scheme scheme;

    if (!s->offloaded)
        return true;

    EVP_MD *md = read_scheme(s, &scheme) ? EVP_MD_fetch(s->host->library, scheme.digest, s->query) : NULL;
    bool ok = md != NULL && (s->message = EVP_MD_CTX_new()) != NULL && EVP_DigestInit_ex2(s->message, md, params);

    EVP_MD_free(md);
    return ok;
}

static int sign_init(struct signer *s, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    return start(s, OSSL_FUNC_SIGNATURE_SIGN_INIT, P11A_SIGN, key, params);
}

static int verify_init(struct signer *s, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    return start(s, OSSL_FUNC_SIGNATURE_VERIFY_INIT, P11A_VERIFY, key, params);
}

static int recover_init(struct signer *s, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    return start(s, OSSL_FUNC_SIGNATURE_VERIFY_RECOVER_INIT, 0, key, params);
}

static int sign_message_init(struct signer *s, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    return start(s, OSSL_FUNC_SIGNATURE_SIGN_MESSAGE_INIT, P11A_SIGN, key, params) && start_message(s, params);
}

static int verify_message_init(struct signer *s, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    return start(s, OSSL_FUNC_SIGNATURE_VERIFY_MESSAGE_INIT, P11A_VERIFY, key, params) && start_message(s, params);
}

static int digest_sign_init(struct signer *s, const char *digest, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    return take_key(s, key, P11A_SIGN) &&
           HOST(s->mirror, digest_sign_init, DIGEST_SIGN_INIT)(s->inner, digest, inner_of(key), params) &&
           note_params(s, params) && start_message(s, params);
}

static int digest_verify_init(struct signer *s, const char *digest, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    return take_key(s, key, P11A_VERIFY) &&
           HOST(s->mirror, digest_verify_init, DIGEST_VERIFY_INIT)(s->inner, digest, inner_of(key), params) &&
           note_params(s, params) && start_message(s, params);
}

/* A message's data */

static int update(struct signer *s, int id, const uint8_t *data, size_t len)
{
    OSSL_FUNC_signature_digest_sign_update_fn *on_host = HOST_LIKE(s, digest_sign_update, id);

    if (s->whole != NULL)
        return p11a_whole_update(s->whole, (struct p11a_bytes){data, len});
    if (s->message == NULL)
        return on_host(s->inner, data, len);
    return on_host(s->inner, nothing, 0) && EVP_DigestUpdate(s->message, data, len);
}

#define UPDATE(name, ID)                                               \
    static int name(struct signer *s, const uint8_t *data, size_t len) \
    {                                                                  \
        return update(s, OSSL_FUNC_SIGNATURE_##ID, data, len);         \
    }
UPDATE(digest_sign_update, DIGEST_SIGN_UPDATE)
UPDATE(digest_verify_update, DIGEST_VERIFY_UPDATE)
UPDATE(sign_message_update, SIGN_MESSAGE_UPDATE)
UPDATE(verify_message_update, VERIFY_MESSAGE_UPDATE)

/* Turns the last data of a message into its digest. Without a message, *input is the digest already. */
static bool finish_message(struct signer *s, struct p11a_bytes *input, uint8_t digest[EVP_MAX_MD_SIZE])
{
    unsigned len;

    if (s->message == NULL)
        return true;
    if ((input->len > 0 && !EVP_DigestUpdate(s->message, input->data, input->len)) ||
        !EVP_DigestFinal_ex(s->message, digest, &len))
        return false;
    *input = (struct p11a_bytes){digest, len};
    return true;
}

/* Signing */

/* Only the function named sign takes input. */
static int sign_on_host(struct signer *s, int id, uint8_t *signature, size_t *len, size_t room, struct p11a_bytes input)
{
    if (id == OSSL_FUNC_SIGNATURE_SIGN)
        return HOST(s->mirror, sign, SIGN)(s->inner, signature, len, room, input.data, input.len);
    return HOST_LIKE(s, digest_sign_final, id)(s->inner, signature, len, room);
}

static int finish_signing(struct signer *s, int id, uint8_t *signature, size_t *len, size_t room, struct p11a_bytes input)
{
    struct p11a_scheme scheme;
    uint8_t digest[EVP_MAX_MD_SIZE];
    size_t needed = 0;

    if (s->whole != NULL)
        return p11a_whole_sign(s->whole, input, signature, len, room);
    if (!s->offloaded || signature == NULL)
        return sign_on_host(s, id, signature, len, room, input);
    /* Asking for the size fails where signing would be out of order, and too little room is the host's to refuse. */
    if (sign_on_host(s, id, NULL, &needed, 0, input) <= 0)
        return 0;
    if (room < needed) {
        sign_on_host(s, id, signature, len, room, input);
        finish_message(s, &input, digest);
        return 0;
    }
    if (s->message != NULL) {
        ERR_set_mark();
        sign_on_host(s, id, signature, &needed, 0, (struct p11a_bytes){nothing, 0});
        ERR_pop_to_mark();
    }
    if (!finish_message(s, &input, digest) || !read_scheme(s, &scheme))
        return 0;
    return p11a_scheme_sign(&scheme, input, signature, len, room);
}

static int sign(struct signer *s, uint8_t *signature, size_t *len, size_t room, const uint8_t *input, size_t input_len)
{
    return finish_signing(s, OSSL_FUNC_SIGNATURE_SIGN, signature, len, room, (struct p11a_bytes){input, input_len});
}

static int digest_sign_final(struct signer *s, uint8_t *signature, size_t *len, size_t room)
{
    return finish_signing(s, OSSL_FUNC_SIGNATURE_DIGEST_SIGN_FINAL, signature, len, room, (struct p11a_bytes){0});
}

static int sign_message_final(struct signer *s, uint8_t *signature, size_t *len, size_t room)
{
    return finish_signing(s, OSSL_FUNC_SIGNATURE_SIGN_MESSAGE_FINAL, signature, len, room, (struct p11a_bytes){0});
}

static int digest_sign(struct signer *s, uint8_t *signature, size_t *len, size_t room, const uint8_t *input, size_t input_len)
{
    if (s->whole != NULL)
        return p11a_whole_sign(s->whole, (struct p11a_bytes){input, input_len}, signature, len, room);
    if (s->offloaded)
        return (signature == NULL || digest_sign_update(s, input, input_len)) && digest_sign_final(s, signature, len, room);
    return HOST(s->mirror, digest_sign, DIGEST_SIGN)(s->inner, signature, len, room, input, input_len);
}

/* Verifying */

static int verify_on_host(struct signer *s, int id, struct p11a_bytes signature, struct p11a_bytes input)
{
    if (id == OSSL_FUNC_SIGNATURE_VERIFY)
        return HOST(s->mirror, verify, VERIFY)(s->inner, signature.data, signature.len, input.data, input.len);
    if (id == OSSL_FUNC_SIGNATURE_DIGEST_VERIFY_FINAL)
        return HOST(s->mirror, digest_verify_final, DIGEST_VERIFY_FINAL)(s->inner, signature.data, signature.len);
    return HOST(s->mirror, verify_message_final, VERIFY_MESSAGE_FINAL)(s->inner);
}

/*
 * Ends the host's empty message with a signature that cannot be parsed, and gives
 * what this call returns for one. False if the call is out of order.
 */
static bool end_on_host(struct signer *s, int id, int *for_malformed)
{
    const OSSL_PARAM malformed[] = {
        OSSL_PARAM_octet_string(OSSL_SIGNATURE_PARAM_SIGNATURE, (uint8_t *)nothing, sizeof nothing), OSSL_PARAM_END};
    unsigned long before = ERR_peek_last_error();

    ERR_set_mark();
    if (id == OSSL_FUNC_SIGNATURE_VERIFY_MESSAGE_FINAL)
        HOST(s->mirror, set_ctx_params, SET_CTX_PARAMS)(s->inner, malformed);
    int status = verify_on_host(s, id, (struct p11a_bytes){nothing, sizeof nothing}, (struct p11a_bytes){nothing, 0});
    unsigned long error = ERR_peek_last_error();

    *for_malformed = status < 0 ? status : 0;
    if (error != before && (error == ERR_PACK(ERR_LIB_PROV, 0, PROV_R_FINAL_CALL_OUT_OF_ORDER) ||
                            error == ERR_PACK(ERR_LIB_PROV, 0, PROV_R_ONESHOT_CALL_OUT_OF_ORDER))) {
        ERR_clear_last_mark();
        return false;
    }
    ERR_pop_to_mark();
    return true;
}

static int finish_verifying(struct signer *s, int id, struct p11a_bytes signature, struct p11a_bytes input)
{
    struct p11a_scheme scheme;
    uint8_t digest[EVP_MAX_MD_SIZE];
    int for_malformed = -1;

    if (!s->offloaded)
        return verify_on_host(s, id, signature, input);
    /* The host refuses this in its own way. It has not seen the message, so nothing it says may pass for success. */
    if (signature.len == 0)
        return verify_on_host(s, id, signature, input) < 0 ? -1 : 0;
    if ((s->message != NULL && !end_on_host(s, id, &for_malformed)) || !finish_message(s, &input, digest) ||
        !read_scheme(s, &scheme))
        return 0;

    int status = p11a_scheme_verify(&scheme, input, signature);
    return status < 0 ? for_malformed : status;
}

static int verify(struct signer *s, const uint8_t *signature, size_t len, const uint8_t *input, size_t input_len)
{
    return finish_verifying(s, OSSL_FUNC_SIGNATURE_VERIFY, (struct p11a_bytes){signature, len},
                            (struct p11a_bytes){input, input_len});
}

static int digest_verify_final(struct signer *s, const uint8_t *signature, size_t len)
{
    return finish_verifying(s, OSSL_FUNC_SIGNATURE_DIGEST_VERIFY_FINAL, (struct p11a_bytes){signature, len},
                            (struct p11a_bytes){0});
}

static int verify_message_final(struct signer *s)
{
    return finish_verifying(s, OSSL_FUNC_SIGNATURE_VERIFY_MESSAGE_FINAL,
                            (struct p11a_bytes){s->signature, s->signature_len}, (struct p11a_bytes){0});
}

static int digest_verify(struct signer *s, const uint8_t *signature, size_t len, const uint8_t *input, size_t input_len)
{
    if (s->offloaded)
        return digest_verify_update(s, input, input_len) ? digest_verify_final(s, signature, len) : -1;
    return HOST(s->mirror, digest_verify, DIGEST_VERIFY)(s->inner, signature, len, input, input_len);
}

static int recover(struct signer *s, uint8_t *digest, size_t *digest_len, size_t room, const uint8_t *signature,
                   size_t len)
{
    return HOST(s->mirror, verify_recover, VERIFY_RECOVER)(s->inner, digest, digest_len, room, signature, len);
}

static const struct p11a_mirror *mirrors[64];

#define SLOT(n)                                                                                                \
    static struct signer *new_##n(const struct p11a_host *host, const char *query)                             \
    {                                                                                                          \
        return new_signer(mirrors[n], host, query);                                                            \
    }                                                                                                          \
    static const OSSL_PARAM *gettable_##n(struct signer *s, const struct p11a_host *host)                      \
    {                                                                                                          \
        return HOST(mirrors[n], gettable_ctx_params, GETTABLE_CTX_PARAMS)(s ? s->inner : NULL, host->context); \
    }                                                                                                          \
    static const OSSL_PARAM *settable_##n(struct signer *s, const struct p11a_host *host)                      \
    {                                                                                                          \
        return HOST(mirrors[n], settable_ctx_params, SETTABLE_CTX_PARAMS)(s ? s->inner : NULL, host->context); \
    }
P11A_64_SLOTS(SLOT, 0)

static struct p11a_slot_functions of_slot(size_t slot)
{
#define CASE(n)                                                        \
    case n:                                                            \
        return (struct p11a_slot_functions){{                          \
            P11A_FUNCTION(SIGNATURE_NEWCTX, new_##n),                  \
            P11A_FUNCTION(SIGNATURE_GETTABLE_CTX_PARAMS, gettable_##n), \
            P11A_FUNCTION(SIGNATURE_SETTABLE_CTX_PARAMS, settable_##n), \
        }};
    switch (slot) {
        P11A_64_SLOTS(CASE, 0)
    }
    return (struct p11a_slot_functions){0};
}

static const OSSL_DISPATCH shared[] = {
    P11A_FUNCTION(SIGNATURE_DUPCTX, copy_signer),
    P11A_FUNCTION(SIGNATURE_FREECTX, free_signer),
    P11A_FUNCTION(SIGNATURE_GET_CTX_PARAMS, get_params),
    P11A_FUNCTION(SIGNATURE_SET_CTX_PARAMS, set_params),
    P11A_FUNCTION(SIGNATURE_GET_CTX_MD_PARAMS, get_digest_params),
    P11A_FUNCTION(SIGNATURE_SET_CTX_MD_PARAMS, set_digest_params),
    P11A_FUNCTION(SIGNATURE_GETTABLE_CTX_MD_PARAMS, gettable_digest_params),
    P11A_FUNCTION(SIGNATURE_SETTABLE_CTX_MD_PARAMS, settable_digest_params),
    P11A_FUNCTION(SIGNATURE_SIGN_INIT, sign_init),
    P11A_FUNCTION(SIGNATURE_SIGN, sign),
    P11A_FUNCTION(SIGNATURE_VERIFY_INIT, verify_init),
    P11A_FUNCTION(SIGNATURE_VERIFY, verify),
    P11A_FUNCTION(SIGNATURE_VERIFY_RECOVER_INIT, recover_init),
    P11A_FUNCTION(SIGNATURE_VERIFY_RECOVER, recover),
    P11A_FUNCTION(SIGNATURE_DIGEST_SIGN_INIT, digest_sign_init),
    P11A_FUNCTION(SIGNATURE_DIGEST_SIGN_UPDATE, digest_sign_update),
    P11A_FUNCTION(SIGNATURE_DIGEST_SIGN_FINAL, digest_sign_final),
    P11A_FUNCTION(SIGNATURE_DIGEST_SIGN, digest_sign),
    P11A_FUNCTION(SIGNATURE_DIGEST_VERIFY, digest_verify),
    P11A_FUNCTION(SIGNATURE_DIGEST_VERIFY_INIT, digest_verify_init),
    P11A_FUNCTION(SIGNATURE_DIGEST_VERIFY_UPDATE, digest_verify_update),
    P11A_FUNCTION(SIGNATURE_DIGEST_VERIFY_FINAL, digest_verify_final),
    P11A_FUNCTION(SIGNATURE_SIGN_MESSAGE_INIT, sign_message_init),
    P11A_FUNCTION(SIGNATURE_SIGN_MESSAGE_UPDATE, sign_message_update),
    P11A_FUNCTION(SIGNATURE_SIGN_MESSAGE_FINAL, sign_message_final),
    P11A_FUNCTION(SIGNATURE_VERIFY_MESSAGE_INIT, verify_message_init),
    P11A_FUNCTION(SIGNATURE_VERIFY_MESSAGE_UPDATE, verify_message_update),
    P11A_FUNCTION(SIGNATURE_VERIFY_MESSAGE_FINAL, verify_message_final),
    {0, NULL},
};

const struct p11a_operation p11a_signature_operation = {
    .id = OSSL_OP_SIGNATURE,
    .shared = shared,
    .of_slot = of_slot,
    .borrowed = {OSSL_FUNC_SIGNATURE_QUERY_KEY_TYPES},
    .slots = sizeof mirrors / sizeof *mirrors,
    .mirrors = mirrors,
};
