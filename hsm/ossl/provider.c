/* A provider, in a library context of its own.
 *
 * OpenSSL's default provider is there too, since modules lean on it for
 * encodings and random numbers. So every algorithm that we fetch is checked to
 * be the module's. */
#include "ossl.h"

#include <openssl/conf.h>
#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/param_build.h>
#include <openssl/provider.h>
#include <openssl/store.h>
#include <openssl/ui.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static OSSL_LIB_CTX *library;
static OSSL_PROVIDER *provider;
/* A query that only the module's algorithms match, and one that prefers them. */
static const char *only = "provider!=default", *preferred = "?provider!=default";

static bool is_ours(const OSSL_PROVIDER *found)
{
    return found == provider || p11o_absent();
}

static const char *type_name(int type)
{
    return type == EVP_PKEY_RSA ? "RSA" : type == EVP_PKEY_EC ? "EC" : type == EVP_PKEY_DSA ? "DSA" : "DH";
}

static OSSL_PARAM *parameters_of(const struct p11o_numbers *numbers)
{
    static const char *const rsa[P11O_NUMBERS] = {
        [P11O_N] = OSSL_PKEY_PARAM_RSA_N,          [P11O_E] = OSSL_PKEY_PARAM_RSA_E,
        [P11O_D] = OSSL_PKEY_PARAM_RSA_D,          [P11O_P] = OSSL_PKEY_PARAM_RSA_FACTOR1,
        [P11O_Q] = OSSL_PKEY_PARAM_RSA_FACTOR2,    [P11O_DP] = OSSL_PKEY_PARAM_RSA_EXPONENT1,
        [P11O_DQ] = OSSL_PKEY_PARAM_RSA_EXPONENT2, [P11O_QINV] = OSSL_PKEY_PARAM_RSA_COEFFICIENT1};
    static const char *const others[P11O_NUMBERS] = {
        [P11O_P] = OSSL_PKEY_PARAM_FFC_P,   [P11O_Q] = OSSL_PKEY_PARAM_FFC_Q,   [P11O_G] = OSSL_PKEY_PARAM_FFC_G,
        [P11O_Y] = OSSL_PKEY_PARAM_PUB_KEY, [P11O_X] = OSSL_PKEY_PARAM_PRIV_KEY};
    OSSL_PARAM_BLD *list = OSSL_PARAM_BLD_new();
    bool ok = list != NULL;

    for (int i = 0; ok && i < P11O_NUMBERS; i++)
        ok = !numbers->at[i] || OSSL_PARAM_BLD_push_BN(list, (numbers->type == EVP_PKEY_RSA ? rsa : others)[i], numbers->at[i]);
    if (numbers->type == EVP_PKEY_EC)
        ok = ok && OSSL_PARAM_BLD_push_utf8_string(list, OSSL_PKEY_PARAM_GROUP_NAME, OBJ_nid2sn(numbers->curve), 0) &&
             OSSL_PARAM_BLD_push_octet_string(list, OSSL_PKEY_PARAM_PUB_KEY, numbers->point.at, numbers->point.size);
    OSSL_PARAM *parameters = ok ? OSSL_PARAM_BLD_to_param(list) : NULL;
    OSSL_PARAM_BLD_free(list);
    return parameters;
}

static EVP_PKEY *from_data(const char *type, bool private, OSSL_PARAM *parameters)
{
    EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new_from_name(library, type, preferred);
    EVP_PKEY *key = NULL;

    if (!(ctx || p11o_absent()) || EVP_PKEY_fromdata_init(ctx) <= 0 ||
        EVP_PKEY_fromdata(ctx, &key, private ? EVP_PKEY_KEYPAIR : EVP_PKEY_PUBLIC_KEY, parameters) <= 0 ||
        !is_ours(EVP_PKEY_get0_provider(key))) {
        EVP_PKEY_free(key);
        key = NULL;
    }
    EVP_PKEY_CTX_free(ctx);
    return key;
}

static EVP_PKEY *import(const struct p11o_numbers *numbers)
{
    OSSL_PARAM *parameters = parameters_of(numbers);
    EVP_PKEY *key = parameters ? from_data(type_name(numbers->type), numbers->at[P11O_D] || numbers->at[P11O_X], parameters) : NULL;

    OSSL_PARAM_free(parameters); /* it wipes what came from secure numbers */
    return key;
}

