#ifndef P11M_SESSION_H
#define P11M_SESSION_H

#include "operation.h"

#include <pthread.h>

struct p11m_session {
    CK_SESSION_HANDLE handle;
    CK_FLAGS flags;
    atomic_size_t references;          /* the table's and each call's */
    struct p11m_session *next_closed; /* see p11m_sessions_close_locked */

    pthread_mutex_t busy; /* guards the rest */
    int holder_cancel_state;
    struct p11m_operation operations[P11M_SESSION_KINDS];
    bool searching;
    struct p11a_buffer found; /* object handles that the search has yet to return */
};

/* Locks a session for one call, which must end with p11m_session_leave if this succeeds. */
CK_RV p11m_session_enter(CK_SESSION_HANDLE handle, struct p11m_session **session);

/* Returns rv. */
CK_RV p11m_session_leave(struct p11m_session *session, CK_RV rv);

/* For a call that needs a valid session, and nothing in it. */
CK_RV p11m_session_check(CK_SESSION_HANDLE handle);

/* For whoever holds the session. */
void p11m_session_end_operations(struct p11m_session *session);

/* Adds an object to the table, unless the session that owns it has been closed meanwhile. */
CK_RV p11m_session_adopt(struct p11m_object *object, CK_OBJECT_HANDLE *handle);

void p11m_sessions_count(CK_ULONG *all, CK_ULONG *writable);

/* Closes them all, and returns a list for p11m_sessions_free, which may wait and so comes after the unlock. */
struct p11m_session *p11m_sessions_close_locked(void);
void p11m_sessions_free(struct p11m_session *closed);

/* Frees the streams that saved states name. May wait. */
void p11m_saved_forget(void);

/* In a child, forgets the sessions that other threads of the parent were using. */
void p11m_sessions_forked_locked(void);

#endif
