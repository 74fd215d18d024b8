/*
 * The OpenSSL provider's entry point, which lists what is offloaded.
 * host.h explains how the rest is built.
 */
#include <openssl/provider.h>
#include <string.h>

#include "operations.h"
#include "ossl/bulk.h"
#include "start.h"

enum { MAX_ROWS = P11A_ALGORITHM_END };

/* What one load of the provider offers. Read-only once OSSL_provider_init returns. */
struct provider {
    OSSL_ALGORITHM offered[OSSL_OP_STORE + 1][MAX_ROWS]; /* by operation; each list ends in an empty row */
    bool has_kind[P11A_KIND_COUNT];
};

static void offer(struct provider *provider, int operation, const char *names, const char *properties,
                  const OSSL_DISPATCH *functions)
{
    OSSL_ALGORITHM *row = provider->offered[operation];

    while (row->algorithm_names != NULL)
        row++;
    *row = (OSSL_ALGORITHM){names, properties, functions, NULL};
}

/* Offers ours under all the names of the default provider's, if there is one. */
static void offer_as(struct provider *provider, int operation, const OSSL_ALGORITHM *model,
                     const OSSL_DISPATCH *functions)
{
    if (model != NULL)
        offer(provider, operation, model->algorithm_names, P11A_PROPERTIES, functions);
}

static bool wanted(enum p11a_algorithm algorithm)
{
    if (algorithm == P11A_DH)
        return p11a_ossl_offloads(P11A_DH, P11A_DERIVE);
    if (algorithm == P11A_DSA)
        return p11a_ossl_offloads(P11A_DSA, P11A_SIGN) || p11a_ossl_offloads(P11A_DSA, P11A_VERIFY);
    return true; /* named keys need RSA and ECDSA whatever is offloaded */
}

static void offer_keys(struct provider *provider)
{
    for (int i = 0; i < P11A_KIND_COUNT; i++) {
        const struct p11a_kind *kind = &p11a_kinds[i];

        if (kind->keymgmt == NULL || !wanted(kind->algorithm))
            continue;
        provider->has_kind[i] = true;
        offer_as(provider, OSSL_OP_KEYMGMT, kind->keymgmt, p11a_keymgmt_functions[i]);
        offer_as(provider, OSSL_OP_SIGNATURE, kind->signature, p11a_signature_functions[i]);
        offer_as(provider, OSSL_OP_ASYM_CIPHER, kind->cipher, p11a_rsa_cipher_functions);
        offer_as(provider, OSSL_OP_KEYEXCH, kind->exchange, p11a_exchange_functions[i]);
        if (p11a_der_decoder_functions[i] != NULL)
            offer(provider, OSSL_OP_DECODER, kind->keymgmt->algorithm_names,
                  P11A_PROPERTIES ",input=der,structure=P11AccelKey", p11a_der_decoder_functions[i]);
    }
    offer(provider, OSSL_OP_DECODER, "DER", P11A_PROPERTIES ",input=pem", p11a_pem_decoder_functions);
    offer(provider, OSSL_OP_STORE, "p11accel", P11A_PROPERTIES, p11a_store_functions);
}

/* DES and RC4 are not the default provider's, so they have only the daemon's name. */
static void offer_named(struct provider *provider, int operation, const char *name, const OSSL_DISPATCH *functions)
{
    const OSSL_ALGORITHM *model = p11a_host_algorithm(operation, name);

    offer(provider, operation, model != NULL ? model->algorithm_names : name, P11A_PROPERTIES, functions);
}

static void offer_cipher(struct provider *provider, enum p11a_algorithm algorithm)
{
    const struct p11a_algorithm_info *info = &p11a_algorithms[algorithm];
    const OSSL_DISPATCH *functions = (info->mode == P11A_MODE_GCM ? p11a_gcm_functions : p11a_mode_functions)[algorithm];

    if (functions == NULL || !p11a_cipher_is_handled(algorithm))
        return;
    /* Without `legacy: true`, a host must not gain a cipher that it lacked. */
    if (p11a_offers(algorithm) || p11a_host_algorithm(OSSL_OP_CIPHER, info->name) != NULL)
        offer_named(provider, OSSL_OP_CIPHER, info->name, functions);
}

static void offer_bulk(struct provider *provider)
{
    bool hmac = false;

    for (enum p11a_algorithm algorithm = 0; algorithm < P11A_ALGORITHM_END; algorithm++) {
        const struct p11a_algorithm_info *info = &p11a_algorithms[algorithm];

        if (info->class == P11A_CLASS_CIPHER && p11a_ossl_offloads(algorithm, P11A_ENCRYPT))
            offer_cipher(provider, algorithm);
        if (p11a_digest_functions[algorithm] != NULL && p11a_ossl_offloads(algorithm, P11A_DIGEST))
            offer_as(provider, OSSL_OP_DIGEST, p11a_host_algorithm(OSSL_OP_DIGEST, info->name),
                     p11a_digest_functions[algorithm]);
        hmac |= info->secret == P11A_KEY_HMAC && p11a_ossl_offloads(algorithm, P11A_DIGEST);
    }
    if (hmac)
        offer_named(provider, OSSL_OP_MAC, "HMAC", p11a_hmac_functions);
    if (p11a_ossl_offloads(P11A_RAND, P11A_GENERATE))
        offer_named(provider, OSSL_OP_RAND, "CTR-DRBG", p11a_random_functions);
}

static const OSSL_ALGORITHM *query(struct provider *provider, int operation, int *no_cache)
{
    *no_cache = 0;
    if (operation < 0 || operation > OSSL_OP_STORE || provider->offered[operation][0].algorithm_names == NULL)
        return NULL;
    return provider->offered[operation];
}

struct group_filter {
    const struct provider *provider;
    OSSL_CALLBACK *callback;
    void *argument;
};

static int pass_group(const OSSL_PARAM group[], void *argument)
{
    const struct group_filter *filter = argument;
    const char *type = p11a_take_text(group, OSSL_CAPABILITY_TLS_GROUP_ALG);

    for (int i = 0; type != NULL && i < P11A_KIND_COUNT; i++) {
        if (filter->provider->has_kind[i] && strcmp(type, p11a_kinds[i].name) == 0)
            return filter->callback(group, filter->argument);
    }
    return 1;
}

/* libssl drops a group unless the provider that it would get the keys from announces it. */
static int get_capabilities(struct provider *provider, const char *capability, OSSL_CALLBACK *callback, void *argument)
{
    struct group_filter filter = {provider, callback, argument};
    struct p11a_error error;

    if (strcmp(capability, "TLS-GROUP") != 0)
        return 1;
    /* Failing here fails SSL_CTX_new, which stops a proxy from starting without its daemon. */
    if (!p11a_check_start(&error))
        return p11a_raise_error(&error);
    return OSSL_PROVIDER_get_capabilities(p11a_host_provider(), capability, pass_group, &filter);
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

    if (!p11a_host_start(handle, core) || !p11a_start(handle, core))
        return 0;

    struct provider *provider = OPENSSL_zalloc(sizeof *provider);
    if (provider == NULL)
        return 0;
    if (!p11a_settings()->inside_daemon) {
        p11a_kinds_start();
        offer_keys(provider);
        offer_bulk(provider);
    }
    *functions = provider_functions;
    *context = provider;
    return 1;
}
