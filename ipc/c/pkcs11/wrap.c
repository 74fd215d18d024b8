/* Wrapping a secret session key with RSA. create.c unwraps. */
#include "session.h"

CK_RV p11m_wrapping_code(enum p11m_kind kind, CK_RV rv)
{
    static const struct {
        CK_RV cipher, wrap, unwrap;
    } codes[] = {
        {CKR_KEY_HANDLE_INVALID, CKR_WRAPPING_KEY_HANDLE_INVALID, CKR_UNWRAPPING_KEY_HANDLE_INVALID},
        {CKR_KEY_TYPE_INCONSISTENT, CKR_WRAPPING_KEY_TYPE_INCONSISTENT, CKR_UNWRAPPING_KEY_TYPE_INCONSISTENT},
        {CKR_KEY_SIZE_RANGE, CKR_WRAPPING_KEY_SIZE_RANGE, CKR_UNWRAPPING_KEY_SIZE_RANGE},
        {CKR_DATA_LEN_RANGE, CKR_KEY_SIZE_RANGE, CKR_WRAPPED_KEY_LEN_RANGE},
        {CKR_DATA_INVALID, CKR_KEY_NOT_WRAPPABLE, CKR_WRAPPED_KEY_INVALID},
        {CKR_ENCRYPTED_DATA_LEN_RANGE, CKR_KEY_SIZE_RANGE, CKR_WRAPPED_KEY_LEN_RANGE},
        {CKR_ENCRYPTED_DATA_INVALID, CKR_KEY_NOT_WRAPPABLE, CKR_WRAPPED_KEY_INVALID},
    };

    for (size_t i = 0; i < P11M_COUNT(codes); i++)
        if (codes[i].cipher == rv)
            return kind == P11M_WRAP ? codes[i].wrap : codes[i].unwrap;
    return rv;
}

static CK_RV check_wrappable(const struct p11m_object *key)
{
    if (!key || !key->type)
        return CKR_KEY_HANDLE_INVALID;
    if (p11m_get_number(&key->attributes, CKA_CLASS) == CKO_PUBLIC_KEY)
        return CKR_KEY_NOT_WRAPPABLE;
    if (!p11m_get_flag(&key->attributes, CKA_EXTRACTABLE))
        return CKR_KEY_UNEXTRACTABLE;
    /* No key is CKA_TRUSTED, since that takes a security officer. */
    if (!p11a_is_secret(key->type) || p11m_get_flag(&key->attributes, CKA_WRAP_WITH_TRUSTED))
        return CKR_KEY_NOT_WRAPPABLE;
    return CKR_OK;
}

CK_RV C_WrapKey(CK_SESSION_HANDLE handle, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE wrapper, CK_OBJECT_HANDLE wrapped,
                CK_BYTE_PTR out, CK_ULONG_PTR out_len)
{
    struct p11m_session *session;
    struct p11m_operation rsa = {0};

    CK_RV rv = p11m_session_enter(handle, &session);
    if (rv != CKR_OK)
        return rv;
    struct p11m_object *key = p11m_object_get(wrapped);
    rv = out_len ? p11m_wrapping_code(P11M_WRAP, p11m_operation_start(&rsa, P11M_WRAP, mechanism, wrapper)) : CKR_ARGUMENTS_BAD;
    if (rv == CKR_OK)
        rv = check_wrappable(key);
    if (rv == CKR_OK) {
        struct p11m_step step = {.input = p11m_get(&key->attributes, CKA_VALUE), .final = true, .output = out, .output_len = out_len};
        rv = p11m_wrapping_code(P11M_WRAP, p11m_rsa_cipher_step(&rsa, &step));
    }
    p11m_operation_end(&rsa);
    p11m_object_free(key);
    return p11m_session_leave(session, rv);
}
