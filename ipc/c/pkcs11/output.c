/* The specification's ways of returning text and bytes. */
#include "module.h"

#include <string.h>

void p11m_pad(CK_UTF8CHAR *field, size_t width, const char *text)
{
    memset(field, ' ', width);
    memcpy(field, text, strnlen(text, width));
}

bool p11m_has_room(bool has_output, CK_ULONG *len, size_t need, CK_RV *rv)
{
    *rv = has_output && *len < need ? CKR_BUFFER_TOO_SMALL : CKR_OK;
    *len = need;
    return has_output && *rv == CKR_OK;
}
