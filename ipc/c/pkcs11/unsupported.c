/* The entry points that this module has no use for. */
#include "session.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define REFUSE(code, name, ...)                                 \
    CK_RV C_##name(CK_SESSION_HANDLE session, ##__VA_ARGS__)    \
    {                                                           \
        CK_RV rv = p11m_session_check(session);                 \
        return rv != CKR_OK ? rv : code;                        \
    }
#define UNSUPPORTED(...) REFUSE(CKR_FUNCTION_NOT_SUPPORTED, __VA_ARGS__)
#define INPUT CK_BYTE_PTR in, CK_ULONG in_len
#define OUTPUT CK_BYTE_PTR out, CK_ULONG_PTR out_len

UNSUPPORTED(InitPIN, INPUT)
UNSUPPORTED(SetPIN, INPUT, CK_BYTE_PTR pin, CK_ULONG pin_len)
UNSUPPORTED(DigestKey, CK_OBJECT_HANDLE key)
UNSUPPORTED(SignRecoverInit, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key)
UNSUPPORTED(SignRecover, INPUT, OUTPUT)
UNSUPPORTED(VerifyRecoverInit, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key)
UNSUPPORTED(VerifyRecover, INPUT, OUTPUT)
UNSUPPORTED(DigestEncryptUpdate, INPUT, OUTPUT)
UNSUPPORTED(DecryptDigestUpdate, INPUT, OUTPUT)
UNSUPPORTED(SignEncryptUpdate, INPUT, OUTPUT)
UNSUPPORTED(DecryptVerifyUpdate, INPUT, OUTPUT)

REFUSE(CKR_RANDOM_SEED_NOT_SUPPORTED, SeedRandom, INPUT)
REFUSE(CKR_FUNCTION_NOT_PARALLEL, GetFunctionStatus)
REFUSE(CKR_FUNCTION_NOT_PARALLEL, CancelFunction)

CK_RV C_InitToken(CK_SLOT_ID slot, INPUT, CK_UTF8CHAR_PTR label)
{
    CK_RV rv = p11m_token_ready(slot);
    return rv != CKR_OK ? rv : CKR_TOKEN_WRITE_PROTECTED;
}
