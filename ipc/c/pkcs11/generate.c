/* Key pairs. The daemon makes them all: a named key if the private half is to be on the token, or else two session keys. */
#include "client/manage.h"
#include "draft.h"
#include "layout.h"
#include "store.h"
#include "template.h"

enum { PUBLIC, PRIVATE, HALVES };

struct pair {
    const struct p11m_session *session;
    const struct p11m_mechanism *mechanism;
    struct p11m_object *halves[HALVES];
    struct p11a_key_parts wanted; /* only the type and size */
};

static const CK_OBJECT_CLASS classes[HALVES] = {CKO_PUBLIC_KEY, CKO_PRIVATE_KEY};

static bool is_usual_exponent(struct p11a_bytes exponent)
{
    while (exponent.len > 0 && exponent.data[0] == 0)
        exponent = (struct p11a_bytes){exponent.data + 1, exponent.len - 1};
    return p11m_equal(exponent, (struct p11a_bytes){(const uint8_t[]){1, 0, 1}, 3});
}

/* Reads the type and size, which the public template gives. */
static CK_RV read_wanted(struct pair *pair)
{
    const struct p11a_buffer *list = &pair->halves[PUBLIC]->attributes;
    struct p11a_key_parts *wanted = &pair->wanted;

    CK_RV rv = p11m_get_type(list, &wanted->type);
    if (rv != CKR_OK)
        return rv;
    const struct p11a_key_type_info *info = &p11a_key_types[wanted->type];
    CK_ULONG bits = wanted->type == P11A_KEY_RSA ? p11m_get_number(list, CKA_MODULUS_BITS) : info->default_bits;
    if (bits == CK_UNAVAILABLE_INFORMATION)
        return CKR_TEMPLATE_INCOMPLETE;
    if (!p11a_key_type_takes(wanted->type, bits))
        return p11m_tell(CKR_KEY_SIZE_RANGE, "an %s key cannot have %lu bits", info->name, bits);
    wanted->bits = (uint32_t)bits;
    return CKR_OK;
}

/* Checks that a template asks for nothing that the pair will not be. */
static CK_RV check_half(const struct pair *pair, int half)
{
    const struct p11a_buffer *list = &pair->halves[half]->attributes;
    const struct p11a_bytes exponent = p11m_get(list, CKA_PUBLIC_EXPONENT);
    const CK_ULONG bits = p11m_get_number(list, CKA_MODULUS_BITS);
    enum p11a_key_type type;

    CK_RV rv = p11m_check_fit(list, classes[half], pair->wanted.type);
    if (rv != CKR_OK)
        return rv;
    if (exponent.data && !is_usual_exponent(exponent))
        return p11m_tell(CKR_ATTRIBUTE_VALUE_INVALID, "the daemon makes RSA keys only with the public exponent 65537");
    rv = p11m_get_type(list, &type);
    bool agrees = rv == CKR_TEMPLATE_INCOMPLETE || (rv == CKR_OK && type == pair->wanted.type);
    return agrees && !p11m_has_material(list) && (bits == CK_UNAVAILABLE_INFORMATION || bits == pair->wanted.bits)
               ? CKR_OK
               : CKR_TEMPLATE_INCONSISTENT;
}

static CK_RV read_templates(struct pair *pair)
{
    for (int half = 0; half < HALVES; half++) {
        struct p11a_buffer *list = &pair->halves[half]->attributes;
        if (!p11m_settle(list, CKA_CLASS, classes[half]) || !p11m_settle(list, CKA_KEY_TYPE, p11m_key_type(pair->mechanism->key)))
            return CKR_TEMPLATE_INCONSISTENT;
        if (list->failed)
            return CKR_HOST_MEMORY;
    }
    CK_RV rv = read_wanted(pair);
    for (int half = 0; rv == CKR_OK && half < HALVES; half++)
        rv = check_half(pair, half);
    return rv;
}

static CK_RV adopt_half(struct pair *pair, int half, const struct p11a_key_parts *key, CK_OBJECT_HANDLE *handle)
{
    struct p11m_object *object = pair->halves[half];

    p11m_put_key(&object->attributes, classes[half], key);
    if (half == PRIVATE)
        p11m_put_private_parts(&object->attributes, key);
    p11m_put_birth(&object->attributes, pair->mechanism->type);
    CK_RV rv = p11m_draft_complete(object);
    return rv != CKR_OK ? rv : p11m_session_adopt(object, handle);
}

