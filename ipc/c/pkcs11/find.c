/* Searching for objects. */
#include "java.h"
#include "session.h"
#include "table.h"
#include "template.h"

#include <string.h>

static struct p11a_bytes value_of(const CK_ATTRIBUTE *attribute)
{
    return (struct p11a_bytes){attribute->pValue, attribute->ulValueLen};
}

/*
 * GnuTLS builds a key's chain by asking for a trusted certificate with the issuer's subject. It is answered, though
 * no certificate here says that it is trusted: Java would take one that did for a trust anchor.
 */
static bool seeks_issuer(const struct p11m_object *object, const CK_ATTRIBUTE *template, CK_ULONG len)
{
    for (CK_ULONG i = 0; i < len; i++)
        if (template[i].type == CKA_SUBJECT)
            return p11m_get(&object->attributes, CKA_CERTIFICATE_TYPE).data != NULL;
    return false;
}

static bool matches(const struct p11m_object *object, const CK_ATTRIBUTE *template, CK_ULONG len)
{
    for (CK_ULONG i = 0; i < len; i++) {
        if (template[i].type == CKA_TRUSTED && seeks_issuer(object, template, len))
            continue;
        struct p11a_bytes has = p11m_get(&object->attributes, template[i].type);
        if (!has.data || p11m_object_hides(object, template[i].type) || !p11m_equal(has, value_of(&template[i])))
            return false;
    }
    return !object->retired;
}

/* NSS searches often for classes that we never have, and those need not trouble the daemon. */
static bool may_match_named(const CK_ATTRIBUTE *template, CK_ULONG len)
{
    for (CK_ULONG i = 0; i < len; i++) {
        CK_OBJECT_CLASS class;
        if (template[i].type == CKA_TOKEN && p11m_equal(value_of(&template[i]), (struct p11a_bytes){&(CK_BBOOL){CK_FALSE}, 1}))
            return false;
        if (template[i].type == CKA_CLASS && template[i].ulValueLen == sizeof class) {
            memcpy(&class, template[i].pValue, sizeof class);
            if (class != CKO_CERTIFICATE && class != CKO_PUBLIC_KEY && class != CKO_PRIVATE_KEY && class != CKO_SECRET_KEY)
                return false;
        }
    }
    return true;
}

static void collect(struct p11a_buffer *found, const struct p11m_table *objects, const CK_ATTRIBUTE *template, CK_ULONG len,
                    enum p11m_java_search java)
{
    for (size_t i = objects->len; i-- > 0;) { /* backwards, since results are taken from the end */
        const struct p11m_row *row = &objects->rows[i];
        if (matches(row->object, template, len) && !p11m_java_omits_locked(java, objects, i))
            p11a_buffer_append(found, (struct p11a_bytes){(const uint8_t *)&row->handle, sizeof row->handle});
    }
}

static CK_RV search(struct p11m_session *session, const CK_ATTRIBUTE *template, CK_ULONG len)
{
    if (session->searching)
        return CKR_OPERATION_ACTIVE;
    if (!p11m_template_is_readable(template, len))
        return CKR_ARGUMENTS_BAD;
    const bool named = may_match_named(template, len);
    CK_RV rv = named ? p11m_named_refresh() : CKR_OK;
    if (rv != CKR_OK)
        return rv;

    const enum p11m_java_search java = p11m_java_search(template, len);
    p11a_buffer_clear(&session->found);
    p11m_lock();
    collect(&session->found, p11m_session_objects_locked(), template, len, P11M_NOT_JAVA);
    if (named)
        collect(&session->found, p11m_named_objects_locked(), template, len, java);
    p11m_unlock();
    session->searching = !session->found.failed;
    return session->searching ? CKR_OK : CKR_HOST_MEMORY;
}

CK_RV C_FindObjectsInit(CK_SESSION_HANDLE handle, CK_ATTRIBUTE_PTR template, CK_ULONG len)
{
    struct p11m_session *session;
    CK_RV rv = p11m_session_enter(handle, &session);
    return rv != CKR_OK ? rv : p11m_session_leave(session, search(session, template, len));
}

static CK_RV take_results(struct p11m_session *session, CK_OBJECT_HANDLE *results, CK_ULONG room, CK_ULONG *len)
{
    struct p11a_buffer *found = &session->found;

    if (!session->searching)
        return CKR_OPERATION_NOT_INITIALIZED;
    if ((!results && room) || !len)
        return CKR_ARGUMENTS_BAD;
    for (*len = 0; *len < room && found->len > 0; ++*len) {
        found->len -= sizeof *results;
        memcpy(&results[*len], found->data + found->len, sizeof *results);
    }
    return CKR_OK;
}

CK_RV C_FindObjects(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE_PTR results, CK_ULONG room, CK_ULONG_PTR len)
{
    struct p11m_session *session;
    CK_RV rv = p11m_session_enter(handle, &session);
    return rv != CKR_OK ? rv : p11m_session_leave(session, take_results(session, results, room, len));
}

CK_RV C_FindObjectsFinal(CK_SESSION_HANDLE handle)
{
    struct p11m_session *session;
    CK_RV rv = p11m_session_enter(handle, &session);
    if (rv != CKR_OK)
        return rv;
    rv = session->searching ? CKR_OK : CKR_OPERATION_NOT_INITIALIZED;
    session->searching = false;
    p11a_buffer_free(&session->found);
    return p11m_session_leave(session, rv);
}
