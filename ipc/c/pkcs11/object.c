/* The tables of objects, and the keys behind them. */
#include "layout.h"
#include "object.h"
#include "table.h"

#include <stdlib.h>
#include <string.h>

/* Apart, so that what a session does with its own objects costs the same however many named keys there are. */
static struct p11m_table named_objects, session_objects;

const struct p11m_table *p11m_named_objects_locked(void)
{
    return &named_objects;
}

const struct p11m_table *p11m_session_objects_locked(void)
{
    return &session_objects;
}

static struct p11m_table *table_of(CK_SESSION_HANDLE owner)
{
    return owner == CK_INVALID_HANDLE ? &named_objects : &session_objects;
}

static struct p11m_row *find_locked(CK_OBJECT_HANDLE handle)
{
    struct p11m_row *row = p11m_table_find_locked(&session_objects, handle);
    return row ? row : p11m_table_find_locked(&named_objects, handle);
}

struct p11m_object *p11m_object_new(void)
{
    struct p11m_object *object = calloc(1, sizeof *object);
    if (object)
        object->references = 1;
    return object;
}

void p11m_object_free(struct p11m_object *object)
{
    if (!object || --object->references > 0)
        return;
    p11a_key_free(object->key);
    p11a_buffer_free(&object->attributes);
    free(object);
}

CK_RV p11m_object_add_locked(struct p11m_object *object, CK_OBJECT_HANDLE *handle)
{
    if (object->attributes.failed)
        return CKR_HOST_MEMORY;
    CK_RV rv = p11m_table_add_locked(table_of(object->session), (struct p11m_row){.object = object}, handle);
    if (rv == CKR_OK) {
        object->references++;
        named_objects.last_handle = session_objects.last_handle = *handle;
    }
    return rv;
}

struct p11m_object *p11m_object_get(CK_OBJECT_HANDLE handle)
{
    p11m_lock();
    struct p11m_row *row = find_locked(handle);
    struct p11m_object *object = row ? row->object : NULL;
    if (object)
        object->references++;
    p11m_unlock();
    return object;
}

bool p11m_object_replace(CK_OBJECT_HANDLE handle, struct p11m_object *old, struct p11m_object *changed)
{
    p11m_lock();
    struct p11m_row *row = find_locked(handle);
    bool replaced = row && row->object == old;
    if (replaced) {
        row->object = changed;
        changed->references++;
        p11m_object_free(old);
    }
    p11m_unlock();
    return replaced;
}

static void remove_locked(struct p11m_row *row)
{
    struct p11m_object *object = row->object;

    p11m_table_remove_locked(table_of(object->session), row);
    p11m_object_free(object);
}

bool p11m_object_discard(CK_OBJECT_HANDLE handle)
{
    p11m_lock();
    struct p11m_row *row = find_locked(handle);
    if (row)
        remove_locked(row);
    p11m_unlock();
    return row != NULL;
}

void p11m_objects_swap(CK_OBJECT_HANDLE one, CK_OBJECT_HANDLE other)
{
    p11m_lock();
    struct p11m_row *a = p11m_table_find_locked(&named_objects, one), *b = p11m_table_find_locked(&named_objects, other);
    if (a && b) {
        struct p11m_object *object = a->object;
        a->object = b->object;
        b->object = object;
    }
    p11m_unlock();
}

void p11m_objects_drop_locked(CK_SESSION_HANDLE session)
{
    struct p11m_table *table = table_of(session);
    size_t kept = 0;

    for (size_t i = 0; i < table->len; i++) {
        if (table->rows[i].object->session == session)
            p11m_object_free(table->rows[i].object);
        else
            table->rows[kept++] = table->rows[i];
    }
    table->len = kept;
}

void p11m_objects_drop_private_locked(void)
{
    for (size_t i = session_objects.len; i-- > 0;)
        if (p11m_get_flag(&session_objects.rows[i].object->attributes, CKA_PRIVATE))
            remove_locked(&session_objects.rows[i]);
}

bool p11m_object_allows(const struct p11m_object *object, CK_MECHANISM_TYPE mechanism)
{
    struct p11a_bytes allowed = p11m_get(&object->attributes, CKA_ALLOWED_MECHANISMS);

    for (size_t at = 0; at < allowed.len; at += sizeof mechanism)
        if (memcmp(allowed.data + at, &mechanism, sizeof mechanism) == 0)
            return true;
    return !allowed.data;
}

bool p11m_object_hides(const struct p11m_object *object, CK_ATTRIBUTE_TYPE type)
{
    const struct p11a_buffer *list = &object->attributes;
    CK_OBJECT_CLASS class = p11m_get_number(list, CKA_CLASS);

    return p11m_is_secret_part(object->type, type) && (class == CKO_PRIVATE_KEY || class == CKO_SECRET_KEY) &&
           (p11m_get_flag(list, CKA_SENSITIVE) || !p11m_get_flag(list, CKA_EXTRACTABLE));
}

static CK_RV open_key(const struct p11m_object *object, struct p11a_key **key)
{
    const struct p11a_buffer *list = &object->attributes;
    struct p11a_error error;

    if (object->session != CK_INVALID_HANDLE) {
        struct p11a_key_parts parts;
        CK_RV rv = p11m_get_key(list, &parts);
        return rv != CKR_OK || p11a_key_new(&parts, key, &error) ? rv : p11m_failure(P11A_SIGN, &error);
    }
    struct p11a_bytes label = p11m_get(list, CKA_LABEL);
    char *name = strndup((const char *)label.data, label.len);
    if (!name)
        return CKR_HOST_MEMORY;
    struct p11a_bytes id = p11m_get(list, P11M_KEY_ID);
    bool ok = p11a_key_open(name, id.data ? id : p11m_get(list, CKA_ID), key, &error);
    free(name);
    return ok ? CKR_OK : p11m_failure(P11A_SIGN, &error);
}

CK_RV p11m_object_key(struct p11m_object *object, struct p11a_key **key, struct p11a_request *request)
{
    *key = object->key;
    if (object->session != CK_INVALID_HANDLE && p11a_is_secret(object->type)) {
        request->secret = p11m_get(&object->attributes, CKA_VALUE);
        return CKR_OK;
    }
    if (*key)
        return CKR_OK;

    struct p11a_key *opened = NULL;
    CK_RV rv = open_key(object, &opened);
    if (rv == CKR_OK && !atomic_compare_exchange_strong(&object->key, key, opened))
        p11a_key_free(opened); /* another thread was first */
    *key = object->key;
    return rv;
}