static CK_RV make_session_pair(struct pair *pair, CK_OBJECT_HANDLE handles[HALVES])
{
    struct p11a_buffer storage = {0};
    struct p11a_key_parts key;
    struct p11a_error error;
    CK_RV rv;

    if (!p11a_make_pair(pair->wanted.type, pair->wanted.bits, &key, &storage, &error))
        rv = p11m_failure(0, &error);
    else
        rv = adopt_half(pair, PUBLIC, &key, &handles[PUBLIC]);
    if (rv == CKR_OK && (rv = adopt_half(pair, PRIVATE, &key, &handles[PRIVATE])) != CKR_OK)
        p11m_object_discard(handles[PUBLIC]);
    p11a_buffer_free(&storage);
    return rv;
}

/* For a caller that wants the public half of a named key as a session key of its own, to change or destroy. */
static CK_RV copy_public_half(struct pair *pair, CK_OBJECT_HANDLE *handle)
{
    struct p11m_object *named = p11m_object_get(*handle);
    struct p11a_key *key;

    CK_RV rv = named ? p11m_object_key(named, &key, &(struct p11a_request){0}) : CKR_FUNCTION_FAILED;
    if (rv == CKR_OK)
        rv = adopt_half(pair, PUBLIC, &p11a_key_info(key)->key, handle);
    p11m_object_free(named);
    return rv;
}

static CK_RV make_named_pair(struct pair *pair, CK_OBJECT_HANDLE handles[HALVES])
{
    static const CK_ATTRIBUTE_TYPE shared[] = {CKA_LABEL, CKA_ID};
    struct p11a_buffer *public = &pair->halves[PUBLIC]->attributes, *private = &pair->halves[PRIVATE]->attributes;

    for (size_t i = 0; i < P11M_COUNT(shared); i++)
        p11m_put(private, shared[i], p11m_get(public, shared[i]));
    if (private->failed)
        return CKR_HOST_MEMORY;
    CK_RV rv = p11m_store_key(pair->session, private, private, &pair->wanted, &handles[PRIVATE], &handles[PUBLIC]);
    return rv != CKR_OK || p11m_get_flag(public, CKA_TOKEN) ? rv : copy_public_half(pair, &handles[PUBLIC]);
}

static CK_RV generate(struct pair *pair, const CK_MECHANISM *mechanism, CK_OBJECT_HANDLE handles[HALVES])
{
    /* GnuTLS 3.7 asks for an Ed25519 pair by the mechanism that signs with one. */
    const CK_MECHANISM edwards = {CKM_EC_EDWARDS_KEY_PAIR_GEN, NULL, 0};
    const CK_MECHANISM *meant = mechanism && mechanism->mechanism == CKM_EDDSA ? &edwards : mechanism;

    CK_RV rv = p11m_mechanism_find(meant, CKF_GENERATE_KEY_PAIR, &pair->mechanism);
    if (rv == CKR_OK)
        rv = mechanism->ulParameterLen ? CKR_MECHANISM_PARAM_INVALID : read_templates(pair);
    if (rv != CKR_OK)
        return rv;
    if (p11m_get_flag(&pair->halves[PRIVATE]->attributes, CKA_TOKEN))
        return make_named_pair(pair, handles);
    if (p11m_get_flag(&pair->halves[PUBLIC]->attributes, CKA_TOKEN))
        return p11m_tell(CKR_TEMPLATE_INCONSISTENT, "a public key is stored only with its private key: give both CKA_TOKEN");
    return make_session_pair(pair, handles);
}

CK_RV C_GenerateKeyPair(CK_SESSION_HANDLE handle, CK_MECHANISM_PTR mechanism, CK_ATTRIBUTE_PTR public_template,
                        CK_ULONG public_len, CK_ATTRIBUTE_PTR private_template, CK_ULONG private_len,
                        CK_OBJECT_HANDLE_PTR public_key, CK_OBJECT_HANDLE_PTR private_key)
{
    struct p11m_session *session;
    CK_OBJECT_HANDLE handles[HALVES] = {CK_INVALID_HANDLE, CK_INVALID_HANDLE};

    CK_RV rv = p11m_session_enter(handle, &session);
    if (rv != CKR_OK)
        return rv;
    struct pair pair = {.session = session};
    rv = public_key && private_key ? p11m_draft_new(handle, public_template, public_len, &pair.halves[PUBLIC]) : CKR_ARGUMENTS_BAD;
    if (rv == CKR_OK)
        rv = p11m_draft_new(handle, private_template, private_len, &pair.halves[PRIVATE]);
    if (rv == CKR_OK)
        rv = generate(&pair, mechanism, handles);
    if (rv == CKR_OK) {
        *public_key = handles[PUBLIC];
        *private_key = handles[PRIVATE];
    }
    for (int half = 0; half < HALVES; half++)
        p11m_object_free(pair.halves[half]);
    return p11m_session_leave(session, rv);
}
