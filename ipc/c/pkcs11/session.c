/* Sessions, and a login that protects nothing: the daemon goes by who is calling. */
#include "session.h"
#include "table.h"

#include <stdlib.h>

static struct p11m_table sessions;
static bool logged_in; /* under the module's lock */

void p11m_session_end_operations(struct p11m_session *session)
{
    for (size_t kind = 0; kind < P11M_SESSION_KINDS; kind++)
        p11m_operation_end(&session->operations[kind]);
}

static void unref(struct p11m_session *session)
{
    if (--session->references > 0)
        return;
    p11m_session_end_operations(session);
    p11a_buffer_free(&session->found);
    pthread_mutex_destroy(&session->busy);
    free(session);
}

void p11m_sessions_free(struct p11m_session *closed)
{
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    for (struct p11m_session *next; closed; closed = next) {
        next = closed->next_closed;
        unref(closed);
    }
    pthread_setcancelstate(cancel_state, NULL);
}

/* Puts the session, with the table's reference, at the head of the list closed. */
static struct p11m_session *close_locked(struct p11m_row *row, struct p11m_session *closed)
{
    struct p11m_session *session = row->session;

    p11m_objects_drop_locked(row->handle);
    p11m_table_remove_locked(&sessions, row);
    logged_in = logged_in && sessions.len > 0;
    session->next_closed = closed;
    return session;
}

struct p11m_session *p11m_sessions_close_locked(void)
{
    struct p11m_session *closed = NULL;

    while (sessions.len > 0)
        closed = close_locked(&sessions.rows[sessions.len - 1], closed);
    logged_in = false;
    return closed;
}

void p11m_sessions_forked_locked(void)
{
    for (size_t i = sessions.len; i-- > 0;)
        if (sessions.rows[i].session->references > 1)
            p11m_table_remove_locked(&sessions, &sessions.rows[i]);
}

void p11m_sessions_count(CK_ULONG *all, CK_ULONG *writable)
{
    p11m_lock();
    *all = sessions.len;
    *writable = 0;
    for (size_t i = 0; i < sessions.len; i++)
        *writable += (sessions.rows[i].session->flags & CKF_RW_SESSION) != 0;
    p11m_unlock();
}

CK_RV p11m_session_adopt(struct p11m_object *object, CK_OBJECT_HANDLE *handle)
{
    p11m_lock();
    CK_RV rv = p11m_table_find_locked(&sessions, object->session) ? p11m_object_add_locked(object, handle) : CKR_SESSION_CLOSED;
    p11m_unlock();
    return rv;
}

static CK_RV find_locked(CK_SESSION_HANDLE handle, struct p11m_row **row)
{
    CK_RV rv = p11m_ready();
    *row = p11m_table_find_locked(&sessions, handle);
    return rv == CKR_OK && !*row ? CKR_SESSION_HANDLE_INVALID : rv;
}

CK_RV p11m_session_check(CK_SESSION_HANDLE handle)
{
    struct p11m_row *row;

    p11m_lock();
    CK_RV rv = find_locked(handle, &row);
    p11m_unlock();
    return rv;
}

CK_RV p11m_session_enter(CK_SESSION_HANDLE handle, struct p11m_session **session)
{
    struct p11m_row *row;

    p11m_lock();
    CK_RV rv = find_locked(handle, &row);
    if (rv == CKR_OK) {
        *session = row->session;
        row->session->references++;
    }
    p11m_unlock();
    if (rv != CKR_OK)
        return rv;

    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&(*session)->busy);
    (*session)->holder_cancel_state = cancel_state;
    return CKR_OK;
}

CK_RV p11m_session_leave(struct p11m_session *session, CK_RV rv)
{
    int cancel_state = session->holder_cancel_state;

    pthread_mutex_unlock(&session->busy);
    unref(session);
    pthread_setcancelstate(cancel_state, NULL);
    return rv;
}

CK_RV C_OpenSession(CK_SLOT_ID slot, CK_FLAGS flags, CK_VOID_PTR application, CK_NOTIFY notify, CK_SESSION_HANDLE_PTR handle)
{
    (void)application, (void)notify;
    CK_RV rv = p11m_token_ready(slot);
    if (rv != CKR_OK)
        return rv;
    if (!handle)
        return CKR_ARGUMENTS_BAD;
    if (!(flags & CKF_SERIAL_SESSION))
        return CKR_SESSION_PARALLEL_NOT_SUPPORTED;
    struct p11m_session *session = malloc(sizeof *session);
    if (!session)
        return CKR_HOST_MEMORY;
    *session = (struct p11m_session){
        .flags = flags & (CKF_SERIAL_SESSION | CKF_RW_SESSION),
        .references = 1,
        .busy = PTHREAD_MUTEX_INITIALIZER,
    };

    p11m_lock();
    rv = p11m_table_add_locked(&sessions, (struct p11m_row){.session = session}, &session->handle);
    *handle = session->handle;
    p11m_unlock();
    if (rv != CKR_OK)
        unref(session);
    return rv;
}

