#include "raise.h"

#include <openssl/err.h>
#include <pthread.h>

enum { REASON = 1 };

static int error_library;

static void name_errors(void)
{
    static ERR_STRING_DATA strings[] = {{0, "p11accel"}, {0, "provider error"}, {0, NULL}};

    error_library = ERR_get_next_error_library();
    strings[0].error = ERR_PACK(error_library, 0, 0);
    strings[1].error = ERR_PACK(error_library, 0, REASON);
    ERR_load_strings_const(strings);
}

bool p11a_raise(const char *format, ...)
{
    struct p11a_error error;
    va_list arguments;

    va_start(arguments, format);
    p11a_format(&error, format, arguments);
    va_end(arguments);
    return p11a_raise_error(&error);
}

bool p11a_raise_error(const struct p11a_error *error)
{
    static pthread_once_t named = PTHREAD_ONCE_INIT;

    pthread_once(&named, name_errors);
    ERR_new();
    ERR_set_debug("p11accel", 0, NULL);
    ERR_set_error(error_library, REASON, "%s", error->message);
    return false;
}

bool p11a_raise_reason(int reason)
{
    ERR_new();
    ERR_set_debug("p11accel", 0, NULL);
    ERR_set_error(ERR_LIB_PROV, reason, NULL);
    return false;
}

bool p11a_raise_and_tell(const struct p11a_error *error)
{
    p11a_tell("", error->message);
    return p11a_raise_error(error);
}
