/*
 * DH, which can be offloaded, and ECDH, which is only for a named key. Ephemeral
 * EC keys pass through here too, or they would be exported in each handshake.
 */
#include <string.h>

#include "agree.h"
#include "operations.h"

#define HOST(mirror, name, ID) P11A_HOST((mirror)->host, keyexch_##name, KEYEXCH_##ID)

struct exchange {
    const struct p11a_mirror *mirror;
    const struct p11a_host *host;
    struct p11a_host_operation *inner;
    struct p11a_pkey *key, *peer;
    unsigned padded; /* DH keeps the secret's leading zeros; this cannot be read back from inner */
};

/* Takes over state.inner, and adds references to its keys. */
static struct exchange *wrap(struct exchange state)
{
    struct exchange *e = state.inner != NULL ? OPENSSL_memdup(&state, sizeof state) : NULL;

    if (e != NULL) {
        p11a_pkey_ref(e->key);
        p11a_pkey_ref(e->peer);
    } else if (state.inner != NULL) {
        HOST(state.mirror, freectx, FREECTX)(state.inner);
    }
    return e;
}

static struct exchange *copy_exchange(const struct exchange *e)
{
    struct exchange state = *e;

    state.inner = HOST(e->mirror, dupctx, DUPCTX)(e->inner);
    return wrap(state);
}

static void free_exchange(struct exchange *e)
{
    if (e == NULL)
        return;
    HOST(e->mirror, freectx, FREECTX)(e->inner);
    p11a_pkey_free(e->key);
    p11a_pkey_free(e->peer);
    OPENSSL_free(e);
}

static int get_params(struct exchange *e, OSSL_PARAM params[])
{
    return HOST(e->mirror, get_ctx_params, GET_CTX_PARAMS)(e->inner, params);
}

static bool note_padding(struct exchange *e, const OSSL_PARAM params[])
{
    const OSSL_PARAM *pad = OSSL_PARAM_locate_const(params, OSSL_EXCHANGE_PARAM_PAD);

    return pad == NULL || OSSL_PARAM_get_uint(pad, &e->padded);
}

static int set_params(struct exchange *e, const OSSL_PARAM params[])
{
    return HOST(e->mirror, set_ctx_params, SET_CTX_PARAMS)(e->inner, params) && note_padding(e, params);
}

static int init(struct exchange *e, struct p11a_pkey *key, const OSSL_PARAM params[])
{
    if (key == NULL)
        return p11a_raise_reason(PROV_R_NO_KEY_SET);
    p11a_pkey_hold(&e->key, key);
    return HOST(e->mirror, init, INIT)(e->inner, key->inner, params) && note_padding(e, params);
}

static int set_peer(struct exchange *e, struct p11a_pkey *peer)
{
    if (peer == NULL || !HOST(e->mirror, set_peer, SET_PEER)(e->inner, peer->inner))
        return 0;
    p11a_pkey_hold(&e->peer, peer);
    return 1;
}

static bool offload_dh(struct exchange *e, struct p11a_result *result, struct p11a_error *error)
{
    char kdf[64] = "";
    OSSL_PARAM params[] = {OSSL_PARAM_utf8_string(OSSL_EXCHANGE_PARAM_KDF_TYPE, kdf, sizeof kdf), OSSL_PARAM_END};
    uint8_t peer[P11A_MAX_MODULUS];
    struct p11a_request request = {.algorithm = P11A_DH, .verb = P11A_DERIVE,
                                   .input = {peer, p11a_pkey_number(e->peer, OSSL_PKEY_PARAM_PUB_KEY, peer)}};

    if (!get_params(e, params) || kdf[0] != '\0')
        return p11a_pkey_decline(e->key, P11A_DERIVE, "the daemon has no key derivation function", error);

    bool ok = p11a_pkey_operate(e->key, &request, result, error);
    if (ok && !e->padded) {
        size_t zeros = 0, leading = 1;

        /* The length shows, as TLS 1.2 demands, but the search for it takes a fixed time. */
        for (size_t i = 0; i < result->len; i++) {
            leading &= result->output[i] == 0;
            zeros += leading;
        }
        result->len -= zeros;
        memmove(result->output, result->output + zeros, result->len);
        memset(result->output + result->len, 0, zeros);
    }
    return ok;
}

