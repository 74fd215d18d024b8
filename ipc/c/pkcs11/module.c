/* Loading, initialising, forking, and the list of entry points. */
#include "session.h"

static void unlock_in_child(void)
{
    p11m_sessions_forked_locked();
    p11m_unlock();
}

static bool watching_forks;

static void watch_forks(void)
{
    watching_forks = pthread_atfork(p11m_lock, p11m_unlock, unlock_in_child) == 0;
}

static CK_RV check_arguments(const CK_C_INITIALIZE_ARGS *args)
{
    if (!args)
        return CKR_OK;
    int callbacks = !!args->CreateMutex + !!args->DestroyMutex + !!args->LockMutex + !!args->UnlockMutex;
    if (args->pReserved || (callbacks != 0 && callbacks != 4))
        return CKR_ARGUMENTS_BAD;
    return callbacks && !(args->flags & CKF_OS_LOCKING_OK) ? CKR_CANT_LOCK : CKR_OK;
}

CK_RV C_Initialize(CK_VOID_PTR args)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct p11a_error error;

    CK_RV rv = check_arguments(args);
    if (rv != CKR_OK)
        return rv;
    if (p11m_initialised_here())
        return CKR_CRYPTOKI_ALREADY_INITIALIZED;
    if (!p11a_init("pkcs11", &error))
        return p11m_tell(CKR_FUNCTION_FAILED, "%s", error.message);
    /* After the client's handlers, so that a fork takes the two locks in our order. */
    pthread_once(&once, watch_forks);
    if (!watching_forks)
        return CKR_HOST_MEMORY;

    const struct p11a_settings *settings = p11a_settings();
    if (!settings->inside_daemon && !p11a_connect(&error) && !p11a_daemon().seen && !settings->optional)
        return p11m_tell(CKR_FUNCTION_FAILED, "%s", error.message);

    struct p11m_session *inherited = NULL;
    p11m_lock();
    if (p11m_initialised_here()) {
        rv = CKR_CRYPTOKI_ALREADY_INITIALIZED;
    } else {
        inherited = p11m_sessions_close_locked();
        p11m_set_initialised_locked(true);
    }
    p11m_unlock();
    p11m_sessions_free(inherited);
    return rv;
}

CK_RV C_Finalize(CK_VOID_PTR unused)
{
    struct p11m_session *closed = NULL;

    p11m_lock();
    CK_RV rv = unused ? CKR_ARGUMENTS_BAD : p11m_ready();
    if (rv == CKR_OK) {
        p11m_set_initialised_locked(false);
        closed = p11m_sessions_close_locked();
        p11m_objects_drop_locked(CK_INVALID_HANDLE);
    }
    p11m_unlock();
    if (rv != CKR_OK)
        return rv;
    p11m_sessions_free(closed);
    p11m_saved_forget();
    p11a_disconnect();
    return CKR_OK;
}

CK_RV C_GetInfo(CK_INFO_PTR info)
{
    CK_RV rv = p11m_ready();
    if (rv != CKR_OK)
        return rv;
    if (!info)
        return CKR_ARGUMENTS_BAD;
    *info = (CK_INFO){.cryptokiVersion = {2, 40}, .libraryVersion = {1, 0}};
    p11m_pad(info->manufacturerID, sizeof info->manufacturerID, "p11accel");
    p11m_pad(info->libraryDescription, sizeof info->libraryDescription, "p11accel daemon client");
    return CKR_OK;
}

#define F(name) .C_##name = C_##name
static CK_FUNCTION_LIST functions = {
    .version = {2, 40},
    F(Initialize), F(Finalize), F(GetInfo), F(GetFunctionList),
    F(GetSlotList), F(GetSlotInfo), F(GetTokenInfo), F(GetMechanismList), F(GetMechanismInfo), F(WaitForSlotEvent),
    F(InitToken), F(InitPIN), F(SetPIN), F(Login), F(Logout),
    F(OpenSession), F(CloseSession), F(CloseAllSessions), F(GetSessionInfo), F(GetOperationState), F(SetOperationState),
    F(CreateObject), F(CopyObject), F(DestroyObject), F(GetObjectSize), F(GetAttributeValue), F(SetAttributeValue),
    F(FindObjectsInit), F(FindObjects), F(FindObjectsFinal),
    F(EncryptInit), F(Encrypt), F(EncryptUpdate), F(EncryptFinal),
    F(DecryptInit), F(Decrypt), F(DecryptUpdate), F(DecryptFinal),
    F(DigestInit), F(Digest), F(DigestUpdate), F(DigestKey), F(DigestFinal),
    F(SignInit), F(Sign), F(SignUpdate), F(SignFinal), F(SignRecoverInit), F(SignRecover),
    F(VerifyInit), F(Verify), F(VerifyUpdate), F(VerifyFinal), F(VerifyRecoverInit), F(VerifyRecover),
    F(DigestEncryptUpdate), F(DecryptDigestUpdate), F(SignEncryptUpdate), F(DecryptVerifyUpdate),
    F(GenerateKey), F(GenerateKeyPair), F(WrapKey), F(UnwrapKey), F(DeriveKey),
    F(SeedRandom), F(GenerateRandom), F(GetFunctionStatus), F(CancelFunction),
};

__attribute__((visibility("default"))) CK_RV C_GetFunctionList(CK_FUNCTION_LIST_PTR_PTR list)
{
    if (!list)
        return CKR_ARGUMENTS_BAD;
    *list = &functions;
    return CKR_OK;
}
