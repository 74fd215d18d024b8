/* Session keys: from the caller's values, from random bytes, from a key agreement, and from a wrapped key. */
#include "draft.h"
#include "layout.h"
#include "store.h"
#include "template.h"

enum { LONGEST_SECRET = 4096 };

/* What a call that makes a key holds, from start to finish. */
struct draft {
    struct p11m_session *session;
    struct p11m_object *object;
    struct p11m_operation operation; /* that yields the secret */
    struct p11a_buffer secret;
};

/* The caller goes on to finish or end, whatever the result. */
static CK_RV start(struct draft *draft, CK_SESSION_HANDLE session, const CK_ATTRIBUTE *template, CK_ULONG len,
                   const CK_OBJECT_HANDLE *handle)
{
    *draft = (struct draft){0};
    CK_RV rv = p11m_session_enter(session, &draft->session);
    if (rv != CKR_OK)
        return rv;
    return handle ? p11m_draft_new(session, template, len, &draft->object) : CKR_ARGUMENTS_BAD;
}

/* For a key that can only be a session's. */
static CK_RV start_secret(struct draft *draft, CK_SESSION_HANDLE session, const CK_ATTRIBUTE *template, CK_ULONG len,
                          const CK_OBJECT_HANDLE *handle)
{
    CK_RV rv = start(draft, session, template, len, handle);
    return rv == CKR_OK && p11m_get_flag(&draft->object->attributes, CKA_TOKEN) ? p11m_refuse_storing() : rv;
}

/* Frees the draft, and returns rv. */
static CK_RV end(struct draft *draft, CK_RV rv)
{
    p11m_operation_end(&draft->operation);
    p11a_buffer_free(&draft->secret);
    p11m_object_free(draft->object);
    return draft->session ? p11m_session_leave(draft->session, rv) : rv;
}

/* Adds the key to its session if rv is CKR_OK, and frees the draft. */
static CK_RV finish(struct draft *draft, CK_RV rv, CK_OBJECT_HANDLE *handle)
{
    if (rv == CKR_OK)
        rv = p11m_draft_complete(draft->object);
    return end(draft, rv != CKR_OK ? rv : p11m_session_adopt(draft->object, handle));
}

static CK_RV import(const struct draft *draft, CK_OBJECT_HANDLE *handle)
{
    const struct p11a_buffer *list = &draft->object->attributes;
    struct p11a_key_parts key;

    CK_RV rv = p11m_get_number(list, CKA_CLASS) == CKO_PRIVATE_KEY ? p11m_get_key(list, &key) : p11m_refuse_storing();
    if (rv == CKR_OK)
        rv = p11m_check_fit(list, CKO_PRIVATE_KEY, key.type);
    return rv != CKR_OK ? rv : p11m_store_key(draft->session, list, list, &key, handle, NULL);
}

CK_RV C_CreateObject(CK_SESSION_HANDLE session, CK_ATTRIBUTE_PTR template, CK_ULONG len, CK_OBJECT_HANDLE_PTR handle)
{
    const bool is_certificate = p11m_is_stored_certificate(template, len);
    struct draft draft;

    CK_RV rv = start(&draft, session, template, is_certificate ? 0 : len, handle);
    if (rv == CKR_OK && is_certificate)
        return end(&draft, p11m_store_certificate(draft.session, template, len, handle));
    if (rv == CKR_OK && p11m_get_flag(&draft.object->attributes, CKA_TOKEN))
        return end(&draft, import(&draft, handle));
    return finish(&draft, rv, handle);
}

static CK_RV make_room(struct draft *draft, size_t len)
{
    if (!p11a_buffer_reserve(&draft->secret, len))
        return CKR_HOST_MEMORY;
    draft->secret.len = len;
    return CKR_OK;
}

/* Makes a secret key of bytes that are not the caller's to give. */
static CK_RV put_secret(struct p11a_buffer *list, CK_KEY_TYPE usual, struct p11a_bytes secret)
{
    p11m_put_number(list, CKA_KEY_TYPE, usual);
    if (p11m_get(list, CKA_VALUE).data || !p11m_settle(list, CKA_CLASS, CKO_SECRET_KEY))
        return CKR_TEMPLATE_INCONSISTENT;
    p11m_put(list, CKA_VALUE, secret);
    return CKR_OK;
}

/* The length that a template asks of a secret key, or CK_UNAVAILABLE_INFORMATION. */
static CK_ULONG wanted_len(const struct p11a_buffer *list)
{
    CK_KEY_TYPE type = p11m_get_number(list, CKA_KEY_TYPE);
    CK_ULONG len = p11m_get_number(list, CKA_VALUE_LEN);

    return len != CK_UNAVAILABLE_INFORMATION ? len : type == CKK_DES ? 8 : type == CKK_DES3 ? 24 : len;
}

