/* The store p11accel:NAME, which holds a named key and then its certificate, if it has one. */
#include <openssl/core_object.h>
#include <openssl/store.h>
#include <string.h>

#include "operations.h"

struct store {
    struct p11a_pkey *key;
    int expected; /* an OSSL_STORE_INFO type, or 0 for any */
    bool key_given, certificate_given;
};

static struct store *open_store(void *provider, const char *uri)
{
    const char *colon = strchr(uri, ':');
    struct store *store = colon != NULL ? OPENSSL_zalloc(sizeof *store) : NULL;

    (void)provider;
    if (store == NULL)
        return NULL;
    store->key = p11a_pkey_open(colon + (strncmp(colon, "://", 3) == 0 ? 3 : 1));
    if (store->key != NULL)
        return store;
    OPENSSL_free(store);
    return NULL;
}

static int close_store(struct store *store)
{
    p11a_pkey_free(store->key);
    OPENSSL_free(store);
    return 1;
}

static const OSSL_PARAM *settable(void *provider)
{
    static const OSSL_PARAM params[] = {OSSL_PARAM_int(OSSL_STORE_PARAM_EXPECT, NULL), OSSL_PARAM_END};

    (void)provider;
    return params;
}

static int set_params(struct store *store, const OSSL_PARAM params[])
{
    const OSSL_PARAM *expect = OSSL_PARAM_locate_const(params, OSSL_STORE_PARAM_EXPECT);

    return expect == NULL || OSSL_PARAM_get_int(expect, &store->expected);
}

static bool expects(const struct store *store, int type)
{
    return store->expected == 0 || store->expected == type;
}

static bool key_is_next(const struct store *store)
{
    return !store->key_given && (expects(store, OSSL_STORE_INFO_PKEY) || expects(store, OSSL_STORE_INFO_PUBKEY));
}

static int at_end(struct store *store)
{
    return !key_is_next(store) && (store->certificate_given || !expects(store, OSSL_STORE_INFO_CERT) ||
                                   p11a_key_info(store->key->named)->certificate.len == 0);
}

static bool give_der(int type, struct p11a_bytes der, OSSL_CALLBACK *callback, void *argument)
{
    const OSSL_PARAM params[] = {
        OSSL_PARAM_int(OSSL_OBJECT_PARAM_TYPE, &type),
        OSSL_PARAM_octet_string(OSSL_OBJECT_PARAM_DATA, (uint8_t *)der.data, der.len),
        OSSL_PARAM_END,
    };

    return callback(params, argument);
}

static int load(struct store *store, OSSL_CALLBACK *callback, void *argument, OSSL_PASSPHRASE_CALLBACK *passphrase,
                void *passphrase_argument)
{
    const struct p11a_key_info *info = p11a_key_info(store->key->named);

    (void)passphrase, (void)passphrase_argument;
    if (at_end(store))
        return 0;
    if (!key_is_next(store)) {
        store->certificate_given = true;
        return give_der(OSSL_OBJECT_CERT, info->certificate, callback, argument);
    }
    store->key_given = true;
    if (store->expected == OSSL_STORE_INFO_PUBKEY)
        return give_der(OSSL_OBJECT_PKEY, info->spki, callback, argument);
    return p11a_pkey_offer(store->key, callback, argument);
}

const OSSL_DISPATCH p11a_store_functions[] = {
    P11A_FUNCTION(STORE_OPEN, open_store),
    P11A_FUNCTION(STORE_CLOSE, close_store),
    P11A_FUNCTION(STORE_SETTABLE_CTX_PARAMS, settable),
    P11A_FUNCTION(STORE_SET_CTX_PARAMS, set_params),
    P11A_FUNCTION(STORE_LOAD, load),
    P11A_FUNCTION(STORE_EOF, at_end),
    P11A_FUNCTION(STORE_EXPORT_OBJECT, p11a_pkey_export_object),
    {0, NULL},
};
