#include "key.h"

#include <openssl/core_object.h>

#include "start.h"

struct p11a_pkey *p11a_pkey_wrap(const struct p11a_kind *kind, struct p11a_host_key *inner)
{
    if (inner == NULL)
        return NULL;
    struct p11a_pkey *key = OPENSSL_zalloc(sizeof *key);
    if (key == NULL) {
        P11A_HOST(kind->keymgmt, keymgmt_free, KEYMGMT_FREE)(inner);
        return NULL;
    }
    atomic_init(&key->references, 1);
    key->kind = kind;
    key->inner = inner;
    return key;
}

static bool from_named(const struct p11a_host *host, const char *name, struct p11a_key *named, struct p11a_pkey **key,
                       struct p11a_error *error)
{
    const struct p11a_key_parts *parts = &p11a_key_info(named)->key;
    const struct p11a_kind *kind = p11a_kind_of(parts);

    if (kind == NULL)
        return p11a_fail(error, P11A_ERR_UNSUPPORTED,
                         "key \"%s\" is not an RSA, ECDSA, DSA, Ed25519 or ML-DSA key: the PKCS#11 module takes it", name);
    if (kind->keymgmt == NULL)
        return p11a_fail(error, P11A_ERR_UNSUPPORTED,
                         "key \"%s\" is %s, which this program's OpenSSL %s lacks: "
                         "use a program with OpenSSL %s or later, the PKCS#11 module or the Go client",
                         name, kind->name, OpenSSL_version(OPENSSL_VERSION_STRING), kind->since ? kind->since : "3.0");
    if (kind->algorithm == P11A_DSA && !p11a_ossl_offloads(P11A_DSA, P11A_SIGN))
        return p11a_fail(error, P11A_ERR_UNSUPPORTED, "key \"%s\" is a DSA key: add dsa to P11ACCEL_OFFLOAD", name);

    *key = p11a_pkey_wrap(kind, P11A_HOST(kind->keymgmt, keymgmt_new, KEYMGMT_NEW)(host->context));
    if (*key == NULL || !p11a_parts_import(kind, (*key)->inner, parts))
        return p11a_fail(error, P11A_ERR_FAILED, "OpenSSL refuses the public half of key \"%s\"", name);
    (*key)->named = p11a_key_ref(named);
    return true;
}

struct p11a_pkey *p11a_pkey_open(const struct p11a_host *host, const char *name)
{
    struct p11a_error error;
    struct p11a_key *named = NULL;
    struct p11a_pkey *key = NULL;

    if (!p11a_check_start(&error) || !p11a_key_open(name, (struct p11a_bytes){0}, &named, &error) ||
        !from_named(host, name, named, &key, &error)) {
        p11a_raise_and_tell(&error);
        p11a_pkey_free(key);
        key = NULL;
    }
    p11a_key_free(named);
    return key;
}

struct p11a_pkey *p11a_pkey_ref(struct p11a_pkey *key)
{
    if (key != NULL)
        atomic_fetch_add(&key->references, 1);
    return key;
}

void p11a_pkey_free(struct p11a_pkey *key)
{
    if (key == NULL || atomic_fetch_sub(&key->references, 1) > 1)
        return;
    p11a_pkey_changed(key);
    p11a_key_free(key->named);
    P11A_HOST(key->kind->keymgmt, keymgmt_free, KEYMGMT_FREE)(key->inner);
    OPENSSL_free(key);
}

void p11a_pkey_hold(struct p11a_pkey **slot, struct p11a_pkey *key)
{
    if (key == NULL)
        return;
    p11a_pkey_ref(key);
    p11a_pkey_free(*slot);
    *slot = key;
}

void p11a_pkey_changed(struct p11a_pkey *key)
{
    p11a_key_free(atomic_exchange(&key->remote_private, NULL));
    p11a_key_free(atomic_exchange(&key->remote_public, NULL));

    struct p11a_host_key *unpadder = atomic_exchange(&key->unpadder, NULL);
    if (unpadder != NULL)
        P11A_HOST(key->kind->keymgmt, keymgmt_free, KEYMGMT_FREE)(unpadder);
}

