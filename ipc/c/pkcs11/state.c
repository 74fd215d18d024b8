/* The module's lock, and whether it and its token are ready. */
#include "module.h"

#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t tables = PTHREAD_MUTEX_INITIALIZER;

/*
 * The process that called C_Initialize, or 0. A forked child may go on with
 * what it inherited, or initialise again as the specification asks.
 */
static _Atomic pid_t owner;

void p11m_lock(void)
{
    pthread_mutex_lock(&tables);
}

void p11m_unlock(void)
{
    pthread_mutex_unlock(&tables);
}

CK_RV p11m_ready(void)
{
    return owner ? CKR_OK : CKR_CRYPTOKI_NOT_INITIALIZED;
}

bool p11m_initialised_here(void)
{
    return owner == getpid();
}

void p11m_set_initialised_locked(bool initialised)
{
    owner = initialised ? getpid() : 0;
}

bool p11m_token_present(void)
{
    struct p11a_error unreported;
    return !p11a_settings()->inside_daemon && (p11a_daemon().seen || p11a_connect(&unreported));
}

CK_RV p11m_token_ready(CK_SLOT_ID slot)
{
    CK_RV rv = p11m_ready();
    if (rv != CKR_OK)
        return rv;
    if (slot != P11M_SLOT)
        return CKR_SLOT_ID_INVALID;
    return p11m_token_present() ? CKR_OK : CKR_TOKEN_NOT_PRESENT;
}