/* Makes it of the secret's trailing bytes, as many as the template asks for. */
static CK_RV put_tail(struct p11a_buffer *list, struct p11a_bytes secret)
{
    CK_ULONG len = wanted_len(list);

    if (len == CK_UNAVAILABLE_INFORMATION)
        len = secret.len;
    if (len == 0 || len > secret.len)
        return CKR_ATTRIBUTE_VALUE_INVALID;
    return put_secret(list, CKK_GENERIC_SECRET, (struct p11a_bytes){secret.data + secret.len - len, len});
}

static CK_RV generate(struct draft *draft, const CK_MECHANISM *wanted)
{
    const struct p11m_mechanism *mechanism;
    struct p11a_buffer *list = &draft->object->attributes;

    CK_RV rv = p11m_mechanism_find(wanted, CKF_GENERATE, &mechanism);
    if (rv != CKR_OK)
        return rv;
    CK_KEY_TYPE type = p11m_key_type(mechanism->key);
    CK_ULONG len = p11m_get_number(list, CKA_VALUE_LEN);
    if (wanted->ulParameterLen)
        return CKR_MECHANISM_PARAM_INVALID;
    if (len == CK_UNAVAILABLE_INFORMATION)
        return CKR_TEMPLATE_INCOMPLETE;
    if (len == 0 || len > LONGEST_SECRET)
        return CKR_ATTRIBUTE_VALUE_INVALID;
    if (!p11m_settle(list, CKA_KEY_TYPE, type))
        return CKR_TEMPLATE_INCONSISTENT;

    p11m_put_birth(list, mechanism->type);
    rv = make_room(draft, len);
    if (rv == CKR_OK)
        rv = p11m_random(draft->secret.data, len);
    return rv != CKR_OK ? rv : put_secret(list, type, p11a_buffer_bytes(&draft->secret));
}

CK_RV C_GenerateKey(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_ATTRIBUTE_PTR template, CK_ULONG len,
                    CK_OBJECT_HANDLE_PTR handle)
{
    struct draft draft;
    CK_RV rv = start_secret(&draft, session, template, len, handle);
    return finish(&draft, rv != CKR_OK ? rv : generate(&draft, mechanism), handle);
}

static CK_RV derive(struct draft *draft, const CK_MECHANISM *mechanism, CK_OBJECT_HANDLE base)
{
    CK_ULONG len = wanted_len(&draft->object->attributes);

    CK_RV rv = p11m_operation_start(&draft->operation, P11M_DERIVE, mechanism, base);
    if (rv == CKR_OK)
        rv = p11m_agree(&draft->operation, len <= LONGEST_SECRET ? len : 0, &draft->secret);
    return rv != CKR_OK ? rv : put_tail(&draft->object->attributes, p11a_buffer_bytes(&draft->secret));
}

CK_RV C_DeriveKey(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE base,
                  CK_ATTRIBUTE_PTR template, CK_ULONG len, CK_OBJECT_HANDLE_PTR handle)
{
    struct draft draft;
    CK_RV rv = start_secret(&draft, session, template, len, handle);
    return finish(&draft, rv != CKR_OK ? rv : derive(&draft, mechanism, base), handle);
}

static CK_RV unwrap(struct draft *draft, const CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key, struct p11a_bytes wrapped)
{
    struct p11m_operation *rsa = &draft->operation;
    struct p11a_buffer *list = &draft->object->attributes;
    struct p11a_key_parts parts;

    if (!wrapped.data)
        return CKR_ARGUMENTS_BAD;
    CK_RV rv = p11m_operation_start(rsa, P11M_UNWRAP, mechanism, key);
    if (rv == CKR_OK)
        rv = make_room(draft, rsa->object->width);
    CK_ULONG len = draft->secret.len;
    if (rv == CKR_OK)
        rv = p11m_rsa_cipher_step(
            rsa, &(struct p11m_step){.input = wrapped, .final = true, .output = draft->secret.data, .output_len = &len});
    if (rv != CKR_OK)
        return rv;

    struct p11a_bytes secret = {draft->secret.data, len};
    if (rsa->request.padding == P11A_PAD_NONE)
        return put_tail(list, secret);
    rv = put_secret(list, CKK_GENERIC_SECRET, secret);
    /* Bad PKCS#1 padding gives a substitute of any length, so this tells an attacker nothing. */
    if (rv == CKR_OK && p11m_get_key(list, &parts) != CKR_OK && p11a_is_secret(parts.type))
        return CKR_WRAPPED_KEY_INVALID;
    return rv;
}

CK_RV C_UnwrapKey(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key, CK_BYTE_PTR wrapped,
                  CK_ULONG wrapped_len, CK_ATTRIBUTE_PTR template, CK_ULONG len, CK_OBJECT_HANDLE_PTR handle)
{
    struct draft draft;

    CK_RV rv = start_secret(&draft, session, template, len, handle);
    if (rv == CKR_OK)
        rv = p11m_wrapping_code(P11M_UNWRAP, unwrap(&draft, mechanism, key, (struct p11a_bytes){wrapped, wrapped_len}));
    return finish(&draft, rv, handle);
}
