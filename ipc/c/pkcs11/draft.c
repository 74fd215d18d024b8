#include "draft.h"
#include "layout.h"
#include "template.h"

#include <stdio.h>

CK_RV p11m_draft_new(CK_SESSION_HANDLE session, const CK_ATTRIBUTE *template, CK_ULONG len, struct p11m_object **object)
{
    *object = p11m_object_new();
    if (!*object)
        return CKR_HOST_MEMORY;
    (*object)->session = session;
    return p11m_put_template(&(*object)->attributes, template, len);
}

bool p11m_settle(struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type, CK_ULONG number)
{
    p11m_put_number(list, type, number);
    return list->failed || p11m_get_number(list, type) == number;
}

void p11m_put_birth(struct p11a_buffer *list, CK_MECHANISM_TYPE mechanism)
{
    p11m_put_flag(list, CKA_LOCAL, true);
    p11m_put_number(list, CKA_KEY_GEN_MECHANISM, mechanism);
    if (p11m_get_number(list, CKA_CLASS) == CKO_PUBLIC_KEY)
        return;
    p11m_put_flag(list, CKA_EXTRACTABLE, true);
    p11m_put_flag(list, CKA_NEVER_EXTRACTABLE, !p11m_get_flag(list, CKA_EXTRACTABLE));
    p11m_put_flag(list, CKA_ALWAYS_SENSITIVE, p11m_get_flag(list, CKA_SENSITIVE));
}

void p11m_put_unique_id(struct p11a_buffer *list)
{
    static atomic_ulong made;
    char text[32];

    p11m_put(list, CKA_UNIQUE_ID, (struct p11a_bytes){(uint8_t *)text, (size_t)snprintf(text, sizeof text, "session-%lu", ++made)});
}

CK_RV p11m_draft_complete(struct p11m_object *object)
{
    struct p11a_buffer *list = &object->attributes;
    CK_OBJECT_CLASS class = p11m_get_number(list, CKA_CLASS);
    struct p11a_key_parts parts;

    CK_RV rv = list->failed ? CKR_HOST_MEMORY : p11m_get_key(list, &parts);
    if (rv == CKR_TEMPLATE_INCOMPLETE && class == CKO_PRIVATE_KEY && p11m_key_type(parts.type) == CKK_ML_DSA)
        return p11m_tell(rv, "the daemon takes an ML-DSA private key only as its seed: give CKA_SEED");
    if (rv == CKR_OK)
        rv = p11m_check_fit(list, class, parts.type);
    if (rv != CKR_OK)
        return rv;
    object->type = parts.type;
    object->bits = parts.bits;
    object->width = p11m_key_width(&parts);
    if (object->type == P11A_KEY_RSA && !p11m_settle(list, CKA_MODULUS_BITS, object->bits))
        return CKR_TEMPLATE_INCONSISTENT;
    if (class == CKO_SECRET_KEY && !p11m_settle(list, CKA_VALUE_LEN, object->width))
        return CKR_TEMPLATE_INCONSISTENT;
    p11m_put_unique_id(list);
    p11m_put_flag(list, CKA_MODIFIABLE, true);
    p11m_put_flag(list, CKA_COPYABLE, true);
    p11m_put_key_defaults(list, class, object->type);
    return list->failed ? CKR_HOST_MEMORY : CKR_OK;
}
