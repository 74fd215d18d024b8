/* The lists of entry points, one for each version of PKCS#11, and the three functions that hand them out. */
#include "session.h"

#include <string.h>

/* CK_INTERFACE */
struct interface {
    const char *name;
    const struct functions *functions;
    CK_FLAGS flags;
};

/* Under names of our own, since a later header declares them with its types. */
#define EXPORTED_AS(name) __asm__(name) __attribute__((visibility("default")))
CK_RV p11m_get_interface_list(struct interface *list, CK_ULONG *len) EXPORTED_AS("C_GetInterfaceList");
CK_RV p11m_get_interface(const char *name, const CK_VERSION *version, const struct interface **found, CK_FLAGS flags)
    EXPORTED_AS("C_GetInterface");

/* A function that the module lacks. Each takes a session first, and the arguments after it are never read. */
typedef CK_RV absent_fn(CK_SESSION_HANDLE session);

static CK_RV absent(CK_SESSION_HANDLE session)
{
    CK_RV rv = p11m_session_check(session);
    return rv != CKR_OK ? rv : CKR_FUNCTION_NOT_SUPPORTED;
}

/* CK_FUNCTION_LIST_3_2. Each version's list begins with that of the one before. */
struct functions {
    CK_FUNCTION_LIST first;

    /* 3.0 and 3.1 */
    __typeof__(p11m_get_interface_list) *get_interface_list;
    __typeof__(p11m_get_interface) *get_interface;
    __typeof__(p11m_login_user) *login_user;
    __typeof__(p11m_session_cancel) *session_cancel;
    absent_fn *by_message[20]; /* five each to encrypt, decrypt, sign and verify */

    /* 3.2 */
    absent_fn *encapsulate_key, *decapsulate_key;
    __typeof__(p11m_verify_signature_init) *verify_signature_init;
    __typeof__(p11m_verify_signature) *verify_signature;
    __typeof__(p11m_verify_signature_update) *verify_signature_update;
    __typeof__(p11m_verify_signature_final) *verify_signature_final;
    absent_fn *get_session_validation_flags, *async_complete, *async_get_id, *async_join;
    absent_fn *wrap_key_authenticated, *unwrap_key_authenticated;
};

static CK_RV get_info(CK_INFO_PTR info, CK_VERSION version)
{
    CK_RV rv = p11m_ready();
    if (rv != CKR_OK)
        return rv;
    if (!info)
        return CKR_ARGUMENTS_BAD;
    *info = (CK_INFO){.cryptokiVersion = version, .libraryVersion = {1, 0}};
    p11m_pad(info->manufacturerID, sizeof info->manufacturerID, "p11accel");
    p11m_pad(info->libraryDescription, sizeof info->libraryDescription, "p11accel daemon client");
    return CKR_OK;
}

static CK_RV get_function_list(CK_FUNCTION_LIST_PTR_PTR list);
static __typeof__(p11m_get_interface_list) get_interface_list;
static __typeof__(p11m_get_interface) get_interface;

#define F(name) .C_##name = C_##name
#define SINCE_2_40                                                                                                   \
    F(Initialize), F(Finalize), .C_GetFunctionList = get_function_list,                                              \
    F(GetSlotList), F(GetSlotInfo), F(GetTokenInfo), F(GetMechanismList), F(GetMechanismInfo), F(WaitForSlotEvent),  \
    F(InitToken), F(InitPIN), F(SetPIN), F(Login), F(Logout),                                                        \
    F(OpenSession), F(CloseSession), F(CloseAllSessions), F(GetSessionInfo),                                         \
    F(GetOperationState), F(SetOperationState),                                                                      \
    F(CreateObject), F(CopyObject), F(DestroyObject), F(GetObjectSize), F(GetAttributeValue), F(SetAttributeValue),  \
    F(FindObjectsInit), F(FindObjects), F(FindObjectsFinal),                                                         \
    F(EncryptInit), F(Encrypt), F(EncryptUpdate), F(EncryptFinal),                                                   \
    F(DecryptInit), F(Decrypt), F(DecryptUpdate), F(DecryptFinal),                                                   \
    F(DigestInit), F(Digest), F(DigestUpdate), F(DigestKey), F(DigestFinal),                                         \
    F(SignInit), F(Sign), F(SignUpdate), F(SignFinal), F(SignRecoverInit), F(SignRecover),                           \
    F(VerifyInit), F(Verify), F(VerifyUpdate), F(VerifyFinal), F(VerifyRecoverInit), F(VerifyRecover),               \
    F(DigestEncryptUpdate), F(DecryptDigestUpdate), F(SignEncryptUpdate), F(DecryptVerifyUpdate),                    \
    F(GenerateKey), F(GenerateKeyPair), F(WrapKey), F(UnwrapKey), F(DeriveKey),                                      \
    F(SeedRandom), F(GenerateRandom), F(GetFunctionStatus), F(CancelFunction)
