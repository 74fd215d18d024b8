/* Session objects, from the caller's key, from random bytes or from DH; and random bytes themselves. */
#include "layout.h"
#include "session.h"

#include <errno.h>
#include <sys/random.h>

enum { LONGEST_SECRET = 4096 };

static CK_RV kernel_random(uint8_t *output, size_t len)
{
    while (len > 0) {
        ssize_t got = getrandom(output, len, 0);
        if (got < 0 && errno != EINTR)
            return CKR_FUNCTION_FAILED;
        if (got > 0)
            output += got, len -= (size_t)got;
    }
    return CKR_OK;
}

/* The daemon mixes a device's bytes with the kernel's. While it is away, the kernel's will do. */
static CK_RV fill_random(uint8_t *output, size_t len)
{
    return p11a_random(output, len) ? CKR_OK : kernel_random(output, len);
}

CK_RV C_GenerateRandom(CK_SESSION_HANDLE session, CK_BYTE_PTR output, CK_ULONG len)
{
    CK_RV rv = p11m_session_check(session);
    if (rv != CKR_OK)
        return rv;
    return !output && len ? CKR_ARGUMENTS_BAD : fill_random(output, len);
}

/* Starts an object from a template. The caller frees *object, whatever the result. */
static CK_RV start(CK_SESSION_HANDLE session, const CK_ATTRIBUTE *template, CK_ULONG len,
                   const CK_OBJECT_HANDLE *handle, struct p11m_object **object)
{
    CK_RV rv = p11m_session_check(session);

    *object = p11m_object_new();
    if (rv != CKR_OK)
        return rv;
    if (!handle)
        return CKR_ARGUMENTS_BAD;
    if (!*object)
        return CKR_HOST_MEMORY;
    (*object)->session = session;
    rv = p11m_put_template(&(*object)->attributes, template, len);
    if (rv == CKR_OK && p11m_get_flag(&(*object)->attributes, CKA_TOKEN))
        return p11m_tell(CKR_TOKEN_WRITE_PROTECTED,
                         "objects cannot be stored through PKCS#11: use `p11accel key import` or `p11accel key generate`");
    return rv;
}

static CK_RV finish(struct p11m_object *object, CK_OBJECT_HANDLE *handle)
{
    struct p11a_buffer *list = &object->attributes;
    struct p11a_key_parts parts;

    CK_RV rv = list->failed ? CKR_HOST_MEMORY : p11m_get_key(list, &parts);
    if (rv != CKR_OK)
        return rv;
    object->type = parts.type;
    object->bits = parts.bits;
    object->width = p11m_key_width(&parts);
    if (object->type == P11A_KEY_RSA)
        p11m_put_number(list, CKA_MODULUS_BITS, object->bits);
    if (p11a_is_secret(object->type))
        p11m_put_number(list, CKA_VALUE_LEN, object->width);
    p11m_put_key_defaults(list, p11m_get_number(list, CKA_CLASS), object->type);

    p11m_lock();
    rv = p11m_session_is_open_locked(object->session) ? p11m_object_add_locked(object, handle) : CKR_SESSION_CLOSED;
    p11m_unlock();
    return rv;
}

CK_RV C_CreateObject(CK_SESSION_HANDLE session, CK_ATTRIBUTE_PTR template, CK_ULONG len, CK_OBJECT_HANDLE_PTR handle)
{
    struct p11m_object *object;

    CK_RV rv = start(session, template, len, handle, &object);
    if (rv == CKR_OK)
        rv = finish(object, handle);
    p11m_object_free(object);
    return rv;
}

/* Finishes a secret key whose value is not the caller's to give. */
static CK_RV finish_secret(struct p11m_object *object, CK_KEY_TYPE usual, struct p11a_bytes secret, CK_OBJECT_HANDLE *handle)
{
    struct p11a_buffer *list = &object->attributes;

    p11m_put_number(list, CKA_CLASS, CKO_SECRET_KEY);
    p11m_put_number(list, CKA_KEY_TYPE, usual);
    if (p11m_get(list, CKA_VALUE).data || p11m_get_number(list, CKA_CLASS) != CKO_SECRET_KEY)
        return CKR_TEMPLATE_INCONSISTENT;
    p11m_put(list, CKA_VALUE, secret);
    return finish(object, handle);
}

