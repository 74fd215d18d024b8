/* Digests. Each message is in the daemon or, once that has declined it, with the host. */
#include "operations.h"
#include "ossl/bulk.h"

struct digest {
    enum p11a_algorithm algorithm;
    /* One of these is set from the start of a message. */
    struct p11a_digest *remote;
    EVP_MD_CTX *host;
};

static struct digest *new_digest(enum p11a_algorithm algorithm)
{
    return OPENSSL_memdup(&(struct digest){.algorithm = algorithm}, sizeof(struct digest));
}

static void end_message(struct digest *d)
{
    p11a_digest_free(d->remote);
    EVP_MD_CTX_free(d->host);
    d->remote = NULL;
    d->host = NULL;
}

static void free_digest(struct digest *d)
{
    if (d != NULL)
        end_message(d);
    OPENSSL_free(d);
}

static struct digest *copy_digest(struct digest *d)
{
    struct p11a_error error;
    struct digest *copy = new_digest(d->algorithm);
    bool ok = copy != NULL;

    if (ok && d->remote != NULL)
        ok = p11a_digest_copy(d->remote, &copy->remote, &error) || p11a_raise_error(&error);
    if (ok && d->host != NULL)
        ok = (copy->host = EVP_MD_CTX_new()) != NULL && EVP_MD_CTX_copy_ex(copy->host, d->host);
    if (ok)
        return copy;
    free_digest(copy);
    return NULL;
}

static bool move_to_host(struct digest *d)
{
    struct p11a_bytes held = p11a_digest_held(d->remote);
    EVP_MD *md = EVP_MD_fetch(p11a_private_host()->library, p11a_algorithm_info(d->algorithm)->name, NULL);
    EVP_MD_CTX *host = EVP_MD_CTX_new();
    bool ok = md != NULL && host != NULL && EVP_DigestInit_ex2(host, md, NULL) && EVP_DigestUpdate(host, held.data, held.len);

    EVP_MD_free(md);
    end_message(d);
    if (ok)
        d->host = host;
    else
        EVP_MD_CTX_free(host);
    return ok;
}

/* Succeeds if the failure only moved the message to the host. */
static bool recover(struct digest *d, const struct p11a_error *error)
{
    return error->code == P11A_ERR_USE_HOST ? move_to_host(d) : p11a_raise_error(error);
}

/* SHA-1 has one parameter, with which SSL 3 mixes in its secret. Only the host knows how. */
static int set_params(struct digest *d, const OSSL_PARAM params[])
{
    struct p11a_error error;

    if (d->algorithm != P11A_SHA1 || OSSL_PARAM_locate_const(params, OSSL_DIGEST_PARAM_SSL3_MS) == NULL)
        return 1;
    if (d->remote != NULL) {
        if (!p11a_digest_is_held(d->remote))
            return p11a_raise("an SSL 3 secret cannot follow a message that has gone to the daemon");
        p11a_ossl_decline(d->algorithm, P11A_DIGEST, "the daemon does not mix in an SSL 3 secret", &error);
        if (!recover(d, &error))
            return 0;
    }
    return d->host != NULL && EVP_MD_CTX_set_params(d->host, params);
}

static int init(struct digest *d, const OSSL_PARAM params[])
{
    end_message(d);
    d->remote = p11a_digest_new(d->algorithm, (struct p11a_bytes){0});
    return d->remote != NULL && set_params(d, params);
}

static int update(struct digest *d, const uint8_t *data, size_t len)
{
    struct p11a_error error;

    if (d->remote != NULL && !p11a_digest_update(d->remote, (struct p11a_bytes){data, len}, &error) &&
        !recover(d, &error))
        return 0;
    return d->remote != NULL || (d->host != NULL && EVP_DigestUpdate(d->host, data, len));
}

static int final(struct digest *d, uint8_t *output, size_t *len, size_t room)
{
    struct p11a_error error;

    *len = p11a_algorithm_info(d->algorithm)->digest_size;
    if (room < *len || (d->remote != NULL && !p11a_digest_final(d->remote, output, &error) && !recover(d, &error)))
        return 0;
    return d->remote != NULL || (d->host != NULL && EVP_DigestFinal_ex(d->host, output, NULL));
}

#define HOST(algorithm, function, ID) \
    P11A_HOST(p11a_host_algorithm(OSSL_OP_DIGEST, p11a_algorithm_info(algorithm)->name), digest_##function, DIGEST_##ID)

static const OSSL_PARAM *describable(void *provider)
{
    (void)provider;
    return HOST(P11A_SHA256, gettable_params, GETTABLE_PARAMS)(p11a_private_host()->context);
}

static const OSSL_PARAM *sha1_settable(struct digest *d, void *provider)
{
    (void)d, (void)provider;
    return HOST(P11A_SHA1, settable_ctx_params, SETTABLE_CTX_PARAMS)(NULL, p11a_private_host()->context);
}

/* Any other digest's table ends before this function. */
#define FOR_SHA1(NAME, ID, function) {P11A_##NAME == P11A_SHA1 ? OSSL_FUNC_##ID : 0, (void (*)(void))(function)}

#define DIGEST(NAME)                                               \
    static struct digest *NAME##_new(void *provider)               \
    {                                                              \
        (void)provider;                                            \
        return new_digest(P11A_##NAME);                            \
    }                                                              \
    static int NAME##_describe(OSSL_PARAM params[])                \
    {                                                              \
        return HOST(P11A_##NAME, get_params, GET_PARAMS)(params);  \
    }                                                              \
    static const OSSL_DISPATCH NAME##_functions[] = {              \
        P11A_FUNCTION(DIGEST_NEWCTX, NAME##_new),                  \
        P11A_FUNCTION(DIGEST_DUPCTX, copy_digest),                 \
        P11A_FUNCTION(DIGEST_FREECTX, free_digest),                \
        P11A_FUNCTION(DIGEST_INIT, init),                          \
        P11A_FUNCTION(DIGEST_UPDATE, update),                      \
        P11A_FUNCTION(DIGEST_FINAL, final),                        \
        P11A_FUNCTION(DIGEST_GET_PARAMS, NAME##_describe),         \
        P11A_FUNCTION(DIGEST_GETTABLE_PARAMS, describable),        \
        FOR_SHA1(NAME, DIGEST_SET_CTX_PARAMS, set_params),         \
        FOR_SHA1(NAME, DIGEST_SETTABLE_CTX_PARAMS, sha1_settable), \
        {0, NULL},                                                 \
    };

P11A_EACH_DIGEST(DIGEST)
const OSSL_DISPATCH *const p11a_digest_functions[P11A_ALGORITHM_END] = {P11A_EACH_DIGEST(P11A_BY_ALGORITHM)};
