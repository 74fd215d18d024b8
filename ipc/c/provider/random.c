/*
 * Random bytes: the daemon's, XORed with those of the host's CTR-DRBG, so they are
 * never weaker than either. That is the generator that RAND_bytes asks for. The
 * host's takes every parameter, and is seeded by whichever parent the program chose.
 */
#include <stdlib.h>

#include "operations.h"
#include "query.h"

#define HOST(name, ID) P11A_HOST(host_generator(), rand_##name, RAND_##ID)

struct generator {
    struct p11a_host_operation *inner;
    bool repeatable; /* the program supplies its entropy, and so expects certain bytes */
};

static const OSSL_ALGORITHM *host_generator(void)
{
    return p11a_host_algorithm(OSSL_OP_RAND, "CTR-DRBG");
}

static bool is_repeatable(const void *parent, const OSSL_DISPATCH *functions)
{
    const OSSL_ALGORITHM *test = p11a_host_algorithm(OSSL_OP_RAND, "TEST-RAND");

    if (functions == p11a_random_functions)
        return ((const struct generator *)parent)->repeatable;
    return test != NULL && functions == test->implementation;
}

/* It is the private host's, so that its AES key never goes to the daemon. */
static struct generator *new_generator(void *provider, void *parent, const OSSL_DISPATCH *parent_functions)
{
    struct generator *g = OPENSSL_zalloc(sizeof *g);

    (void)provider;
    if (g == NULL)
        return NULL;
    g->repeatable = is_repeatable(parent, parent_functions);
    if ((g->inner = HOST(newctx, NEWCTX)(p11a_private_host()->context, parent, parent_functions)) != NULL)
        return g;
    OPENSSL_free(g);
    return NULL;
}

static void free_generator(struct generator *g)
{
    if (g != NULL)
        HOST(freectx, FREECTX)(g->inner);
    OPENSSL_free(g);
}

/* Later releases name the generator's provider as the one to take its cipher from. */
static int set_params(struct generator *g, const OSSL_PARAM params[])
{
    if (params == NULL || params[0].key == NULL)
        return 1;

    char *query = p11a_host_query(p11a_take_text(params, OSSL_DRBG_PARAM_PROPERTIES));
    const OSSL_PARAM overrides[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_PROV_PARAM_CORE_PROV_NAME, "default", 0),
        OSSL_PARAM_construct_utf8_string(OSSL_DRBG_PARAM_PROPERTIES, query, 0),
        OSSL_PARAM_END,
    };
    OSSL_PARAM *merged = query != NULL ? OSSL_PARAM_merge(params, overrides) : NULL;
    bool ok = merged != NULL && HOST(set_ctx_params, SET_CTX_PARAMS)(g->inner, merged);

    OSSL_PARAM_free(merged);
    free(query);
    return ok;
}

static int get_params(struct generator *g, OSSL_PARAM params[])
{
    return HOST(get_ctx_params, GET_CTX_PARAMS)(g->inner, params);
}

static const OSSL_PARAM *settable(struct generator *g, void *provider)
{
    (void)provider;
    return HOST(settable_ctx_params, SETTABLE_CTX_PARAMS)(g != NULL ? g->inner : NULL, p11a_private_host()->context);
}

static const OSSL_PARAM *gettable(struct generator *g, void *provider)
{
    (void)provider;
    return HOST(gettable_ctx_params, GETTABLE_CTX_PARAMS)(g != NULL ? g->inner : NULL, p11a_private_host()->context);
}

static int instantiate(struct generator *g, unsigned strength, int fresh, const uint8_t *personal, size_t len,
                       const OSSL_PARAM params[])
{
    return set_params(g, params) && HOST(instantiate, INSTANTIATE)(g->inner, strength, fresh, personal, len, NULL);
}

static int uninstantiate(struct generator *g)
{
    return HOST(uninstantiate, UNINSTANTIATE)(g->inner);
}

static int generate(struct generator *g, uint8_t *output, size_t len, unsigned strength, int fresh,
                    const uint8_t *extra, size_t extra_len)
{
    if (!HOST(generate, GENERATE)(g->inner, output, len, strength, fresh, extra, extra_len))
        return 0;
    if (g->repeatable)
        return 1;

    uint8_t *remote = OPENSSL_malloc(len + 1);
    if (remote == NULL)
        return 0;
    if (p11a_random(remote, len)) {
        for (size_t i = 0; i < len; i++)
            output[i] ^= remote[i];
    }
    OPENSSL_clear_free(remote, len);
    return 1;
}

static int reseed(struct generator *g, int fresh, const uint8_t *entropy, size_t len, const uint8_t *extra,
                  size_t extra_len)
{
    return HOST(reseed, RESEED)(g->inner, fresh, entropy, len, extra, extra_len);
}

static size_t get_seed(struct generator *g, uint8_t **seed, int entropy, size_t shortest, size_t longest, int fresh,
                       const uint8_t *extra, size_t extra_len)
{
    return HOST(get_seed, GET_SEED)(g->inner, seed, entropy, shortest, longest, fresh, extra, extra_len);
}

static void clear_seed(struct generator *g, uint8_t *seed, size_t len)
{
    HOST(clear_seed, CLEAR_SEED)(g->inner, seed, len);
}

static int enable_locking(struct generator *g)
{
    return HOST(enable_locking, ENABLE_LOCKING)(g->inner);
}

static int lock(struct generator *g)
{
    return HOST(lock, LOCK)(g->inner);
}

static void unlock(struct generator *g)
{
    HOST(unlock, UNLOCK)(g->inner);
}

static int verify_zeroization(struct generator *g)
{
    return HOST(verify_zeroization, VERIFY_ZEROIZATION)(g->inner);
}

const OSSL_DISPATCH p11a_random_functions[] = {
    P11A_FUNCTION(RAND_NEWCTX, new_generator),
    P11A_FUNCTION(RAND_FREECTX, free_generator),
    P11A_FUNCTION(RAND_INSTANTIATE, instantiate),
    P11A_FUNCTION(RAND_UNINSTANTIATE, uninstantiate),
    P11A_FUNCTION(RAND_GENERATE, generate),
    P11A_FUNCTION(RAND_RESEED, reseed),
    P11A_FUNCTION(RAND_GET_SEED, get_seed),
    P11A_FUNCTION(RAND_CLEAR_SEED, clear_seed),
    P11A_FUNCTION(RAND_ENABLE_LOCKING, enable_locking),
    P11A_FUNCTION(RAND_LOCK, lock),
    P11A_FUNCTION(RAND_UNLOCK, unlock),
    P11A_FUNCTION(RAND_VERIFY_ZEROIZATION, verify_zeroization),
    P11A_FUNCTION(RAND_GET_CTX_PARAMS, get_params),
    P11A_FUNCTION(RAND_GETTABLE_CTX_PARAMS, gettable),
    P11A_FUNCTION(RAND_SET_CTX_PARAMS, set_params),
    P11A_FUNCTION(RAND_SETTABLE_CTX_PARAMS, settable),
    {0, NULL},
};
