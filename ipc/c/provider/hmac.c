/* HMAC. The host's is keyed alongside the daemon's, and takes over any message that the daemon does not. */
#include <stdlib.h>

#include "operations.h"
#include "ossl/bulk.h"
#include "query.h"

#define HOST(name, ID) P11A_HOST(host_hmac(), mac_##name, MAC_##ID)

static const OSSL_ALGORITHM *host_hmac(void)
{
    static _Atomic(const OSSL_ALGORITHM *) found;

    if (found == NULL)
        found = p11a_host_algorithm(OSSL_OP_MAC, "HMAC");
    return found;
}

struct hmac {
    const struct p11a_host *provider;
    struct p11a_host_operation *host;
    enum p11a_algorithm algorithm; /* 0 unless the digest is offloaded */
    uint8_t *key;
    size_t key_len;
    struct p11a_digest *remote; /* NULL while the host has the message */
    bool failed;                /* an update failed, so the message must never give a result */
};

static void free_hmac(struct hmac *h)
{
    if (h == NULL)
        return;
    if (h->host != NULL)
        HOST(freectx, FREECTX)(h->host);
    p11a_digest_free(h->remote);
    OPENSSL_clear_free(h->key, h->key_len);
    OPENSSL_free(h);
}

static struct hmac *new_hmac(const struct p11a_host *provider)
{
    struct hmac *h = OPENSSL_memdup(&(struct hmac){.provider = provider}, sizeof *h);

    if (h != NULL && (h->host = HOST(newctx, NEWCTX)(provider->context)) != NULL)
        return h;
    free_hmac(h);
    return NULL;
}

static bool keep_key(struct hmac *h, const uint8_t *key, size_t len)
{
    OPENSSL_clear_free(h->key, h->key_len);
    h->key = len > 0 ? OPENSSL_memdup(key, len) : NULL;
    h->key_len = h->key != NULL ? len : 0;
    h->failed = h->key_len != len;
    return !h->failed;
}

static struct hmac *copy_hmac(struct hmac *h)
{
    struct p11a_error error;
    const struct hmac blank = {.provider = h->provider, .algorithm = h->algorithm};
    struct hmac *copy = h->failed ? NULL : OPENSSL_memdup(&blank, sizeof blank);

    if (copy != NULL && (copy->host = HOST(dupctx, DUPCTX)(h->host)) != NULL && keep_key(copy, h->key, h->key_len) &&
        (h->remote == NULL || p11a_digest_copy(h->remote, &copy->remote, &error) ||
         p11a_raise_error(&error)))
        return copy;
    free_hmac(copy);
    return NULL;
}

static bool begin_message(struct hmac *h)
{
    p11a_digest_free(h->remote);
    h->remote = h->algorithm != 0 ? p11a_digest_new(h->algorithm, (struct p11a_bytes){h->key, h->key_len}) : NULL;
    h->failed = h->algorithm != 0 && h->remote == NULL;
    return !h->failed;
}

/* Succeeds if the failure only moved the message to the host. */
static bool recover(struct hmac *h, const struct p11a_error *error)
{
    if (error->code != P11A_ERR_USE_HOST) {
        h->failed = true;
        return p11a_raise_error(error);
    }
    struct p11a_bytes held = p11a_digest_held(h->remote);

    h->failed = held.len > 0 && !HOST(update, UPDATE)(h->host, held.data, held.len);
    p11a_digest_free(h->remote);
    h->remote = NULL;
    return !h->failed;
}

static enum p11a_algorithm algorithm_for(const struct hmac *h, const char *digest)
{
    enum p11a_algorithm algorithm = p11a_hashes[p11a_host_hash(h->provider, digest, NULL)].hmac;

    return p11a_ossl_offloads(algorithm, P11A_DIGEST) ? algorithm : 0;
}

/* Follows parameters that the host's context has accepted. */
static bool note_params(struct hmac *h, const OSSL_PARAM params[])
{
    const OSSL_PARAM *key = OSSL_PARAM_locate_const(params, OSSL_MAC_PARAM_KEY);
    const char *digest = p11a_take_text(params, OSSL_MAC_PARAM_DIGEST);

    if (digest != NULL)
        h->algorithm = algorithm_for(h, digest);
    return key == NULL || (keep_key(h, key->data, key->data_size) && begin_message(h));
}