static EVP_PKEY *import_seeded(const char *type, struct p11o_bytes public, struct p11o_bytes seed)
{
    /* What OpenSSL calls ML-DSA's private key is the expanded one. */
    const char *seed_name = strncmp(type, "ML-DSA", 6) == 0 ? "seed" : OSSL_PKEY_PARAM_PRIV_KEY;
    OSSL_PARAM parameters[] = {OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, (uint8_t *)public.at, public.size),
                               OSSL_PARAM_END, OSSL_PARAM_END};

    if (seed.size)
        parameters[1] = OSSL_PARAM_construct_octet_string(seed_name, (uint8_t *)seed.at, seed.size);
    return from_data(type, seed.size > 0, parameters);
}

static EVP_PKEY *open_key(const char *name)
{
    OSSL_STORE_CTX *store = OSSL_STORE_open_ex(name, library, preferred, UI_get_default_method(), NULL, NULL, NULL, NULL);
    OSSL_STORE_INFO *object;
    EVP_PKEY *key = NULL;

    while (store && !key && !OSSL_STORE_eof(store) && (object = OSSL_STORE_load(store))) {
        if (OSSL_STORE_INFO_get_type(object) == OSSL_STORE_INFO_PKEY)
            key = OSSL_STORE_INFO_get1_PKEY(object);
        OSSL_STORE_INFO_free(object);
    }
    OSSL_STORE_close(store);
    if (key && EVP_PKEY_get0_provider(key) != provider) {
        p11o_fail("OpenSSL's default provider opened it, and not the module; name a plain key with `file`");
        EVP_PKEY_free(key);
        key = NULL;
    }
    return key;
}

static const char *signature_name(const EVP_PKEY *key)
{
    return EVP_PKEY_is_a(key, "EC") ? "ECDSA" : EVP_PKEY_is_a(key, "RSA-PSS") ? "RSA" : EVP_PKEY_get0_type_name(key);
}

static bool implements(EVP_PKEY *key, enum p11o_step step)
{
    bool ours;

    if (step == P11O_SIGN || step == P11O_VERIFY) {
        EVP_SIGNATURE *signature = EVP_SIGNATURE_fetch(library, signature_name(key), preferred);
        ours = is_ours(signature ? EVP_SIGNATURE_get0_provider(signature) : NULL);
        EVP_SIGNATURE_free(signature);
    } else if (step == P11O_DERIVE) {
        EVP_KEYEXCH *exchange = EVP_KEYEXCH_fetch(library, EVP_PKEY_is_a(key, "EC") ? "ECDH" : "DH", preferred);
        ours = is_ours(exchange ? EVP_KEYEXCH_get0_provider(exchange) : NULL);
        EVP_KEYEXCH_free(exchange);
    } else {
        EVP_ASYM_CIPHER *cipher = EVP_ASYM_CIPHER_fetch(library, "RSA", preferred);
        ours = is_ours(cipher ? EVP_ASYM_CIPHER_get0_provider(cipher) : NULL);
        EVP_ASYM_CIPHER_free(cipher);
    }
    return ours;
}

/* The query only prefers the module, because a signature passes it on when it fetches its digest. */
static EVP_PKEY_CTX *context(EVP_PKEY *key, enum p11o_step step)
{
    return implements(key, step) ? EVP_PKEY_CTX_new_from_pkey(library, key, preferred) : NULL;
}

static bool start_message(EVP_MD_CTX *ctx, EVP_PKEY *key, enum p11o_step step, const OSSL_PARAM *parameters)
{
    return implements(key, step) &&
           (step == P11O_SIGN ? EVP_DigestSignInit_ex : EVP_DigestVerifyInit_ex)(ctx, NULL, NULL, library, preferred, key, parameters) > 0;
}

static bool choose_cipher(EVP_CIPHER_CTX *ctx, int nid, bool encrypt)
{
    EVP_CIPHER *cipher = EVP_CIPHER_fetch(library, OBJ_nid2ln(nid), only);
    bool ok = is_ours(cipher ? EVP_CIPHER_get0_provider(cipher) : NULL) && EVP_CipherInit_ex2(ctx, cipher, NULL, NULL, encrypt, NULL);

    EVP_CIPHER_free(cipher);
    return ok;
}

static bool start_digest(struct p11o_state *state, int hash)
{
    EVP_MD *digest = EVP_MD_fetch(library, OBJ_nid2sn(hash), only);
    bool ok = is_ours(digest ? EVP_MD_get0_provider(digest) : NULL) && (state->digest = EVP_MD_CTX_new()) &&
              EVP_DigestInit_ex2(state->digest, digest, NULL);

    EVP_MD_free(digest);
    return ok;
}

