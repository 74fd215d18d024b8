/* The module's lock, and whether it and its token are ready. */
#include "module.h"

#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t tables = PTHREAD_MUTEX_INITIALIZER;
static int holder_cancel_state; /* under the lock */

/*
 * The process that called C_Initialize, or 0. A forked child may go on with
 * what it inherited, or initialise again as the specification asks.
 */
static _Atomic pid_t owner;

void p11m_lock(void)
{
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&tables);
    holder_cancel_state = cancel_state;
}

void p11m_unlock(void)
{
    int cancel_state = holder_cancel_state;

    pthread_mutex_unlock(&tables);
    pthread_setcancelstate(cancel_state, NULL);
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
