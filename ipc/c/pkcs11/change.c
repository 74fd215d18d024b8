/* Changing and copying session keys. A change makes a new object, so an operation in progress keeps the key that it began with. */
#include "session.h"
#include "template.h"

static CK_RV fill(struct p11m_object *changed, const struct p11m_object *old, const CK_ATTRIBUTE *template, CK_ULONG len,
                  bool copying)
{
    struct p11a_buffer *list = &changed->attributes;

    if (!p11m_get_flag(&old->attributes, copying ? CKA_COPYABLE : CKA_MODIFIABLE))
        return CKR_ACTION_PROHIBITED;
    CK_RV rv = p11m_put_template(list, template, len);
    if (rv == CKR_OK)
        rv = p11m_check_fit(list, p11m_get_number(&old->attributes, CKA_CLASS), old->type);
    if (rv == CKR_OK)
        rv = p11m_check_changes(&old->attributes, list, copying);
    if (rv != CKR_OK)
        return rv;
    p11m_put_missing(list, &old->attributes);
    changed->session = old->session;
    changed->type = old->type;
    changed->bits = old->bits;
    changed->width = old->width;
    struct p11a_key *key = old->key;
    changed->key = key ? p11a_key_ref(key) : NULL;
    return list->failed ? CKR_HOST_MEMORY : CKR_OK;
}

CK_RV C_SetAttributeValue(CK_SESSION_HANDLE session_handle, CK_OBJECT_HANDLE handle, CK_ATTRIBUTE_PTR template, CK_ULONG len)
{
    struct p11m_session *session;

    CK_RV rv = p11m_session_enter(session_handle, &session);
    if (rv != CKR_OK)
        return rv;
    /* If another thread changes the key first, start again from what it made. */
    for (bool replaced = false; rv == CKR_OK && !replaced;) {
        struct p11m_object *old = p11m_object_get(handle), *changed = p11m_object_new();
        rv = !old ? CKR_OBJECT_HANDLE_INVALID : !changed ? CKR_HOST_MEMORY : fill(changed, old, template, len, false);
        replaced = rv == CKR_OK && p11m_object_replace(handle, old, changed);
        p11m_object_free(changed);
        p11m_object_free(old);
    }
    return p11m_session_leave(session, rv);
}

CK_RV C_CopyObject(CK_SESSION_HANDLE session_handle, CK_OBJECT_HANDLE handle, CK_ATTRIBUTE_PTR template, CK_ULONG len,
                   CK_OBJECT_HANDLE_PTR made)
{
    struct p11m_session *session;

    CK_RV rv = p11m_session_enter(session_handle, &session);
    if (rv != CKR_OK)
        return rv;
    struct p11m_object *old = p11m_object_get(handle), *copy = p11m_object_new();
    if (!made)
        rv = CKR_ARGUMENTS_BAD;
    else
        rv = !old ? CKR_OBJECT_HANDLE_INVALID : !copy ? CKR_HOST_MEMORY : fill(copy, old, template, len, true);
    if (rv == CKR_OK) {
        copy->session = session_handle;
        rv = p11m_session_adopt(copy, made);
    }
    p11m_object_free(copy);
    p11m_object_free(old);
    return p11m_session_leave(session, rv);
}
