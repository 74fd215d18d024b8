/*
 * What PKCS#11 3.0 to 3.2 added, as far as the module uses it. Debian's header stops at 2.40.
 * The types have names of our own, so that they stand beside those of a later header.
 */
#ifndef P11M_NEWER_H
#define P11M_NEWER_H

#include <p11-kit/pkcs11.h>

/* 3.0 */
#ifndef CKA_UNIQUE_ID
#define CKA_UNIQUE_ID 0x4UL
#endif
#ifndef CKF_FIND_OBJECTS
#define CKF_FIND_OBJECTS 0x40UL
#endif
#ifndef CKF_EC_CURVENAME
#define CKF_EC_CURVENAME 0x4000000UL
#endif

/* 3.2 */
#ifndef CKM_ML_DSA
#define CKK_ML_DSA 0x4aUL
#define CKM_ML_DSA_KEY_PAIR_GEN 0x1cUL
#define CKM_ML_DSA 0x1dUL
#define CKA_PARAMETER_SET 0x61dUL
#define CKA_ENCAPSULATE 0x633UL
#define CKA_DECAPSULATE 0x634UL
#define CKA_SEED 0x637UL
#define CKP_ML_DSA_44 1UL
#define CKP_ML_DSA_65 2UL
#define CKP_ML_DSA_87 3UL
#define CKH_HEDGE_PREFERRED 0UL
#define CKH_HEDGE_REQUIRED 1UL
#define CKH_DETERMINISTIC_REQUIRED 2UL
#define CKR_PARAMETER_SET_NOT_SUPPORTED 0x209UL
#endif

/* CK_EDDSA_PARAMS */
struct p11m_eddsa_params {
    CK_BBOOL prehashed;
    CK_ULONG context_size;
    CK_BYTE *context_bytes;
};

/* CK_SIGN_ADDITIONAL_CONTEXT */
struct p11m_signing_context {
    CK_ULONG hedging;
    CK_BYTE *context_bytes;
    CK_ULONG context_size;
};

/* The new entry points that do something, but for those of interface.c. */
CK_RV p11m_login_user(CK_SESSION_HANDLE session, CK_USER_TYPE user, CK_UTF8CHAR_PTR pin, CK_ULONG pin_len,
                      CK_UTF8CHAR_PTR name, CK_ULONG name_len);
CK_RV p11m_session_cancel(CK_SESSION_HANDLE session, CK_FLAGS flags);
CK_RV p11m_verify_signature_init(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key,
                                 CK_BYTE_PTR signature, CK_ULONG len);
CK_RV p11m_verify_signature(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len);
CK_RV p11m_verify_signature_update(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len);
CK_RV p11m_verify_signature_final(CK_SESSION_HANDLE session);

#endif
