#include "store.h"
#include "client/manage.h"
#include "template.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_NAME = 64, LONGEST_CERTIFICATE = 64 << 10 };

CK_RV p11m_refuse_storing(void)
{
    return p11m_tell(CKR_TOKEN_WRITE_PROTECTED, "only key pairs and their certificates can be stored through PKCS#11: "
                                                "use `p11accel key import` or `p11accel key generate`");
}

static CK_RV ask(const struct p11m_session *session, const struct p11a_change *change)
{
    struct p11a_error error;

    if (!(session->flags & CKF_RW_SESSION))
        return CKR_SESSION_READ_ONLY;
    if (p11a_change_key(change, &error))
        return CKR_OK;
    switch (error.code) {
    case P11A_ERR_DENIED:
        return p11m_tell(CKR_TOKEN_WRITE_PROTECTED, "%s", error.message);
    case P11A_ERR_INVALID:
    case P11A_ERR_EXISTS:
        return p11m_tell(CKR_ATTRIBUTE_VALUE_INVALID, "%s", error.message);
    case P11A_ERR_UNKNOWN_KEY:
    case P11A_ERR_KEY_CHANGED:
        return p11m_tell(CKR_OBJECT_HANDLE_INVALID, "%s", error.message);
    default:
        return p11m_failure(0, &error);
    }
}

/* Finds what a change has just made, once the table is up to date. */
static CK_RV find_made(CK_OBJECT_CLASS class, CK_ATTRIBUTE_TYPE type, struct p11a_bytes value, CK_OBJECT_HANDLE *handle)
{
    *handle = p11m_named_find(class, type, value);
    return *handle != CK_INVALID_HANDLE
               ? CKR_OK
               : p11m_tell(CKR_FUNCTION_FAILED, "the daemon made the change but does not list the result: see `p11accel key list`");
}

/* Keys */

static bool is_name(struct p11a_bytes text)
{
    for (size_t i = 0; i < text.len; i++) {
        uint8_t c = text.data[i], lower = c | 0x20;
        if (!(lower >= 'a' && lower <= 'z') && !(c >= '0' && c <= '9') && !(i > 0 && c && strchr("._-", c)))
            return false;
    }
    return text.len > 0 && text.len <= LONGEST_NAME;
}

/* Java gives a key that it stores no label, and its alias as the id. */
static CK_RV choose_name(const struct p11a_buffer *attributes, struct p11a_change *change, char made_up[LONGEST_NAME])
{
    uint64_t random;

    change->name = p11m_get(attributes, CKA_LABEL);
    if (change->name.len == 0 && change->key.private_count > 0 && is_name(change->object_id))
        change->name = change->object_id;
    if (change->name.len > 0)
        return CKR_OK;
    CK_RV rv = p11m_kernel_random((uint8_t *)&random, sizeof random);
    if (rv == CKR_OK)
        change->name = (struct p11a_bytes){(uint8_t *)made_up, (size_t)snprintf(made_up, LONGEST_NAME, "key-%016" PRIx64, random)};
    return rv;
}

/* A template that grants anything grants only that. Any other leaves all that it does not forbid. */
static unsigned uses_of(const struct p11a_buffer *attributes)
{
    static const struct {
        CK_ATTRIBUTE_TYPE type;
        enum p11a_use use;
    } permissions[] = {
        {CKA_SIGN, P11A_USE_SIGN}, {CKA_DECRYPT, P11A_USE_DECRYPT}, {CKA_UNWRAP, P11A_USE_DECRYPT}, {CKA_DERIVE, P11A_USE_DECRYPT},
    };
    unsigned granted = 0, forbidden = 0;

    for (size_t i = 0; i < P11M_COUNT(permissions); i++)
        if (p11m_get(attributes, permissions[i].type).data)
            *(p11m_get_flag(attributes, permissions[i].type) ? &granted : &forbidden) |= permissions[i].use;
    return granted ? granted : P11A_DEFAULT_USES & ~forbidden;
}

CK_RV p11m_store_key(const struct p11m_session *session, const struct p11a_buffer *asked,
                     const struct p11a_buffer *attributes, const struct p11a_key_parts *key,
                     CK_OBJECT_HANDLE *private_key, CK_OBJECT_HANDLE *public_key)
{
    struct p11a_change change = {
        .action = P11A_ADD_KEY, .object_id = p11m_get(attributes, CKA_ID), .uses = uses_of(attributes), .key = *key};
    char made_up[LONGEST_NAME];

    if (p11m_get_flag(asked, CKA_EXTRACTABLE))
        return p11m_tell(CKR_TEMPLATE_INCONSISTENT, "a named key never leaves the daemon: do not ask for CKA_EXTRACTABLE");
    if (p11m_get(attributes, CKA_ALLOWED_MECHANISMS).data)
        return p11m_tell(CKR_TEMPLATE_INCONSISTENT, "a named key has only its uses: leave out CKA_ALLOWED_MECHANISMS");
    CK_RV rv = choose_name(attributes, &change, made_up);
    if (rv == CKR_OK)
        rv = ask(session, &change);
    if (rv == CKR_OK)
        rv = p11m_named_refresh();
    if (rv == CKR_OK)
        rv = find_made(CKO_PRIVATE_KEY, CKA_LABEL, change.name, private_key);
    return rv == CKR_OK && public_key ? find_made(CKO_PUBLIC_KEY, CKA_LABEL, change.name, public_key) : rv;
}

