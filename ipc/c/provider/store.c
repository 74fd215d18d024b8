/*
 * The store. p11accel:NAME holds a named key and then its chain of certificates,
 * leaf first. p11accel: alone holds the keys' names, as a folder does, so that a name
 * left empty by mistake never stands for whichever key comes first.
 */
#include <openssl/core_object.h>
#include <openssl/store.h>
#include <stdio.h>
#include <string.h>

#include "client/der.h"
#include "operations.h"
#include "reference.h"
#include "start.h"

struct store {
    int expected; /* an OSSL_STORE_INFO type, or 0 for any */
    struct p11a_pkey *key; /* NULL for the list */
    bool key_given, certificate_given;
    struct p11a_bytes issuers; /* those not yet given, once the certificate is */
    struct p11a_key_list list;
    size_t listed;
};

static struct store *open_store(const struct p11a_host *host, const char *uri)
{
    const char *colon = strchr(uri, ':');
    struct store *store = colon != NULL ? OPENSSL_zalloc(sizeof *store) : NULL;
    struct p11a_error error;

    if (store == NULL)
        return NULL;

    const char *name = colon + (strncmp(colon, "://", 3) == 0 ? 3 : 1);
    if (name[0] != '\0' ? (store->key = p11a_pkey_open(host, name)) != NULL
                        : (p11a_check_start(&error) && p11a_list_keys(&store->list, &error)) || p11a_raise_and_tell(&error))
        return store;
    OPENSSL_free(store);
    return NULL;
}

static int close_store(struct store *store)
{
    if (store->key == NULL)
        p11a_key_list_free(&store->list);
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
    const char *const searches[] = {OSSL_STORE_PARAM_SUBJECT, OSSL_STORE_PARAM_ISSUER, OSSL_STORE_PARAM_SERIAL,
                                    OSSL_STORE_PARAM_FINGERPRINT, OSSL_STORE_PARAM_ALIAS};

    for (size_t i = 0; i < sizeof searches / sizeof *searches; i++) {
        if (OSSL_PARAM_locate_const(params, searches[i]) != NULL)
            return p11a_raise("the store cannot search by %s: open p11accel:NAME", searches[i]);
    }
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

/* Whether opening this key's name would give something that is expected. */
static bool is_listed(const struct store *store, const struct p11a_key_info *info)
{
    const struct p11a_kind *kind = p11a_kind_of(&info->key);

    return kind != NULL && kind->keymgmt != NULL &&
           (expects(store, OSSL_STORE_INFO_PKEY) || expects(store, OSSL_STORE_INFO_PUBKEY) ||
            expects(store, OSSL_STORE_INFO_NAME) || (expects(store, OSSL_STORE_INFO_CERT) && info->certificate.len > 0));
}

static int at_end(struct store *store)
{
    if (store->key == NULL) {
        while (store->listed < store->list.count && !is_listed(store, &store->list.keys[store->listed]))
            store->listed++;
        return store->listed == store->list.count;
    }
    struct p11a_bytes left = store->certificate_given ? store->issuers : p11a_key_info(store->key->named)->certificate;
    return !key_is_next(store) && (!expects(store, OSSL_STORE_INFO_CERT) || left.len == 0);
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

static bool give_name(const struct p11a_key_info *info, OSSL_CALLBACK *callback, void *argument)
{
    int type = OSSL_OBJECT_NAME;
    char uri[sizeof "p11accel:" + P11A_MAX_KEY_NAME], description[64];

    snprintf(uri, sizeof uri, "p11accel:%.*s", (int)info->name.len, (const char *)info->name.data);
    snprintf(description, sizeof description, "%s key of %u bits", p11a_kind_of(&info->key)->name, info->key.bits);

    const OSSL_PARAM params[] = {
        OSSL_PARAM_int(OSSL_OBJECT_PARAM_TYPE, &type),
        OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA, uri, 0),
        OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DESC, description, 0),
        OSSL_PARAM_END,
    };
    return callback(params, argument);
}

static struct p11a_bytes next_certificate(struct store *store, const struct p11a_key_info *info)
{
    struct p11a_der issuer = {.whole = store->issuers};

    if (!store->certificate_given) {
        store->certificate_given = true;
        store->issuers = info->issuers;
        return info->certificate;
    }
    if (!p11a_der_take(&store->issuers, P11A_DER_SEQUENCE, &issuer))
        store->issuers.len = 0; /* OpenSSL is given the rest, and refuses it */
    return issuer.whole;
}

static int load(struct store *store, OSSL_CALLBACK *callback, void *argument, OSSL_PASSPHRASE_CALLBACK *passphrase,
                void *passphrase_argument)
{
    (void)passphrase, (void)passphrase_argument;
    if (at_end(store))
        return 0;
    if (store->key == NULL)
        return give_name(&store->list.keys[store->listed++], callback, argument);

    const struct p11a_key_info *info = p11a_key_info(store->key->named);
    if (!key_is_next(store))
        return give_der(OSSL_OBJECT_CERT, next_certificate(store, info), callback, argument);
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
