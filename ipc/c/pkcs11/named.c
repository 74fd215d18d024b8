/* The daemon's named keys, as token objects. */
#include "certificate.h"
#include "client/manage.h"
#include "index.h"
#include "layout.h"
#include "mechanism.h"
#include "object.h"
#include "table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum category { TOKEN_USER = 1, AUTHORITY = 2 };

static void put_certificate(struct p11a_buffer *list, struct p11a_bytes der, const struct p11m_certificate *fields,
                            enum category category)
{
    p11m_put_number(list, CKA_CLASS, CKO_CERTIFICATE);
    p11m_put_number(list, CKA_CERTIFICATE_TYPE, CKC_X_509);
    p11m_put_number(list, CKA_CERTIFICATE_CATEGORY, category);
    p11m_put_flag(list, CKA_TRUSTED, false);
    p11m_put(list, CKA_VALUE, der);
    p11m_put(list, CKA_ISSUER, fields->issuer.whole);
    p11m_put(list, CKA_SERIAL_NUMBER, fields->serial.whole);
    p11m_put_object_defaults(list);
}

static void put_pss_restrictions(struct p11a_buffer *list, CK_OBJECT_CLASS class, const struct p11a_pss_rule *rule)
{
    p11m_put_pss_mechanisms(list, rule);
    p11m_put_flag(list, class == CKO_PUBLIC_KEY ? CKA_ENCRYPT : CKA_DECRYPT, false);
    p11m_put_flag(list, class == CKO_PUBLIC_KEY ? CKA_WRAP : CKA_UNWRAP, false);
}

static void put_restrictions(struct p11a_buffer *list, CK_OBJECT_CLASS class, unsigned uses)
{
    p11m_put_flag(list, CKA_SENSITIVE, true);
    p11m_put_flag(list, CKA_EXTRACTABLE, false);
    if (!(uses & (P11A_USE_SIGN | P11A_USE_RAW))) {
        p11m_put_flag(list, CKA_SIGN, false);
        if (class == CKO_SECRET_KEY)
            p11m_put_flag(list, CKA_VERIFY, false);
    }
    if (!(uses & (P11A_USE_DECRYPT | P11A_USE_RAW))) {
        p11m_put_flag(list, CKA_DECRYPT, false);
        p11m_put_flag(list, CKA_UNWRAP, false);
        p11m_put_flag(list, CKA_DERIVE, false);
        if (class == CKO_SECRET_KEY)
            p11m_put_flag(list, CKA_ENCRYPT, false);
    }
}

/* The same in every process, and for as long as the key has its name. */
static void put_unique_id(struct p11a_buffer *list, const struct p11a_key_info *info, CK_OBJECT_CLASS class)
{
    uint64_t hash = p11m_mix(p11m_mix(P11M_MIX_START + class, info->name), info->id);
    uint8_t text[16];

    for (size_t i = 0; i < sizeof text; i++, hash >>= 4)
        text[i] = (uint8_t)"0123456789abcdef"[hash & 15];
    p11m_put(list, CKA_UNIQUE_ID, (struct p11a_bytes){text, sizeof text});
}

/* A key that has labels was made through PKCS#11, which may go on to change them and its certificate. */
static void put_names(struct p11a_buffer *list, const struct p11a_key_info *info, const struct p11a_labels *labels,
                      CK_OBJECT_CLASS class)
{
    bool is_own_certificate = labels && class == CKO_CERTIFICATE;

    p11m_put(list, CKA_LABEL, is_own_certificate && labels->certificate_label.len ? labels->certificate_label : info->name);
    p11m_put(list, CKA_ID, labels && labels->object_id.len ? labels->object_id : info->id);
    p11m_put_flag(list, CKA_TOKEN, true);
    p11m_put_flag(list, CKA_DESTROYABLE, is_own_certificate);
    put_unique_id(list, info, class);
    if (labels) {
        p11m_put_flag(list, CKA_MODIFIABLE, true);
        p11m_put(list, P11M_KEY_NAME, info->name);
        p11m_put(list, P11M_KEY_ID, info->id);
    }
}

/* Fills in one of a key's objects. False if the key has no object of that class. */
static bool describe(struct p11m_object *object, const struct p11a_key_info *info, const struct p11a_labels *labels,
                     CK_OBJECT_CLASS class)
{
    struct p11a_pss_rule rule;
    struct p11a_buffer *list = &object->attributes;
    struct p11m_certificate certificate;
    bool certified = p11m_certificate_parse(info->certificate, &certificate);

    put_names(list, info, labels, class);
    if (info->spki.len)
        p11m_put(list, CKA_PUBLIC_KEY_INFO, info->spki);
    if (certified)
        p11m_put(list, CKA_SUBJECT, certificate.subject.whole);
    if (class == CKO_CERTIFICATE) {
        if (certified)
            put_certificate(list, info->certificate, &certificate, TOKEN_USER);
        return certified;
    }
    if ((class == CKO_PUBLIC_KEY && !info->spki.len) || !p11m_put_key(list, class, &info->key))
        return false;
    if (p11a_key_pss_rule(&info->key, &rule))
        put_pss_restrictions(list, class, &rule);
    if (class != CKO_PUBLIC_KEY)
        put_restrictions(list, class, info->uses);
    p11m_put_key_defaults(list, class, info->key.type);
    object->type = info->key.type;
    object->bits = info->key.bits;
    object->width = p11m_key_width(&info->key);
    object->uses = info->uses;
    return true;
}