#define SINCE_3_0 get_interface_list, get_interface, p11m_login_user, p11m_session_cancel, {[0 ... 19] = absent}
#define SINCE_3_2                                                                                    \
    absent, absent, p11m_verify_signature_init, p11m_verify_signature, p11m_verify_signature_update, \
    p11m_verify_signature_final, absent, absent, absent, absent, absent, absent

/* C_GetInfo gives the version of the list that it was called through. The lists are not const, since callers' are not. */
#define VERSION(major, minor)                                                                  \
    static CK_RV get_info_##major##_##minor(CK_INFO_PTR info)                                  \
    {                                                                                          \
        return get_info(info, (CK_VERSION){major, minor});                                     \
    }                                                                                          \
    static struct functions functions_##major##_##minor = {                                    \
        {.version = {major, minor}, .C_GetInfo = get_info_##major##_##minor, SINCE_2_40}, SINCE_3_0, SINCE_3_2}
VERSION(2, 40);
VERSION(3, 0);
VERSION(3, 1);
VERSION(3, 2);

/* The first is the default. */
static const struct interface interfaces[] = {
    {"PKCS 11", &functions_3_2, 0},
    {"PKCS 11", &functions_3_1, 0},
    {"PKCS 11", &functions_3_0, 0},
    {"PKCS 11", &functions_2_40, 0},
};

static CK_RV get_function_list(CK_FUNCTION_LIST_PTR_PTR list)
{
    if (!list)
        return CKR_ARGUMENTS_BAD;
    *list = &functions_2_40.first;
    return CKR_OK;
}

static CK_RV get_interface_list(struct interface *list, CK_ULONG *len)
{
    CK_RV rv = CKR_ARGUMENTS_BAD;

    if (len && p11m_has_room(list, len, P11M_COUNT(interfaces), &rv))
        memcpy(list, interfaces, sizeof interfaces);
    return rv;
}

static CK_RV get_interface(const char *name, const CK_VERSION *version, const struct interface **found, CK_FLAGS flags)
{
    for (const struct interface *each = interfaces; found && each < interfaces + P11M_COUNT(interfaces); each++) {
        const CK_VERSION has = each->functions->first.version;

        if ((!name || strcmp(name, each->name) == 0) && (each->flags & flags) == flags &&
            (!version || (version->major == has.major && version->minor == has.minor))) {
            *found = each;
            return CKR_OK;
        }
    }
    return CKR_ARGUMENTS_BAD;
}

/* The lists hold the static functions, since the loader could bind these names to another module's. */

__attribute__((visibility("default"))) CK_RV C_GetFunctionList(CK_FUNCTION_LIST_PTR_PTR list)
{
    return get_function_list(list);
}

CK_RV p11m_get_interface_list(struct interface *list, CK_ULONG *len)
{
    return get_interface_list(list, len);
}

CK_RV p11m_get_interface(const char *name, const CK_VERSION *version, const struct interface **found, CK_FLAGS flags)
{
    return get_interface(name, version, found, flags);
}
