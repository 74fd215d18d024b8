/*
 * Random bytes: the daemon's, XORed with those of the host's own generator, so
 * they are never weaker than either. It stands in for CTR-DRBG, the one that
 * RAND_bytes asks for. It keeps no secret, so it needs no parent, seed or lock.
 */
#include <openssl/rand.h>

#include "operations.h"

enum { STRENGTH = 256, MAX_REQUEST = 64 << 10 };

struct generator {
    atomic_int state;
};

static struct generator *new_generator(void *provider, void *parent, const OSSL_DISPATCH *parent_functions)
{
    (void)provider, (void)parent, (void)parent_functions;
    return OPENSSL_zalloc(sizeof(struct generator));
}

static void free_generator(struct generator *g)
{
    OPENSSL_free(g);
}

static int instantiate(struct generator *g, unsigned strength, int fresh, const uint8_t *personal, size_t len,
                       const OSSL_PARAM params[])
{
    (void)fresh, (void)personal, (void)len, (void)params;
    if (strength > STRENGTH)
        return p11a_raise("the generator's strength is %d bits", STRENGTH);
    g->state = EVP_RAND_STATE_READY;
    return 1;
}

static int uninstantiate(struct generator *g)
{
    g->state = EVP_RAND_STATE_UNINITIALISED;
    return 1;
}

static int generate(struct generator *g, uint8_t *output, size_t len, unsigned strength, int fresh,
                    const uint8_t *extra, size_t extra_len)
{
    EVP_RAND_CTX *host = RAND_get0_private(p11a_private_host()->library);
    uint8_t *remote = OPENSSL_malloc(len + 1);
    bool ok = host != NULL && remote != NULL && EVP_RAND_generate(host, output, len, strength, fresh, extra, extra_len);

    (void)g;
    if (ok && p11a_random(remote, len)) {
        for (size_t i = 0; i < len; i++)
            output[i] ^= remote[i];
    }
    OPENSSL_clear_free(remote, len);
    return ok;
}

static int reseed(struct generator *g, int fresh, const uint8_t *entropy, size_t len, const uint8_t *extra,
                  size_t extra_len)
{
    EVP_RAND_CTX *host = RAND_get0_primary(p11a_private_host()->library);

    (void)g;
    return host != NULL && EVP_RAND_reseed(host, fresh, entropy, len, extra, extra_len);
}

/* Seeds a generator of another type that has this one as its parent. */
static size_t get_seed(struct generator *g, uint8_t **seed, int entropy, size_t shortest, size_t longest, int fresh,
                       const uint8_t *extra, size_t extra_len)
{
    size_t len = entropy > 0 ? ((size_t)entropy + 7) / 8 : 0;

    len = len < shortest ? shortest : len > longest ? longest : len;
    if ((*seed = OPENSSL_secure_malloc(len)) != NULL && generate(g, *seed, len, STRENGTH, fresh, extra, extra_len))
        return len;
    OPENSSL_secure_clear_free(*seed, len);
    *seed = NULL;
    return 0;
}

static void clear_seed(struct generator *g, uint8_t *seed, size_t len)
{
    (void)g;
    OPENSSL_secure_clear_free(seed, len);
}

static int enable_locking(struct generator *g)
{
    (void)g;
    return 1;
}

static int get_params(struct generator *g, OSSL_PARAM params[])
{
    return p11a_give_size(params, OSSL_RAND_PARAM_STATE, (size_t)g->state) &&
           p11a_give_size(params, OSSL_RAND_PARAM_STRENGTH, STRENGTH) &&
           p11a_give_size(params, OSSL_RAND_PARAM_MAX_REQUEST, MAX_REQUEST);
}

static const OSSL_PARAM *gettable(struct generator *g, void *provider)
{
    static const OSSL_PARAM params[] = {
        OSSL_PARAM_int(OSSL_RAND_PARAM_STATE, NULL),
        OSSL_PARAM_uint(OSSL_RAND_PARAM_STRENGTH, NULL),
        OSSL_PARAM_size_t(OSSL_RAND_PARAM_MAX_REQUEST, NULL),
        OSSL_PARAM_END,
    };

    (void)g, (void)provider;
    return params;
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
    P11A_FUNCTION(RAND_GET_CTX_PARAMS, get_params),
    P11A_FUNCTION(RAND_GETTABLE_CTX_PARAMS, gettable),
    {0, NULL},
};