/* Certificates */

static struct p11a_bytes given(const CK_ATTRIBUTE *template, CK_ULONG len, CK_ATTRIBUTE_TYPE type)
{
    for (CK_ULONG i = 0; i < len; i++)
        if (template[i].type == type)
            return (struct p11a_bytes){template[i].pValue, template[i].ulValueLen};
    return (struct p11a_bytes){0};
}

static bool is_set(struct p11a_bytes flag)
{
    return flag.len == sizeof(CK_BBOOL) && flag.data[0];
}

bool p11m_is_stored_certificate(const CK_ATTRIBUTE *template, CK_ULONG len)
{
    const CK_OBJECT_CLASS class = CKO_CERTIFICATE;

    return p11m_template_is_readable(template, len) && is_set(given(template, len, CKA_TOKEN)) &&
           p11m_equal(given(template, len, CKA_CLASS), (struct p11a_bytes){(const uint8_t *)&class, sizeof class});
}

/* The subject, issuer and serial number are read from the certificate itself. */
CK_RV p11m_store_certificate(const struct p11m_session *session, const CK_ATTRIBUTE *template, CK_ULONG len,
                             CK_OBJECT_HANDLE *handle)
{
    const struct p11a_change change = {
        .action = P11A_ADD_CERTIFICATE, .certificate = given(template, len, CKA_VALUE),
        .object_id = given(template, len, CKA_ID), .certificate_label = given(template, len, CKA_LABEL)};

    if (change.certificate.len == 0)
        return CKR_TEMPLATE_INCOMPLETE;
    if (change.certificate.len > LONGEST_CERTIFICATE || change.object_id.len > LONGEST_CERTIFICATE ||
        change.certificate_label.len > LONGEST_CERTIFICATE || is_set(given(template, len, CKA_TRUSTED)))
        return CKR_ATTRIBUTE_VALUE_INVALID;
    CK_RV rv = ask(session, &change);
    if (rv == CKR_OK)
        rv = p11m_named_refresh();
    return rv != CKR_OK ? rv : find_made(CKO_CERTIFICATE, CKA_VALUE, change.certificate, handle);
}

static struct p11a_change change_to(const struct p11m_object *object, enum p11a_action action)
{
    return (struct p11a_change){.action = action, .name = p11m_get(&object->attributes, P11M_KEY_NAME),
                                .key_id = p11m_get(&object->attributes, P11M_KEY_ID)};
}

CK_RV p11m_drop_certificate(const struct p11m_session *session, const struct p11m_object *certificate)
{
    const struct p11a_change change = change_to(certificate, P11A_DROP_CERTIFICATE);

    return ask(session, &change);
}

CK_RV p11m_relabel(const struct p11m_session *session, CK_OBJECT_HANDLE handle, const struct p11m_object *object,
                   const CK_ATTRIBUTE *template, CK_ULONG len)
{
    const CK_OBJECT_CLASS class = p11m_get_number(&object->attributes, CKA_CLASS);
    struct p11a_change change = change_to(object, P11A_RELABEL);
    CK_OBJECT_HANDLE fresh;

    if (!p11m_template_is_readable(template, len))
        return CKR_ARGUMENTS_BAD;
    for (CK_ULONG i = 0; i < len; i++) {
        const CK_ATTRIBUTE_TYPE type = template[i].type;
        const struct p11a_bytes value = {template[i].pValue, template[i].ulValueLen};

        if (type == CKA_ID || (type == CKA_LABEL && class == CKO_CERTIFICATE)) {
            if (value.len == 0 || value.len > LONGEST_CERTIFICATE)
                return CKR_ATTRIBUTE_VALUE_INVALID;
            *(type == CKA_ID ? &change.object_id : &change.certificate_label) = value;
        } else if (type != CKA_LABEL || !p11m_equal(value, change.name)) {
            return p11m_tell(CKR_ATTRIBUTE_READ_ONLY,
                             "only a named key's id and its certificate's label can be changed here: see `p11accel key set`");
        }
    }
    CK_RV rv = ask(session, &change);
    if (rv == CKR_OK)
        rv = p11m_named_refresh();
    if (rv == CKR_OK)
        rv = find_made(class, P11M_KEY_NAME, change.name, &fresh);
    if (rv == CKR_OK)
        p11m_objects_swap(handle, fresh);
    return rv;
}
