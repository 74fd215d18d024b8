#include "engine.h"

#include <openssl/err.h>

enum { REASON = 100 };

static int library;

bool p11a_errors_setup(void)
{
    static ERR_STRING_DATA strings[3];

    library = ERR_get_next_error_library();
    strings[0] = (ERR_STRING_DATA){ERR_PACK(library, 0, 0), "p11accel engine"};
    strings[1] = (ERR_STRING_DATA){ERR_PACK(library, 0, REASON), "offload failed"};
    return library != 0 && ERR_load_strings_const(strings);
}

bool p11a_raise(const struct p11a_error *error)
{
    ERR_raise_data(library, REASON, "%s", error->message);
    return false;
}

bool p11a_raise_no_memory(void)
{
    ERR_raise(library, ERR_R_MALLOC_FAILURE);
    return false;
}
