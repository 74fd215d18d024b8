#include "host.h"

#include <openssl/err.h>
#include <openssl/provider.h>
#include <pthread.h>
#include <string.h>
#include <strings.h>

enum { REASON = 1 };

/* Written once, under the lock. Never freed: threads keep generators in the context until they exit. */
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static OSSL_LIB_CTX *library;
static OSSL_PROVIDER *provider;
static struct p11a_host_context *context;
static int error_library;

static void name_errors(void)
{
    static ERR_STRING_DATA strings[] = {{0, "p11accel"}, {0, "provider error"}, {0, NULL}};

    error_library = ERR_get_next_error_library();
    strings[0].error = ERR_PACK(error_library, 0, 0);
    strings[1].error = ERR_PACK(error_library, 0, REASON);
    ERR_load_strings_const(strings);
}

bool p11a_host_start(const OSSL_CORE_HANDLE *handle, const OSSL_DISPATCH *core)
{
    pthread_mutex_lock(&starting);
    if (library == NULL) {
        name_errors();
        library = OSSL_LIB_CTX_new_from_dispatch(handle, core);
    }
    if (library != NULL && provider == NULL && (provider = OSSL_PROVIDER_load(library, "default")) != NULL)
        context = OSSL_PROVIDER_get0_provider_ctx(provider);
    bool started = provider != NULL;
    pthread_mutex_unlock(&starting);
    return started || p11a_raise("cannot load OpenSSL's default provider");
}

OSSL_LIB_CTX *p11a_host_library(void)
{
    return library;
}

OSSL_PROVIDER *p11a_host_provider(void)
{
    return provider;
}

struct p11a_host_context *p11a_host_context(void)
{
    return context;
}

static bool has_name(const char *names, const char *name)
{
    size_t wanted = strlen(name);

    for (size_t len;; names += len + 1) {
        len = strcspn(names, ":");
        if (len == wanted && strncasecmp(names, name, len) == 0)
            return true;
        if (names[len] == '\0')
            return false;
    }
}

const OSSL_ALGORITHM *p11a_host_algorithm(int operation, const char *name)
{
    int no_cache;
    /* The default provider's tables are static, so there is nothing to give back. */
    const OSSL_ALGORITHM *row = OSSL_PROVIDER_query_operation(provider, operation, &no_cache);

    for (; row != NULL && row->algorithm_names != NULL; row++) {
        if (has_name(row->algorithm_names, name))
            return row;
    }
    return NULL;
}

const OSSL_DISPATCH *p11a_host_function(const OSSL_ALGORITHM *algorithm, int id)
{
    const OSSL_DISPATCH *row = algorithm->implementation;

    while (row->function_id != 0 && row->function_id != id)
        row++;
    return row;
}

static void load_legacy(void)
{
    OSSL_PROVIDER_load(library, "legacy");
}

EVP_CIPHER_CTX *p11a_host_cipher(enum p11a_algorithm algorithm, bool encrypt)
{
    static pthread_once_t legacy = PTHREAD_ONCE_INIT;

    if (p11a_algorithms[algorithm].secret == P11A_KEY_DES || p11a_algorithms[algorithm].secret == P11A_KEY_RC4)
        pthread_once(&legacy, load_legacy);

    EVP_CIPHER *cipher = EVP_CIPHER_fetch(library, p11a_algorithm_info(algorithm)->name, NULL);
    EVP_CIPHER_CTX *ctx = EVP_CIPHER_CTX_new();
    if (cipher == NULL || ctx == NULL || !EVP_CipherInit_ex2(ctx, cipher, NULL, NULL, encrypt, NULL) ||
        !EVP_CIPHER_CTX_set_padding(ctx, 0)) {
        EVP_CIPHER_CTX_free(ctx);
        ctx = NULL;
    }
    EVP_CIPHER_free(cipher);
    return ctx;
}

enum p11a_hash p11a_host_hash(const char *name)
{
    EVP_MD *md = EVP_MD_fetch(library, name, NULL);
    enum p11a_hash hash = md != NULL ? p11a_ossl_hash(EVP_MD_get_type(md)) : P11A_HASH_NONE;

    EVP_MD_free(md);
    return hash;
}

bool p11a_raise(const char *format, ...)
{
    struct p11a_error error;
    va_list arguments;

    va_start(arguments, format);
    p11a_format(&error, format, arguments);
    va_end(arguments);
    return p11a_raise_error(&error);
}

bool p11a_raise_error(const struct p11a_error *error)
{
    ERR_new();
    ERR_set_debug("p11accel", 0, NULL);
    ERR_set_error(error_library, REASON, "%s", error->message);
    return false;
}

bool p11a_raise_and_tell(const struct p11a_error *error)
{
    p11a_tell("", error->message);
    return p11a_raise_error(error);
}
