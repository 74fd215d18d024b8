/*
 * The OpenSSL provider's entry point. host.h explains how the rest is built.
 * Every program on a machine may load this, so loading prepares nothing.
 */
#include <openssl/provider.h>
#include <pthread.h>
#include <string.h>

#include "offer.h"
#include "start.h"

/* One load of the provider. */
struct provider {
    struct p11a_host host; /* first, since that is all that the algorithms know of */
    bool shares_libcrypto;
    OSSL_LIB_CTX *program;
    atomic_bool has_host;
    _Atomic(OSSL_ALGORITHM *) offered[OSSL_OP_STORE + 1]; /* by operation, once OpenSSL has asked */
};

static pthread_mutex_t preparing = PTHREAD_MUTEX_INITIALIZER;

/* At the first use, the program has loaded its other providers, in whatever order it lists them. */
static bool find_host(struct provider *provider)
{
    struct p11a_host host;

    if (provider->has_host || p11a_settings()->inside_daemon)
        return provider->has_host;
    if (!provider->shares_libcrypto || !p11a_host_find(provider->program, &host))
        host = *p11a_private_host();
    if (host.provider == NULL)
        return false;
    p11a_kinds_start();

    pthread_mutex_lock(&preparing);
    if (!provider->has_host)
        provider->host = host;
    provider->has_host = true;
    pthread_mutex_unlock(&preparing);
    return true;
}

static const OSSL_ALGORITHM *query(struct provider *provider, int operation, int *no_cache)
{
    *no_cache = 0;
    if (operation < 0 || operation > OSSL_OP_STORE || !find_host(provider))
        return NULL;
    if (provider->offered[operation] == NULL) {
        pthread_mutex_lock(&preparing);
        if (provider->offered[operation] == NULL)
            provider->offered[operation] = p11a_make_offer(operation);
        pthread_mutex_unlock(&preparing);
    }

    const OSSL_ALGORITHM *rows = provider->offered[operation];
    return rows != NULL && rows[0].algorithm_names != NULL ? rows : NULL;
}

struct capability_filter {
    OSSL_CALLBACK *callback;
    void *argument;
};

/* The type of key that a group or a signature algorithm takes, by the rule that libssl has. */
static const char *key_type_of(const OSSL_PARAM capability[])
{
    static const char *const names[] = {OSSL_CAPABILITY_TLS_GROUP_ALG, OSSL_CAPABILITY_TLS_SIGALG_KEYTYPE,
                                        OSSL_CAPABILITY_TLS_SIGALG_SIG_NAME, OSSL_CAPABILITY_TLS_SIGALG_NAME};
    const char *type = NULL;

    for (size_t i = 0; type == NULL && i < sizeof names / sizeof *names; i++)
        type = p11a_take_text(capability, names[i]);
    return type;
}

static int pass_capability(const OSSL_PARAM capability[], void *argument)
{
    const struct capability_filter *filter = argument;
    const char *type = key_type_of(capability);

    for (int i = 0; type != NULL && i < P11A_KIND_COUNT; i++) {
        if (p11a_offers_kind(&p11a_kinds[i]) && p11a_host_is_a(p11a_kinds[i].keymgmt, type))
            return filter->callback(capability, filter->argument);
    }
    return 1;
}

static bool announce(struct provider *provider, const char *capability, struct capability_filter *filter)
{
    return !find_host(provider) || OSSL_PROVIDER_get_capabilities(provider->host.provider, capability, pass_capability, filter);
}

/* libssl drops a group or a signature algorithm unless the provider that it would get the keys from announces it. */
static int get_capabilities(struct provider *provider, const char *capability, OSSL_CALLBACK *callback, void *argument)
{
    struct capability_filter filter = {callback, argument};
    struct p11a_error error;

    /* Failing here fails SSL_CTX_new, which stops a proxy from starting without its daemon. */
    if (strcmp(capability, "TLS-GROUP") == 0)
        return (p11a_check_start(&error) || p11a_raise_error(&error)) && announce(provider, capability, &filter);
    /* Before 3.5 the default provider has none, and says so by failing. */
    if (strcmp(capability, "TLS-SIGALG") == 0)
        announce(provider, capability, &filter);
    return 1;
}

static const OSSL_PARAM *gettable(struct provider *provider)
{
    static const OSSL_PARAM params[] = {
        OSSL_PARAM_utf8_ptr(OSSL_PROV_PARAM_NAME, NULL, 0),
        OSSL_PARAM_utf8_ptr(OSSL_PROV_PARAM_VERSION, NULL, 0),
        OSSL_PARAM_utf8_ptr(OSSL_PROV_PARAM_BUILDINFO, NULL, 0),
        OSSL_PARAM_int(OSSL_PROV_PARAM_STATUS, NULL),
        OSSL_PARAM_END,
    };

    (void)provider;
    return params;
}

static int get_params(struct provider *provider, OSSL_PARAM params[])
{
    OSSL_PARAM *name = OSSL_PARAM_locate(params, OSSL_PROV_PARAM_NAME);
    OSSL_PARAM *version = OSSL_PARAM_locate(params, OSSL_PROV_PARAM_VERSION);
    OSSL_PARAM *build = OSSL_PARAM_locate(params, OSSL_PROV_PARAM_BUILDINFO);
    OSSL_PARAM *status = OSSL_PARAM_locate(params, OSSL_PROV_PARAM_STATUS);
    struct p11a_error error;

    (void)provider;
    return (name == NULL || OSSL_PARAM_set_utf8_ptr(name, "p11accel")) &&
           (version == NULL || OSSL_PARAM_set_utf8_ptr(version, P11A_RELEASE)) &&
           (build == NULL || OSSL_PARAM_set_utf8_ptr(build, "built with OpenSSL " OPENSSL_VERSION_STR)) &&
           (status == NULL || OSSL_PARAM_set_int(status, p11a_check_start(&error)));
}

static void teardown(struct provider *provider)
{
    for (int operation = 0; operation <= OSSL_OP_STORE; operation++)
        OPENSSL_free(provider->offered[operation]);
    OPENSSL_free(provider);
    p11a_disconnect();
}

__attribute__((visibility("default"))) int OSSL_provider_init(const OSSL_CORE_HANDLE *handle,
                                                              const OSSL_DISPATCH *core,
                                                              const OSSL_DISPATCH **functions, void **context)
{
    static const OSSL_DISPATCH provider_functions[] = {
        P11A_FUNCTION(PROVIDER_QUERY_OPERATION, query),
        P11A_FUNCTION(PROVIDER_GET_CAPABILITIES, get_capabilities),
        P11A_FUNCTION(PROVIDER_GETTABLE_PARAMS, gettable),
        P11A_FUNCTION(PROVIDER_GET_PARAMS, get_params),
        P11A_FUNCTION(PROVIDER_TEARDOWN, teardown),
        {0, NULL},
    };

    if (!p11a_start(handle, core))
        return 0;

    struct provider *provider = OPENSSL_zalloc(sizeof *provider);
    if (provider == NULL)
        return 0;
    provider->shares_libcrypto = p11a_host_start(handle, core, &provider->program);
    *functions = provider_functions;
    *context = provider;
    return 1;
}
