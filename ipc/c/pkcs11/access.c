/* The entry points that read or destroy one object. */
#include "store.h"

#include <string.h>

/* On success the caller frees *object. */
static CK_RV look_up(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE handle, struct p11m_object **object)
{
    CK_RV rv = p11m_session_check(session);
    *object = rv == CKR_OK ? p11m_object_get(handle) : NULL;
    return rv == CKR_OK && !*object ? CKR_OBJECT_HANDLE_INVALID : rv;
}

static CK_RV read_attribute(const struct p11m_object *object, CK_ATTRIBUTE *attribute)
{
    struct p11a_bytes bytes = p11m_get(&object->attributes, attribute->type);
    CK_RV rv = CKR_ATTRIBUTE_TYPE_INVALID;

    if (p11m_object_hides(object, attribute->type))
        rv = CKR_ATTRIBUTE_SENSITIVE;
    else if (bytes.data && p11m_has_room(attribute->pValue, &attribute->ulValueLen, bytes.len, &rv))
        memcpy(attribute->pValue, bytes.data, bytes.len);
    if (rv != CKR_OK)
        attribute->ulValueLen = CK_UNAVAILABLE_INFORMATION;
    return rv;
}

CK_RV C_GetAttributeValue(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE handle, CK_ATTRIBUTE_PTR template, CK_ULONG len)
{
    struct p11m_object *object;

    CK_RV rv = look_up(session, handle, &object);
    if (rv != CKR_OK)
        return rv;
    const bool readable = len <= P11M_MOST_ATTRIBUTES && (template || !len);
    if (!readable)
        rv = CKR_ARGUMENTS_BAD;
    for (CK_ULONG i = 0; readable && i < len; i++) {
        CK_RV each = read_attribute(object, &template[i]);
        rv = rv == CKR_OK ? each : rv;
    }
    p11m_object_free(object);
    return rv;
}

CK_RV C_GetObjectSize(CK_SESSION_HANDLE session, CK_OBJECT_HANDLE handle, CK_ULONG_PTR size)
{
    struct p11m_object *object;

    CK_RV rv = look_up(session, handle, &object);
    if (rv == CKR_OK && size)
        *size = CK_UNAVAILABLE_INFORMATION;
    p11m_object_free(object);
    return rv == CKR_OK && !size ? CKR_ARGUMENTS_BAD : rv;
}

static CK_RV destroy(const struct p11m_session *session, CK_OBJECT_HANDLE handle, const struct p11m_object *object)
{
    bool named = object->session == CK_INVALID_HANDLE;

    if (!p11m_get_flag(&object->attributes, CKA_DESTROYABLE))
        return named ? p11m_tell(CKR_ACTION_PROHIBITED, "named keys cannot be deleted through PKCS#11: use `p11accel key delete`")
                     : CKR_ACTION_PROHIBITED;
    CK_RV rv = named ? p11m_drop_certificate(session, object) : CKR_OK;
    return rv != CKR_OK || p11m_object_discard(handle) ? rv : CKR_OBJECT_HANDLE_INVALID;
}

CK_RV C_DestroyObject(CK_SESSION_HANDLE session_handle, CK_OBJECT_HANDLE handle)
{
    struct p11m_object *object;
    struct p11m_session *session = NULL;

    CK_RV rv = look_up(session_handle, handle, &object);
    /* A session key does not wait for the session, which another thread may hold for a long operation. */
    if (rv == CKR_OK && object->session == CK_INVALID_HANDLE)
        rv = p11m_session_enter(session_handle, &session);
    if (rv == CKR_OK)
        rv = destroy(session, handle, object);
    p11m_object_free(object);
    return session ? p11m_session_leave(session, rv) : rv;
}
