/* Random bytes. */
#include "session.h"

#include <errno.h>
#include <sys/random.h>

CK_RV p11m_kernel_random(uint8_t *output, size_t len)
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

CK_RV p11m_random(uint8_t *output, size_t len)
{
    return p11a_random(output, len) ? CKR_OK : p11m_kernel_random(output, len);
}

CK_RV C_GenerateRandom(CK_SESSION_HANDLE session, CK_BYTE_PTR output, CK_ULONG len)
{
    CK_RV rv = p11m_session_check(session);
    if (rv != CKR_OK)
        return rv;
    return (!output && len) || len > P11M_LONGEST ? CKR_ARGUMENTS_BAD : p11m_random(output, len);
}
