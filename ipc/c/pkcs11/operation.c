/* Starting and ending operations. */
#include "operation.h"
#include "layout.h"

#include <string.h>

static const struct {
    CK_FLAGS flag;
    CK_ATTRIBUTE_TYPE permission;
    enum p11a_verb verb;
} kinds[P11M_KINDS] = {
    [P11M_ENCRYPT] = {CKF_ENCRYPT, CKA_ENCRYPT, P11A_ENCRYPT},
    [P11M_DECRYPT] = {CKF_DECRYPT, CKA_DECRYPT, P11A_DECRYPT},
    [P11M_DIGEST] = {CKF_DIGEST, 0, P11A_DIGEST},
    [P11M_SIGN] = {CKF_SIGN, CKA_SIGN, P11A_SIGN},
    [P11M_VERIFY] = {CKF_VERIFY, CKA_VERIFY, P11A_VERIFY},
    [P11M_DERIVE] = {CKF_DERIVE, CKA_DERIVE, P11A_DERIVE},
    [P11M_WRAP] = {CKF_WRAP, CKA_WRAP, P11A_ENCRYPT},
    [P11M_UNWRAP] = {CKF_UNWRAP, CKA_UNWRAP, P11A_DECRYPT},
};

CK_FLAGS p11m_kind_flag(enum p11m_kind kind)
{
    return kinds[kind].flag;
}

/* A size comes from a caller or a token, and buffers and algorithms are chosen by it. */
static CK_RV check_size(const struct p11m_object *object, struct p11a_request *request)
{
    enum p11a_class class = p11a_algorithms[request->algorithm].class;
    bool fits = true;

    /* A token may hide a stored key's size. The daemon then takes any size's algorithm. */
    if (class == P11A_CLASS_CIPHER && object->bits != 0)
        fits = (request->algorithm = p11a_cipher_with_key(request->algorithm, object->width)) != 0;
    if (class == P11A_CLASS_PUBLIC_KEY)
        fits = p11a_key_type_takes(object->type, object->bits) && object->width > 0;
    if (fits)
        return CKR_OK;
    return p11m_tell(CKR_KEY_SIZE_RANGE, "this %s key cannot be used, since it has %u bits",
                     p11a_key_types[object->type].name, object->bits);
}

static CK_RV take_key(struct p11m_operation *operation, CK_OBJECT_HANDLE handle)
{
    struct p11m_object *object = operation->object = p11m_object_get(handle);
    struct p11a_request *request = &operation->request;

    if (!object || !object->type)
        return CKR_KEY_HANDLE_INVALID;
    if (p11m_key_type(object->type) != p11m_key_type(operation->mechanism->key))
        return CKR_KEY_TYPE_INCONSISTENT;
    request->algorithm = p11m_mechanism_algorithm(operation->mechanism, object->type);
    if (!p11m_get_flag(&object->attributes, kinds[operation->kind].permission))
        return CKR_KEY_FUNCTION_NOT_PERMITTED;
    if (!p11m_object_allows(object, operation->mechanism->type))
        return p11m_tell(CKR_MECHANISM_INVALID, "mechanism %#lx is not among the key's CKA_ALLOWED_MECHANISMS",
                         operation->mechanism->type);
    CK_RV rv = check_size(object, request);
    if (rv != CKR_OK)
        return rv;
    if (p11a_algorithms[request->algorithm].class == P11A_CLASS_MAC)
        request->verb = P11A_DIGEST;
    return p11m_object_key(object, &operation->key, request);
}

CK_RV p11m_operation_start(struct p11m_operation *operation, enum p11m_kind kind, const CK_MECHANISM *wanted,
                           CK_OBJECT_HANDLE key)
{
    CK_RV rv = p11m_mechanism_find(wanted, kinds[kind].flag, &operation->mechanism);
    if (rv != CKR_OK)
        return rv;
    const struct p11m_mechanism *mechanism = operation->mechanism;
    operation->kind = kind;
    operation->request = (struct p11a_request){
        .algorithm = mechanism->algorithm,
        .verb = kinds[kind].verb,
        .padding = mechanism->padding,
    };
    if (mechanism->key == P11A_KEY_RSA && mechanism->digest)
        operation->request.hash = p11a_algorithms[mechanism->digest].hash;
    if (mechanism->key)
        rv = take_key(operation, key);
    if (rv != CKR_OK)
        return rv;
    if (kind == P11M_WRAP || kind == P11M_UNWRAP)
        operation->kind = kind == P11M_WRAP ? P11M_ENCRYPT : P11M_DECRYPT;
    if (!wanted->pParameter && wanted->ulParameterLen)
        return CKR_MECHANISM_PARAM_INVALID;
    return p11m_read_parameter(operation, (struct p11a_bytes){wanted->pParameter, wanted->ulParameterLen});
}

void p11m_operation_end(struct p11m_operation *operation)
{
    p11a_stream_free(operation->stream);
    p11a_buffer_free(&operation->iv);
    p11a_buffer_free(&operation->extra);
    p11a_buffer_free(&operation->signature);
    p11a_buffer_free(&operation->shared_info);
    p11a_buffer_free(&operation->pending);
    p11m_object_free(operation->object);
    *operation = (struct p11m_operation){0};
}

CK_RV p11m_operate_exactly(struct p11a_key *key, const struct p11a_request *request, uint8_t *output, size_t len)
{
    struct p11a_result result = {.output = output, .room = len};
    struct p11a_error error;

    bool ok = p11a_operate(key, request, &result, &error);
    if (ok && result.len != len)
        ok = p11a_fail(&error, P11A_ERR_FAILED, "the daemon sent %zu bytes where %zu were due", result.len, len);
    return ok ? CKR_OK : p11m_failure(request->verb, &error);
}

CK_RV p11m_deliver(const struct p11m_step *step, struct p11a_bytes result)
{
    CK_RV rv;

    if (p11m_has_room(step->output, step->output_len, result.len, &rv) && result.len)
        memcpy(step->output, result.data, result.len);
    return rv;
}

CK_RV p11m_wrong_length(const struct p11m_operation *operation)
{
    return operation->kind == P11M_DECRYPT ? CKR_ENCRYPTED_DATA_LEN_RANGE : CKR_DATA_LEN_RANGE;
}