static CK_RV generate(struct p11m_object *object, const CK_MECHANISM *wanted, struct p11a_buffer *secret,
                      CK_OBJECT_HANDLE *handle)
{
    const struct p11m_mechanism *mechanism;
    struct p11a_buffer *list = &object->attributes;

    CK_RV rv = p11m_mechanism_find(wanted, CKF_GENERATE, &mechanism);
    if (rv != CKR_OK)
        return rv;
    CK_KEY_TYPE type = p11m_key_type(mechanism->key);
    CK_KEY_TYPE asked = p11m_get_number(list, CKA_KEY_TYPE);
    CK_ULONG len = p11m_get_number(list, CKA_VALUE_LEN);
    if (len == CK_UNAVAILABLE_INFORMATION)
        return CKR_TEMPLATE_INCOMPLETE;
    if (len == 0 || len > LONGEST_SECRET)
        return CKR_ATTRIBUTE_VALUE_INVALID;
    if (asked != CK_UNAVAILABLE_INFORMATION && asked != type)
        return CKR_TEMPLATE_INCONSISTENT;
    if (!p11a_buffer_reserve(secret, len))
        return CKR_HOST_MEMORY;
    secret->len = len;
    rv = fill_random(secret->data, len);
    p11m_put_flag(list, CKA_LOCAL, true);
    p11m_put_number(list, CKA_KEY_GEN_MECHANISM, mechanism->type);
    return rv != CKR_OK ? rv : finish_secret(object, type, p11a_buffer_bytes(secret), handle);
}

CK_RV C_GenerateKey(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_ATTRIBUTE_PTR template, CK_ULONG len,
                    CK_OBJECT_HANDLE_PTR handle)
{
    struct p11a_buffer secret = {0};
    struct p11m_object *object;

    CK_RV rv = start(session, template, len, handle, &object);
    if (rv == CKR_OK)
        rv = generate(object, mechanism, &secret, handle);
    p11a_buffer_free(&secret);
    p11m_object_free(object);
    return rv;
}

static size_t derived_len(const struct p11a_buffer *list, size_t whole)
{
    CK_KEY_TYPE type = p11m_get_number(list, CKA_KEY_TYPE);
    CK_ULONG len = p11m_get_number(list, CKA_VALUE_LEN);

    if (len != CK_UNAVAILABLE_INFORMATION)
        return len;
    return type == CKK_DES ? 8 : type == CKK_DES3 ? 24 : whole;
}

static CK_RV derive(struct p11m_object *object, struct p11m_operation *dh, struct p11a_buffer *secret,
                    CK_OBJECT_HANDLE *handle)
{
    size_t whole = dh->object->width, len = derived_len(&object->attributes, whole);
    struct p11a_request request = dh->request;

    if (len == 0 || len > whole)
        return CKR_ATTRIBUTE_VALUE_INVALID;
    if (!p11a_buffer_reserve(secret, whole))
        return CKR_HOST_MEMORY;
    secret->len = whole;
    request.input = p11a_buffer_bytes(&dh->pending);
    CK_RV rv = p11m_operate_exactly(dh->key, &request, secret->data, whole);
    if (rv != CKR_OK)
        return rv;
    /* A shorter key is the secret's trailing bytes. */
    return finish_secret(object, CKK_GENERIC_SECRET, (struct p11a_bytes){secret->data + whole - len, len}, handle);
}

CK_RV C_DeriveKey(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE base,
                  CK_ATTRIBUTE_PTR template, CK_ULONG len, CK_OBJECT_HANDLE_PTR handle)
{
    struct p11m_operation dh = {0};
    struct p11a_buffer secret = {0};
    struct p11m_object *object;

    CK_RV rv = start(session, template, len, handle, &object);
    if (rv == CKR_OK)
        rv = p11m_operation_start(&dh, P11M_DERIVE, mechanism, base);
    if (rv == CKR_OK)
        rv = derive(object, &dh, &secret, handle);
    p11m_operation_end(&dh);
    p11a_buffer_free(&secret);
    p11m_object_free(object);
    return rv;
}