/* libssl sets a record's size when the MAC's time must not show its padding, which only the host can promise. */
static bool note_record(struct hmac *h, const OSSL_PARAM params[])
{
    struct p11a_error error;

    if (h->remote == NULL || OSSL_PARAM_locate_const(params, OSSL_MAC_PARAM_TLS_DATA_SIZE) == NULL)
        return true;
    p11a_ossl_decline(h->algorithm, P11A_DIGEST, "a CBC record needs a constant-time MAC", &error);
    return recover(h, &error);
}

/* The host's digest must not be ours, or a message that falls back would come to the daemon after all. */
static bool set_on_host(struct hmac *h, const OSSL_PARAM params[])
{
    if (OSSL_PARAM_locate_const(params, OSSL_MAC_PARAM_DIGEST) == NULL)
        return params == NULL || HOST(set_ctx_params, SET_CTX_PARAMS)(h->host, params);

    char *query = p11a_host_query(p11a_take_text(params, OSSL_MAC_PARAM_PROPERTIES));
    const OSSL_PARAM properties[] = {OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_PROPERTIES, query, 0), OSSL_PARAM_END};
    OSSL_PARAM *merged = query != NULL ? OSSL_PARAM_merge(params, properties) : NULL;
    bool ok = merged != NULL && HOST(set_ctx_params, SET_CTX_PARAMS)(h->host, merged);

    OSSL_PARAM_free(merged);
    free(query);
    return ok;
}

static int set_params(struct hmac *h, const OSSL_PARAM params[])
{
    return set_on_host(h, params) && note_params(h, params) && note_record(h, params);
}

static int init(struct hmac *h, const uint8_t *key, size_t len, const OSSL_PARAM params[])
{
    return set_on_host(h, params) && HOST(init, INIT)(h->host, key, len, NULL) && note_params(h, params) &&
           (key == NULL || keep_key(h, key, len)) && begin_message(h) && note_record(h, params);
}

static int update(struct hmac *h, const uint8_t *data, size_t len)
{
    struct p11a_error error;

    if (h->failed || (h->remote != NULL && !p11a_digest_update(h->remote, (struct p11a_bytes){data, len}, &error) &&
                      !recover(h, &error)))
        return 0;
    return h->remote != NULL || HOST(update, UPDATE)(h->host, data, len);
}

static int final(struct hmac *h, uint8_t *output, size_t *len, size_t room)
{
    struct p11a_error error;

    if (h->failed)
        return 0;
    if (h->remote != NULL) {
        *len = p11a_hashes[p11a_algorithms[h->algorithm].hash].size;
        if (room < *len || (!p11a_digest_final(h->remote, output, &error) && !recover(h, &error)))
            return 0;
    }
    return h->remote != NULL || HOST(final, FINAL)(h->host, output, len, room);
}

static int get_params(struct hmac *h, OSSL_PARAM params[])
{
    return HOST(get_ctx_params, GET_CTX_PARAMS)(h->host, params);
}

static const OSSL_PARAM *gettable(struct hmac *h, const struct p11a_host *provider)
{
    (void)h;
    return HOST(gettable_ctx_params, GETTABLE_CTX_PARAMS)(NULL, provider->context);
}

static const OSSL_PARAM *settable(struct hmac *h, const struct p11a_host *provider)
{
    (void)h;
    return HOST(settable_ctx_params, SETTABLE_CTX_PARAMS)(NULL, provider->context);
}

const OSSL_DISPATCH p11a_hmac_functions[] = {
    P11A_FUNCTION(MAC_NEWCTX, new_hmac),
    P11A_FUNCTION(MAC_DUPCTX, copy_hmac),
    P11A_FUNCTION(MAC_FREECTX, free_hmac),
    P11A_FUNCTION(MAC_INIT, init),
    P11A_FUNCTION(MAC_UPDATE, update),
    P11A_FUNCTION(MAC_FINAL, final),
    P11A_FUNCTION(MAC_GET_CTX_PARAMS, get_params),
    P11A_FUNCTION(MAC_GETTABLE_CTX_PARAMS, gettable),
    P11A_FUNCTION(MAC_SET_CTX_PARAMS, set_params),
    P11A_FUNCTION(MAC_SETTABLE_CTX_PARAMS, settable),
    {0, NULL},
};
