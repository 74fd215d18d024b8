/*
 * The process's connections, and the one lock over everything the client shares.
 * Internal to the client. Functions are thread-safe and take the lock themselves,
 * except those ending in _locked. None of them waits.
 */
#ifndef P11A_POOL_H
#define P11A_POOL_H

#include "client.h"
#include "wire.h"

#include <sys/types.h>

enum { P11A_SHARED_SIZE = P11A_MAX_INPUT + 4096 };

/* A place in the pool, which is dialled as often as need be and never freed. */
struct p11a_conn {
    size_t slot;

    /* Changed under the lock, by the borrower or while it is idle. */
    int fd;              /* -1 when closed */
    uint64_t generation; /* tells this socket's handles from an earlier one's; 0 when closed */
    dev_t device;        /* with inode, tells our socket from whatever the host opened in its place */
    ino_t inode;
    uid_t user;

    /* The borrower's. */
    bool greeted;
    bool advises; /* the daemon knows that frame; an older one would hang up */
    uid_t peer;
    bool peer_is_hidden; /* by a user namespace */
    struct p11a_bytes path; /* within the settings */
    uint32_t last_id;
    uint8_t awaited; /* the type of the request whose reply is due, or 0 */
    struct p11a_buffer out, in;
    uint8_t *shared;
    bool sharing_failed;

    /* Guarded by the lock. */
    bool lent;
    struct p11a_buffer notices; /* frames that want no reply */
    struct p11a_conn *next;
};

bool p11a_pool_init(struct p11a_error *error);

void p11a_lock(void);
void p11a_unlock(void);

/* Rises in each forked child. */
unsigned p11a_process_epoch_locked(void);

/* Milliseconds on the monotonic clock. */
int64_t p11a_now(void);

/* Lends an open connection if one is idle, else a closed one. NULL when out of memory. */
struct p11a_conn *p11a_pool_borrow(void);
void p11a_pool_return(struct p11a_conn *conn);

/* Takes back a connection that the daemon has not answered in time, and watches it. */
void p11a_pool_return_stalled(struct p11a_conn *conn);

/* Whether the daemon is still silent on that connection. */
bool p11a_pool_stalled(void);

/* The borrower's calls. Opening gives conn a non-blocking socket, or returns false with errno set. */
bool p11a_conn_open(struct p11a_conn *conn);
void p11a_conn_close(struct p11a_conn *conn);
void p11a_conn_send_notices(struct p11a_conn *conn);

/* Whether conn is open, is still our descriptor and is this user's. If not, it is closed. */
bool p11a_conn_check(struct p11a_conn *conn);

/* Has the daemon release a handle, now or when its connection comes back. */
void p11a_pool_release_locked(size_t slot, uint64_t generation, uint32_t handle);

void p11a_pool_note_welcome(const struct p11a_welcome *welcome);
void p11a_pool_note_require_hardware(bool required);

#endif
