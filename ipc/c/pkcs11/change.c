/* Changing and copying keys. A change makes a new object, so an operation in progress keeps the key that it began with. */
#include "draft.h"
#include "layout.h"
#include "store.h"
#include "template.h"

static CK_RV read_changes(struct p11a_buffer *list, const struct p11m_object *old, const CK_ATTRIBUTE *template,
                          CK_ULONG len, bool copying)
{
    const CK_OBJECT_CLASS class = p11m_get_number(&old->attributes, CKA_CLASS);

    if (!p11m_get_flag(&old->attributes, copying ? CKA_COPYABLE : CKA_MODIFIABLE))
        return CKR_ACTION_PROHIBITED;
    CK_RV rv = p11m_put_template(list, template, len);
    if (rv == CKR_OK && p11m_get_flag(list, CKA_TOKEN) && (!copying || class != CKO_PRIVATE_KEY))
        rv = p11m_refuse_storing();
    if (rv == CKR_OK)
        rv = p11m_check_fit(list, class, old->type);
    return rv != CKR_OK ? rv : p11m_check_changes(&old->attributes, list, copying);
}

static CK_RV inherit(struct p11m_object *changed, const struct p11m_object *old)
{
    struct p11a_buffer *list = &changed->attributes;

    p11m_put_missing(list, &old->attributes);
    changed->session = old->session;
    changed->type = old->type;
    changed->bits = old->bits;
    changed->width = old->width;
    struct p11a_key *key = old->key;
    changed->key = key ? p11a_key_ref(key) : NULL;
    return list->failed ? CKR_HOST_MEMORY : CKR_OK;
}

/* *done stays false if another thread changed the key first. */
static CK_RV set(const struct p11m_session *session, CK_OBJECT_HANDLE handle, struct p11m_object *old,
                 const CK_ATTRIBUTE *template, CK_ULONG len, bool *done)
{
    *done = old->session == CK_INVALID_HANDLE && p11m_get_flag(&old->attributes, CKA_MODIFIABLE);
    if (*done)
        return p11m_relabel(session, handle, old, template, len);

    struct p11m_object *changed = p11m_object_new();
    CK_RV rv = changed ? read_changes(&changed->attributes, old, template, len, false) : CKR_HOST_MEMORY;
    if (rv == CKR_OK)
        rv = inherit(changed, old);
    *done = rv == CKR_OK && p11m_object_replace(handle, old, changed);
    p11m_object_free(changed);
    return rv;
}

CK_RV C_SetAttributeValue(CK_SESSION_HANDLE session_handle, CK_OBJECT_HANDLE handle, CK_ATTRIBUTE_PTR template, CK_ULONG len)
{
    struct p11m_session *session;

    CK_RV rv = p11m_session_enter(session_handle, &session);
    if (rv != CKR_OK)
        return rv;
    for (bool done = false; rv == CKR_OK && !done;) {
        struct p11m_object *old = p11m_object_get(handle);
        rv = old ? set(session, handle, old, template, len, &done) : CKR_OBJECT_HANDLE_INVALID;
        p11m_object_free(old);
    }
    return p11m_session_leave(session, rv);
}

static CK_RV copy(const struct p11m_session *session, const struct p11m_object *old, const struct p11a_buffer *changes,
                  CK_OBJECT_HANDLE *made)
{
    struct p11m_object *object = p11m_object_new();
    struct p11a_key_parts key;

    if (!object)
        return CKR_HOST_MEMORY;
    p11m_put_unique_id(&object->attributes);
    p11m_put_missing(&object->attributes, changes);
    CK_RV rv = inherit(object, old);
    object->session = session->handle;
    if (rv == CKR_OK && !p11m_get_flag(changes, CKA_TOKEN))
        rv = p11m_session_adopt(object, made);
    else if (rv == CKR_OK && (rv = p11m_get_key(&object->attributes, &key)) == CKR_OK)
        rv = p11m_store_key(session, changes, &object->attributes, &key, made, NULL);
    p11m_object_free(object);
    return rv;
}

CK_RV C_CopyObject(CK_SESSION_HANDLE session_handle, CK_OBJECT_HANDLE handle, CK_ATTRIBUTE_PTR template, CK_ULONG len,
                   CK_OBJECT_HANDLE_PTR made)
{
    struct p11m_session *session;
    struct p11a_buffer changes = {0};

    CK_RV rv = p11m_session_enter(session_handle, &session);
    if (rv != CKR_OK)
        return rv;
    struct p11m_object *old = p11m_object_get(handle);
    rv = !made ? CKR_ARGUMENTS_BAD : !old ? CKR_OBJECT_HANDLE_INVALID : read_changes(&changes, old, template, len, true);
    if (rv == CKR_OK)
        rv = copy(session, old, &changes, made);
    p11a_buffer_free(&changes);
    p11m_object_free(old);
    return p11m_session_leave(session, rv);
}