/* Lists a copy of draft, or keeps the handle of an equal object. */
static CK_RV list_locked(const struct p11m_object *draft, const struct p11m_index *known)
{
    const struct p11a_bytes attributes = p11a_buffer_bytes(&draft->attributes);
    CK_OBJECT_HANDLE handle;

    if (draft->attributes.failed)
        return CKR_HOST_MEMORY;
    struct p11m_object *object = p11m_index_find(known, draft);
    if (object) {
        object->retired = false;
        return CKR_OK;
    }
    object = p11m_object_new();
    if (!object)
        return CKR_HOST_MEMORY;
    *object = *draft;
    /* No room to spare, since it never grows and there may be very many. */
    uint8_t *copy = malloc(attributes.len);
    object->attributes = (struct p11a_buffer){.data = copy, .room = copy ? attributes.len : 0, .failed = !copy};
    p11a_buffer_append(&object->attributes, attributes);
    CK_RV rv = p11m_object_add_locked(object, &handle);
    p11m_object_free(object);
    return rv;
}

static CK_RV list_key_locked(const struct p11a_key_info *info, const struct p11a_labels *labels,
                             const struct p11m_index *known, struct p11a_buffer *scratch)
{
    const CK_OBJECT_CLASS classes[] = {
        p11a_is_secret(info->key.type) ? CKO_SECRET_KEY : CKO_PRIVATE_KEY, CKO_PUBLIC_KEY, CKO_CERTIFICATE,
    };
    CK_RV rv = CKR_OK;

    for (size_t i = 0; rv == CKR_OK && i < P11M_COUNT(classes); i++) {
        p11a_buffer_clear(scratch);
        struct p11m_object draft = {.references = 1, .attributes = *scratch};
        if (describe(&draft, info, labels, classes[i]))
            rv = list_locked(&draft, known);
        *scratch = draft.attributes;
    }
    return rv;
}

/* An issuer belongs to no one key, so it has a label and an id that no key has. Programs find it by its subject. */
static CK_RV list_issuer_locked(struct p11a_bytes der, const struct p11m_index *known, struct p11a_buffer *scratch)
{
    struct p11m_certificate fields;
    char label[sizeof "issuer 0123456789abcdef"];

    if (!p11m_certificate_parse(der, &fields))
        return CKR_OK;
    const uint64_t id = p11m_mix(P11M_MIX_START, der);
    snprintf(label, sizeof label, "issuer %016" PRIx64, id);
    p11a_buffer_clear(scratch);
    p11m_put(scratch, CKA_LABEL, (struct p11a_bytes){(const uint8_t *)label, sizeof label - 1});
    p11m_put(scratch, CKA_ID, (struct p11a_bytes){(const uint8_t *)&id, sizeof id});
    p11m_put(scratch, CKA_UNIQUE_ID, (struct p11a_bytes){(const uint8_t *)label, sizeof label - 1});
    p11m_put_flag(scratch, CKA_TOKEN, true);
    p11m_put_flag(scratch, CKA_DESTROYABLE, false);
    p11m_put(scratch, CKA_SUBJECT, fields.subject.whole);
    put_certificate(scratch, der, &fields, AUTHORITY);
    return list_locked(&(struct p11m_object){.references = 1, .attributes = *scratch}, known);
}

static CK_RV list_all(const struct p11a_key_list *list, const struct p11a_label_list *labels)
{
    struct p11m_index known;
    struct p11m_issuers issuers;
    struct p11a_buffer scratch = {0};

    if (!p11m_issuers_collect(&issuers, list))
        return CKR_HOST_MEMORY;
    p11m_lock();
    const struct p11m_table *objects = p11m_named_objects_locked();
    CK_RV rv = p11m_index_build(&known, objects) ? CKR_OK : CKR_HOST_MEMORY;
    for (size_t i = 0; rv == CKR_OK && i < objects->len; i++)
        objects->rows[i].object->retired = true;
    for (size_t i = 0; rv == CKR_OK && i < list->count; i++)
        rv = list_key_locked(&list->keys[i], p11a_labels_of(labels, list->keys[i].name), &known, &scratch);
    for (size_t i = 0; rv == CKR_OK && i < issuers.count; i++)
        rv = list_issuer_locked(issuers.each[i], &known, &scratch);
    p11m_unlock();
    free(issuers.each);
    p11a_buffer_free(&scratch);
    p11m_index_free(&known);
    return rv;
}

CK_RV p11m_named_refresh(void)
{
    struct p11a_key_list list;
    struct p11a_label_list labels;
    struct p11a_error error;

    if (!p11a_list_keys(&list, &error))
        return p11m_failure(0, &error);
    CK_RV rv = p11a_list_labels(&labels, &error) ? list_all(&list, &labels) : p11m_failure(0, &error);
    p11a_label_list_free(&labels);
    p11a_key_list_free(&list);
    return rv;
}

CK_OBJECT_HANDLE p11m_named_find(CK_OBJECT_CLASS class, CK_ATTRIBUTE_TYPE type, struct p11a_bytes value)
{
    CK_OBJECT_HANDLE found = CK_INVALID_HANDLE;

    p11m_lock();
    const struct p11m_table *objects = p11m_named_objects_locked();
    for (size_t i = objects->len; found == CK_INVALID_HANDLE && i-- > 0;) {
        const struct p11m_object *object = objects->rows[i].object;
        if (!object->retired && p11m_get_number(&object->attributes, CKA_CLASS) == class &&
            p11m_equal(p11m_get(&object->attributes, type), value))
            found = objects->rows[i].handle;
    }
    p11m_unlock();
    return found;
}