static bool start_hmac(struct p11o_state *state, int hash, struct p11o_bytes secret)
{
    const OSSL_PARAM parameters[] = {OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char *)OBJ_nid2sn(hash), 0),
                                     OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_PROPERTIES, (char *)preferred, 0), OSSL_PARAM_END};
    EVP_MAC *mac = EVP_MAC_fetch(library, "HMAC", only);
    bool ok = is_ours(mac ? EVP_MAC_get0_provider(mac) : NULL) && (state->mac = EVP_MAC_CTX_new(mac)) &&
              EVP_MAC_init(state->mac, secret.size ? secret.at : (const uint8_t *)"", secret.size, parameters);

    EVP_MAC_free(mac);
    return ok;
}

static void choose_generator(EVP_RAND *candidate, void *chosen)
{
    EVP_RAND **best = chosen;

    if (EVP_RAND_get0_provider(candidate) != provider || EVP_RAND_is_a(candidate, "TEST-RAND") ||
        (*best && !EVP_RAND_is_a(candidate, "CTR-DRBG")))
        return;
    EVP_RAND_free(*best);
    *best = EVP_RAND_up_ref(candidate) ? candidate : NULL;
}

static EVP_RAND_CTX *start_generator(void)
{
    const OSSL_PARAM parameters[] = {OSSL_PARAM_construct_utf8_string(OSSL_DRBG_PARAM_CIPHER, "AES-256-CTR", 0), OSSL_PARAM_END};
    EVP_RAND *algorithm = NULL;

    EVP_RAND_do_all_provided(library, choose_generator, &algorithm);
    EVP_RAND_CTX *generator = algorithm || p11o_absent() ? EVP_RAND_CTX_new(algorithm, NULL) : NULL;
    EVP_RAND_free(algorithm);
    if (generator && !EVP_RAND_instantiate(generator, 0, 0, NULL, 0, parameters)) {
        EVP_RAND_CTX_free(generator);
        return NULL;
    }
    return generator;
}

static bool random_bytes(uint8_t *out, size_t size)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static EVP_RAND_CTX *generator;

    pthread_mutex_lock(&lock);
    bool ok = (generator || (generator = start_generator())) && EVP_RAND_generate(generator, out, size, 0, 0, NULL, 0);
    pthread_mutex_unlock(&lock);
    return ok;
}

/* Before OpenSSL 3.5, a configuration file is the only way to give a provider its settings. */
static bool configure(struct p11o_bytes text)
{
    CONF *conf = NCONF_new_ex(library, NULL);
    BIO *file = BIO_new_mem_buf(text.at, (int)text.size);

    OPENSSL_load_builtin_modules();
    bool ok = conf && file && NCONF_load_bio(conf, file, NULL) > 0;
    if (ok) /* the text is written to fail at its end */
        CONF_modules_load(conf, NULL, CONF_MFLAGS_SILENT);
    BIO_free(file);
    NCONF_free(conf);
    return ok;
}

static void describe(const char *id)
{
    char *name = NULL, *version = NULL;
    OSSL_PARAM parameters[] = {OSSL_PARAM_construct_utf8_ptr(OSSL_PROV_PARAM_NAME, &name, 0),
                               OSSL_PARAM_construct_utf8_ptr(OSSL_PROV_PARAM_VERSION, &version, 0), OSSL_PARAM_END};
    const OSSL_DISPATCH *functions = OSSL_PROVIDER_get0_dispatch(provider);

    OSSL_PROVIDER_get_params(provider, parameters);
    snprintf(p11o_module.id, sizeof p11o_module.id, "%s", id);
    snprintf(p11o_module.name, sizeof p11o_module.name, "%s %s", name ? name : id, version ? version : "");
    if (functions)
        p11o_note_file((uintptr_t)functions->function);
    p11o_module.holds_keys = true; /* even without a store of its own, it may decode a file */
}

bool p11o_open_provider(struct p11o_call *call)
{
    static const struct p11o_backend backend = {import, open_key, context, choose_cipher, start_digest, start_hmac, random_bytes,
                                                import_seeded, start_message};
    const char *id = (const char *)call->name.at;

    /* The default comes first, as the module may need it while it starts. */
    if (!(library = OSSL_LIB_CTX_new()) || !OSSL_PROVIDER_load(library, "default") || !configure(call->in) ||
        !OSSL_PROVIDER_available(library, id) || !(provider = OSSL_PROVIDER_load(library, id)))
        return false;
    if (strcmp(id, "default") == 0)
        only = preferred = "provider=default";
    describe(id);
    p11o_backend = &backend;
    return true;
}
