/* Return codes, and the messages that go with them. */
#include "module.h"

#include <stdatomic.h>
#include <time.h>

/* Reports whether the last message, in this same second, was the same. */
static bool is_repeat(const char *message)
{
    static _Atomic uint64_t last;
    uint64_t mark = (uint64_t)time(NULL);

    for (; *message; message++)
        mark = mark * 131 + (uint8_t)*message;
    return atomic_exchange(&last, mark) == mark;
}

CK_RV p11m_tell(CK_RV rv, const char *format, ...)
{
    struct p11a_error error;
    va_list arguments;

    va_start(arguments, format);
    p11a_format(&error, format, arguments);
    va_end(arguments);
    if (!is_repeat(error.message))
        p11a_tell("", error.message);
    return rv;
}

static CK_RV explained_code(enum p11a_code code, enum p11a_verb verb)
{
    switch (code) {
    case P11A_ERR_INVALID:
        if (verb == P11A_DERIVE)
            return CKR_MECHANISM_PARAM_INVALID;
        return verb == P11A_DECRYPT ? CKR_ENCRYPTED_DATA_INVALID : CKR_DATA_INVALID;
    case P11A_ERR_UNKNOWN_KEY:
    case P11A_ERR_KEY_CHANGED:
        return CKR_KEY_HANDLE_INVALID;
    case P11A_ERR_DENIED:
        return verb ? CKR_KEY_FUNCTION_NOT_PERMITTED : CKR_FUNCTION_FAILED;
    case P11A_ERR_OVERLOADED:
        return CKR_DEVICE_MEMORY;
    case P11A_ERR_UNSUPPORTED:
    case P11A_ERR_NOT_HARDWARE:
        return CKR_FUNCTION_FAILED;
    default:
        return CKR_DEVICE_ERROR;
    }
}

CK_RV p11m_failure(enum p11a_verb verb, const struct p11a_error *error)
{
    switch (error->code) {
    case P11A_ERR_BAD_SIGNATURE:
        return CKR_SIGNATURE_INVALID;
    case P11A_ERR_DECRYPT:
        return CKR_ENCRYPTED_DATA_INVALID;
    case P11A_ERR_MEMORY:
        return CKR_HOST_MEMORY;
    default:
        return p11m_tell(explained_code(error->code, verb), "%s", error->message);
    }
}
