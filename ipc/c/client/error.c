#include "client.h"

#include <stdio.h>

void p11a_format(struct p11a_error *error, const char *format, va_list arguments)
{
    vsnprintf(error->message, sizeof error->message, format, arguments);

    /* Names and the daemon's messages end up in the host's log and on terminals. */
    for (unsigned char *c = (unsigned char *)error->message; *c; c++) {
        if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0) /* a C1 control in UTF-8 */
            c[0] = c[1] = '?';
        else if (*c < ' ' || *c == 0x7f)
            *c = '?';
    }
}

bool p11a_fail(struct p11a_error *error, enum p11a_code code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    p11a_format(error, format, arguments);
    va_end(arguments);
    error->code = code;
    error->barrier = P11A_NO_BARRIER;
    return false;
}