bool p11a_pkey_withhold(const struct p11a_pkey *key)
{
    struct p11a_bytes name = p11a_key_info(key->named)->name;

    return p11a_raise("the private half of key \"%.*s\" never leaves the daemon", (int)name.len, (const char *)name.data);
}

int p11a_pkey_export(struct p11a_pkey *key, int selection, OSSL_CALLBACK *callback, void *argument)
{
    /* Giving the public half alone would let another provider take on work that it cannot do. */
    if (key->named != NULL && (selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY) != 0)
        return p11a_pkey_withhold(key);
    return P11A_HOST(key->kind->keymgmt, keymgmt_export, KEYMGMT_EXPORT)(key->inner, selection, callback, argument);
}

bool p11a_pkey_offloads(const struct p11a_pkey *key, enum p11a_verb verb)
{
    if (key->named != NULL && !p11a_is_public(verb))
        return true;
    /* The default provider has the usual error for a key that lacks the half in question. */
    int needed = p11a_is_public(verb) ? OSSL_KEYMGMT_SELECT_PUBLIC_KEY : OSSL_KEYMGMT_SELECT_PRIVATE_KEY;
    return p11a_ossl_offloads(key->kind->algorithm, verb) &&
           P11A_HOST(key->kind->keymgmt, keymgmt_has, KEYMGMT_HAS)(key->inner, needed);
}

bool p11a_pkey_operate(struct p11a_pkey *key, const struct p11a_request *request, struct p11a_result *result,
                       struct p11a_error *error)
{
    bool public = p11a_is_public(request->verb);
    _Atomic(struct p11a_key *) *slot = public ? &key->remote_public : &key->remote_private;
    struct p11a_key *remote = key->named != NULL && !public ? key->named : atomic_load(slot);

    if (remote == NULL) {
        struct p11a_error why;
        struct p11a_key *made;

        if (!p11a_check_start(error))
            return false;
        if (!p11a_parts_export(key, !public, &made, &why)) {
            if (why.code == P11A_ERR_UNSUPPORTED)
                return p11a_pkey_decline(key, request->verb, why.message, error);
            *error = why;
            return false;
        }
        if (atomic_compare_exchange_strong(slot, &remote, made))
            remote = made;
        else
            p11a_key_free(made);
    }
    return p11a_ossl_operate(remote, request, result, error);
}

bool p11a_pkey_is_left_to_host(const struct p11a_pkey *key, enum p11a_verb verb, const struct p11a_error *error)
{
    return error->code == P11A_ERR_USE_HOST ||
           (p11a_is_rejection(error) && (key->named == NULL || p11a_is_public(verb)) && p11a_fallback_allowed());
}

bool p11a_pkey_decline(const struct p11a_pkey *key, enum p11a_verb verb, const char *why, struct p11a_error *error)
{
    if (key->named == NULL || p11a_is_public(verb))
        return p11a_ossl_decline(key->kind->algorithm, verb, why, error);
    return p11a_fail(error, P11A_ERR_UNSUPPORTED, "a named key cannot do this: %s", why);
}

bool p11a_pkey_offer(struct p11a_pkey *key, OSSL_CALLBACK *callback, void *argument)
{
    int type = OSSL_OBJECT_PKEY;
    const OSSL_PARAM params[] = {
        OSSL_PARAM_int(OSSL_OBJECT_PARAM_TYPE, &type),
        OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA_TYPE, (char *)key->kind->name, 0),
        OSSL_PARAM_octet_string(OSSL_OBJECT_PARAM_REFERENCE, &key, sizeof key),
        OSSL_PARAM_END,
    };

    return callback(params, argument);
}

struct p11a_pkey *p11a_pkey_load(struct p11a_pkey *const *object, size_t size)
{
    return size == sizeof *object ? p11a_pkey_ref(*object) : NULL;
}

int p11a_pkey_export_object(void *context, struct p11a_pkey *const *object, size_t size, OSSL_CALLBACK *callback,
                            void *argument)
{
    (void)context;
    return size == sizeof *object && p11a_pkey_export(*object, OSSL_KEYMGMT_SELECT_ALL, callback, argument);
}