CK_RV C_CloseSession(CK_SESSION_HANDLE handle)
{
    struct p11m_row *row;

    p11m_lock();
    CK_RV rv = find_locked(handle, &row);
    struct p11m_session *closed = rv == CKR_OK ? close_locked(row, NULL) : NULL;
    p11m_unlock();
    p11m_sessions_free(closed);
    return rv;
}

CK_RV C_CloseAllSessions(CK_SLOT_ID slot)
{
    CK_RV rv = p11m_token_ready(slot);
    if (rv == CKR_OK) {
        p11m_lock();
        struct p11m_session *closed = p11m_sessions_close_locked();
        p11m_unlock();
        p11m_sessions_free(closed);
    }
    return rv;
}

CK_RV C_GetSessionInfo(CK_SESSION_HANDLE handle, CK_SESSION_INFO_PTR info)
{
    static const CK_STATE states[2][2] = {
        {CKS_RO_PUBLIC_SESSION, CKS_RW_PUBLIC_SESSION},
        {CKS_RO_USER_FUNCTIONS, CKS_RW_USER_FUNCTIONS},
    };
    struct p11m_row *row;

    p11m_lock();
    CK_RV rv = find_locked(handle, &row);
    if (rv == CKR_OK && !info)
        rv = CKR_ARGUMENTS_BAD;
    if (rv == CKR_OK) {
        CK_FLAGS flags = row->session->flags;
        *info = (CK_SESSION_INFO){.slotID = P11M_SLOT, .state = states[logged_in][(flags & CKF_RW_SESSION) != 0], .flags = flags};
    }
    p11m_unlock();
    return rv;
}

static CK_RV set_login(CK_SESSION_HANDLE handle, bool wanted, CK_RV already)
{
    struct p11m_row *row;

    p11m_lock();
    CK_RV rv = find_locked(handle, &row);
    if (rv == CKR_OK) {
        rv = logged_in == wanted ? already : CKR_OK;
        if (logged_in && !wanted)
            p11m_objects_drop_private_locked();
        logged_in = wanted;
    }
    p11m_unlock();
    return rv;
}

/* No key asks for this login, but some programs make it before each signature anyway. */
static CK_RV log_in_for_operation(CK_SESSION_HANDLE handle)
{
    struct p11m_session *session;

    CK_RV rv = p11m_session_enter(handle, &session);
    if (rv != CKR_OK)
        return rv;
    rv = CKR_OPERATION_NOT_INITIALIZED;
    for (size_t kind = 0; kind < P11M_SESSION_KINDS; kind++)
        if (session->operations[kind].mechanism)
            rv = CKR_OK;
    return p11m_session_leave(session, rv);
}

CK_RV C_Login(CK_SESSION_HANDLE handle, CK_USER_TYPE user, CK_UTF8CHAR_PTR pin, CK_ULONG pin_len)
{
    (void)pin, (void)pin_len;
    if (user == CKU_USER)
        return set_login(handle, true, CKR_USER_ALREADY_LOGGED_IN);
    if (user == CKU_CONTEXT_SPECIFIC)
        return log_in_for_operation(handle);
    CK_RV rv = p11m_session_check(handle);
    return rv != CKR_OK ? rv : CKR_USER_TYPE_INVALID;
}

CK_RV p11m_login_user(CK_SESSION_HANDLE handle, CK_USER_TYPE user, CK_UTF8CHAR_PTR pin, CK_ULONG pin_len,
                      CK_UTF8CHAR_PTR name, CK_ULONG name_len)
{
    (void)name, (void)name_len;
    return C_Login(handle, user, pin, pin_len);
}

CK_RV C_Logout(CK_SESSION_HANDLE handle)
{
    return set_login(handle, false, CKR_USER_NOT_LOGGED_IN);
}

CK_RV p11m_session_cancel(CK_SESSION_HANDLE handle, CK_FLAGS flags)
{
    struct p11m_session *session;

    CK_RV rv = p11m_session_enter(handle, &session);
    if (rv != CKR_OK)
        return rv;
    for (enum p11m_kind kind = 0; kind < P11M_SESSION_KINDS; kind++)
        if (flags & p11m_kind_flag(kind))
            p11m_operation_end(&session->operations[kind]);
    if (flags & CKF_FIND_OBJECTS) {
        session->searching = false;
        p11a_buffer_free(&session->found);
    }
    return p11m_session_leave(session, CKR_OK);
}
