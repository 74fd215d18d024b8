/* Loading, initialising and forking. */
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
