#include "host.h"

#include <openssl/provider.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <strings.h>

static _Atomic(const OSSL_DISPATCH *) core_functions;

/* By operation. They are static in libcrypto, and so the same for every default provider. */
static _Atomic(const OSSL_ALGORITHM *) algorithms[OSSL_OP_STORE + 1];

/* Never freed: threads keep generators in the context until they exit. */
static struct p11a_host private_host;

bool p11a_host_start(const OSSL_CORE_HANDLE *handle, const OSSL_DISPATCH *core, OSSL_LIB_CTX **program)
{
    OSSL_FUNC_core_get_libctx_fn *library = OSSL_FUNC_core_get_libctx(p11a_find_function(core, OSSL_FUNC_CORE_GET_LIBCTX));

    core_functions = core;
    /* A program with libcrypto linked in may show us none of it, and then its objects are not for our copy. */
    if (library == NULL || OSSL_FUNC_CRYPTO_malloc(p11a_find_function(core, OSSL_FUNC_CRYPTO_MALLOC)) != CRYPTO_malloc)
        return false;
    *program = (OSSL_LIB_CTX *)library(handle);
    return true;
}

static void adopt(struct p11a_host *host, OSSL_PROVIDER *provider)
{
    int no_cache;

    host->provider = provider;
    host->context = OSSL_PROVIDER_get0_provider_ctx(provider);
    for (int operation = 1; operation <= OSSL_OP_STORE; operation++)
        algorithms[operation] = OSSL_PROVIDER_query_operation(provider, operation, &no_cache);
}

/* A context keeps a provider even once it is unloaded, so this needs no reference. */
static int adopt_default(OSSL_PROVIDER *provider, void *host)
{
    if (strcmp(OSSL_PROVIDER_get0_name(provider), "default") == 0)
        adopt(host, provider);
    return 1;
}

bool p11a_host_find(OSSL_LIB_CTX *program, struct p11a_host *host)
{
    *host = (struct p11a_host){.library = program};
    return OSSL_PROVIDER_do_all(program, adopt_default, host) && host->provider != NULL;
}

static void load_private_host(void)
{
    OSSL_PROVIDER *provider;

    private_host.library = OSSL_LIB_CTX_new_from_dispatch(NULL, core_functions);
    if (private_host.library != NULL && (provider = OSSL_PROVIDER_load(private_host.library, "default")) != NULL)
        adopt(&private_host, provider);
}

const struct p11a_host *p11a_private_host(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load_private_host);
    return &private_host;
}

const OSSL_ALGORITHM *p11a_host_algorithms(int operation)
{
    static const OSSL_ALGORITHM none[1];
    const OSSL_ALGORITHM *rows = algorithms[operation];

    return rows != NULL ? rows : none;
}

bool p11a_host_is_a(const OSSL_ALGORITHM *algorithm, const char *name)
{
    const char *names = algorithm->algorithm_names;
    size_t wanted = strlen(name);

    for (size_t len;; names += len + 1) {
        len = (size_t)(strchrnul(names, ':') - names);
        if (len == wanted && strncasecmp(names, name, len) == 0)
            return true;
        if (names[len] == '\0')
            return false;
    }
}

const OSSL_ALGORITHM *p11a_host_algorithm(int operation, const char *name)
{
    for (const OSSL_ALGORITHM *row = p11a_host_algorithms(operation); row->algorithm_names != NULL; row++) {
        if (p11a_host_is_a(row, name))
            return row;
    }
    return NULL;
}

const OSSL_DISPATCH *p11a_find_function(const OSSL_DISPATCH *table, int id)
{
    while (table->function_id != 0 && table->function_id != id)
        table++;
    return table;
}

const OSSL_DISPATCH *p11a_host_function(const OSSL_ALGORITHM *algorithm, int id)
{
    return p11a_find_function(algorithm->implementation, id);
}

static void load_legacy(void)
{
    OSSL_PROVIDER_load(p11a_private_host()->library, "legacy");
}

EVP_CIPHER_CTX *p11a_host_cipher(enum p11a_algorithm algorithm, bool encrypt)
{
    static pthread_once_t legacy = PTHREAD_ONCE_INIT;

    if (p11a_algorithms[algorithm].secret == P11A_KEY_DES || p11a_algorithms[algorithm].secret == P11A_KEY_RC4)
        pthread_once(&legacy, load_legacy);

    EVP_CIPHER *cipher = EVP_CIPHER_fetch(p11a_private_host()->library, p11a_algorithm_info(algorithm)->name, NULL);
    EVP_CIPHER_CTX *ctx = EVP_CIPHER_CTX_new();
    if (cipher == NULL || ctx == NULL || !EVP_CipherInit_ex2(ctx, cipher, NULL, NULL, encrypt, NULL) ||
        !EVP_CIPHER_CTX_set_padding(ctx, 0)) {
        EVP_CIPHER_CTX_free(ctx);
        ctx = NULL;
    }
    EVP_CIPHER_free(cipher);
    return ctx;
}