static int derive(struct exchange *e, uint8_t *secret, size_t *len, size_t room)
{
    if (e->key != NULL && e->key->named != NULL)
        return p11a_agree(&(struct p11a_agreement){e->host, e->key, e->peer, e->inner, e->mirror->host}, secret, len, room);
    if (e->mirror->kind->algorithm == P11A_DH && secret != NULL && e->peer != NULL &&
        p11a_pkey_offloads(e->key, P11A_DERIVE)) {
        struct p11a_error error;
        struct p11a_result result = {.output = secret, .room = room};
        bool ok = offload_dh(e, &result, &error);

        if (ok)
            *len = result.len;
        if (ok || error.code != P11A_ERR_USE_HOST)
            return ok || p11a_raise_error(&error);
    }
    return HOST(e->mirror, derive, DERIVE)(e->inner, secret, len, room);
}

static const struct p11a_mirror *mirrors[8];

#define SLOT(n)                                                                                                \
    static struct exchange *new_##n(const struct p11a_host *host)                                              \
    {                                                                                                          \
        return wrap((struct exchange){                                                                         \
            .mirror = mirrors[n], .host = host, .inner = HOST(mirrors[n], newctx, NEWCTX)(host->context)});    \
    }                                                                                                          \
    static const OSSL_PARAM *gettable_##n(struct exchange *e, const struct p11a_host *host)                    \
    {                                                                                                          \
        return HOST(mirrors[n], gettable_ctx_params, GETTABLE_CTX_PARAMS)(e ? e->inner : NULL, host->context); \
    }                                                                                                          \
    static const OSSL_PARAM *settable_##n(struct exchange *e, const struct p11a_host *host)                    \
    {                                                                                                          \
        return HOST(mirrors[n], settable_ctx_params, SETTABLE_CTX_PARAMS)(e ? e->inner : NULL, host->context); \
    }
P11A_8_SLOTS(SLOT, 0)

static struct p11a_slot_functions of_slot(size_t slot)
{
#define CASE(n)                                                      \
    case n:                                                          \
        return (struct p11a_slot_functions){{                        \
            P11A_FUNCTION(KEYEXCH_NEWCTX, new_##n),                  \
            P11A_FUNCTION(KEYEXCH_GETTABLE_CTX_PARAMS, gettable_##n), \
            P11A_FUNCTION(KEYEXCH_SETTABLE_CTX_PARAMS, settable_##n), \
        }};
    switch (slot) {
        P11A_8_SLOTS(CASE, 0)
    }
    return (struct p11a_slot_functions){0};
}

static const OSSL_DISPATCH shared[] = {
    P11A_FUNCTION(KEYEXCH_DUPCTX, copy_exchange),
    P11A_FUNCTION(KEYEXCH_FREECTX, free_exchange),
    P11A_FUNCTION(KEYEXCH_INIT, init),
    P11A_FUNCTION(KEYEXCH_SET_PEER, set_peer),
    P11A_FUNCTION(KEYEXCH_DERIVE, derive),
    P11A_FUNCTION(KEYEXCH_GET_CTX_PARAMS, get_params),
    P11A_FUNCTION(KEYEXCH_SET_CTX_PARAMS, set_params),
    {0, NULL},
};

const struct p11a_operation p11a_exchange_operation = {
    .id = OSSL_OP_KEYEXCH,
    .shared = shared,
    .of_slot = of_slot,
    .slots = sizeof mirrors / sizeof *mirrors,
    .mirrors = mirrors,
};
