#include "call.h"
#include "cancel.h"
#include "denial.h"
#include "jail.h"
#include "process.h"
#include "waiter.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    FIRST_BACKOFF_MS = 5,
    LONGEST_BACKOFF_MS = 80,
    /* Hello costs a daemon nothing, so under P11ACCEL_OPTIONAL one that takes longer is taken to have stopped. */
    OPTIONAL_GREETING_MS = 2000,
};

struct p11a_call p11a_call_start(struct p11a_options options, struct p11a_error *error)
{
    return (struct p11a_call){
        .options = options,
        .error = error,
        .deadline = p11a_now() + p11a_settings()->timeout_ms,
        .allowed_ms = p11a_settings()->timeout_ms,
        .backoff_ms = FIRST_BACKOFF_MS,
    };
}

void p11a_call_hurry(struct p11a_call *call, uint32_t ms)
{
    const int64_t deadline = p11a_now() + ms;

    if (deadline < call->deadline) {
        call->deadline = deadline;
        call->allowed_ms = ms;
        call->hurried = true;
    }
}

/* Sets errno when it fails. */
static bool dial_path(struct p11a_conn *conn, const char *path, size_t len)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct ucred peer;
    socklen_t peer_size = sizeof peer;

    memcpy(address.sun_path, path, len);
    if (!p11a_conn_open(conn) ||
        P11A_UNCANCELLED(connect(conn->fd, (const struct sockaddr *)&address, sizeof address)) != 0 ||
        getsockopt(conn->fd, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) != 0)
        return false;
    p11a_denial_end(address.sun_path);
    p11a_jail_note_root();
    conn->peer = peer.uid;
    conn->peer_is_hidden = peer.uid == P11A_OVERFLOW_USER && p11a_users_are_hidden();
    conn->path = (struct p11a_bytes){(const uint8_t *)path, len};
    return true;
}

static bool unreachable(struct p11a_call *call, int cause)
{
    const char *sockets = p11a_settings()->sockets;
    char text[64];

    if (cause == EACCES || cause == EPERM) {
        p11a_fail(call->error, p11a_denial_may_pass() ? P11A_ERR_UNAVAILABLE : P11A_ERR_DENIED,
                  "user %u may not open the daemon's socket %s: permission denied; "
                  "add the user to the socket's group, or change socket_mode",
                  (unsigned)geteuid(), sockets);
        call->error->barrier = P11A_BARRIER_ACCESS;
    } else if (cause == ENOENT && p11a_jailed()) {
        p11a_fail(call->error, P11A_ERR_UNAVAILABLE,
                  "cannot reach the daemon at %s: this process is in a chroot that has no such socket; "
                  "give the daemon a listener there, and list it in P11ACCEL_SOCKET",
                  sockets);
        call->error->barrier = P11A_BARRIER_JAIL;
    } else if (cause == EAFNOSUPPORT) {
        p11a_fail(call->error, P11A_ERR_UNAVAILABLE,
                  "cannot reach the daemon at %s: this process's sandbox forbids Unix sockets; allow AF_UNIX", sockets);
        call->error->barrier = P11A_BARRIER_JAIL;
    } else {
        p11a_fail(call->error, P11A_ERR_UNAVAILABLE, "cannot reach the daemon at %s: %s; %s", sockets,
                  P11A_UNCANCELLED(strerror_r(cause, text, sizeof text)),
                  cause == EMFILE || cause == ENFILE ? "raise this process's limit on open files"
                                                     : "start `p11accel serve`, or set P11ACCEL_SOCKET to its socket");
    }
    return false;
}

static bool dial(struct p11a_call *call)
{
    int cause = ENOENT;

    for (const char *path = p11a_settings()->sockets; *path; path += *path == ':') {
        size_t len = strcspn(path, ":");
        if (dial_path(call->conn, path, len))
            return true;
        if (cause == ENOENT) /* the least telling, as paths outside a chroot give it */
            cause = errno;
        path += len;
    }
    p11a_conn_close(call->conn);
    return unreachable(call, cause);
}

static bool has_alternative(const struct p11a_call *call)
{
    return call->options.never_wait || (call->options.has_fallback && p11a_fallback_allowed());
}

static bool greet(struct p11a_call *call)
{
    struct p11a_bytes body;
    struct p11a_welcome welcome;
    struct p11a_call greeting = *call;

    if (p11a_settings()->optional && has_alternative(call))
        p11a_call_hurry(&greeting, OPTIONAL_GREETING_MS);
    p11a_encode_hello(&call->conn->out, p11a_call_next_id(call), p11a_settings()->client);
    if (!p11a_exchange(&greeting, -1, &body))
        return false;
    if (!p11a_parse_welcome(body, &welcome))
        return p11a_conn_malformed(call->conn, call->error);
    p11a_pool_note_welcome(&welcome);
    call->conn->greeted = true;
    call->conn->advises = welcome.flags & P11A_FLAG_ADVISES;
    p11a_conn_send_notices(call->conn); /* what was missed is counted before what comes next */
    return true;
}

bool p11a_call_connect(struct p11a_call *call)
{
    struct p11a_waiter *waiter = call->options.waiter;

    if (p11a_settings()->inside_daemon)
        return p11a_fail(call->error, P11A_ERR_UNSUPPORTED, "the daemon cannot use its own client libraries");
    if (has_alternative(call) && p11a_pool_stalled())
        return p11a_fail(call->error, P11A_ERR_DEADLINE,
                         "the daemon at %s has stopped answering; see `p11accel status`", p11a_settings()->sockets);
    if (waiter && !p11a_waiter_enter(waiter, call->deadline))
        return p11a_fail(call->error, P11A_ERR_DEADLINE,
                         "timed out behind this process's other operations; see `p11accel status`");
    if (!call->conn)
        call->conn = p11a_pool_borrow();
    if (!call->conn)
        return p11a_fail(call->error, P11A_ERR_MEMORY, "out of memory");
    if (waiter)
        p11a_waiter_hold(waiter, call->conn);

    call->reused = p11a_conn_check(call->conn);
    return call->reused || (dial(call) && greet(call));
}

static void return_connection(struct p11a_call *call)
{
    if (call->options.waiter)
        p11a_waiter_hold(call->options.waiter, NULL);
    if (call->conn && call->conn->awaited)
        p11a_pool_return_stalled(call->conn);
    else if (call->conn)
        p11a_pool_return(call->conn);
    call->conn = NULL;
}

bool p11a_call_retry(struct p11a_call *call)
{
    /* On a connection that still stands it is the daemon's answer, and the daemon has done the waiting. */
    if (call->error->code != P11A_ERR_UNAVAILABLE || call->conn->greeted)
        return false;
    if (call->reused)
        return true;

    int64_t wake = p11a_now() + call->backoff_ms;
    if (has_alternative(call) || !p11a_daemon().seen || wake >= call->deadline)
        return false;
    return_connection(call);
    for (int64_t now; (now = p11a_now()) < wake;) {
        if (!call->options.waiter || !p11a_waiter_pause(call->options.waiter, -1, wake))
            P11A_UNCANCELLED(poll(NULL, 0, (int)(wake - now)));
    }
    if (call->backoff_ms < LONGEST_BACKOFF_MS)
        call->backoff_ms *= 2;
    return true;
}

void p11a_call_end(struct p11a_call *call)
{
    return_connection(call);
    if (call->options.waiter)
        p11a_waiter_leave(call->options.waiter);
}

bool p11a_connect_within(uint32_t ms, struct p11a_error *error)
{
    struct p11a_call call = p11a_call_start((struct p11a_options){.never_wait = true}, error);
    p11a_call_hurry(&call, ms);
    bool ok = p11a_call_connect(&call);
    /* An idle connection that has anything to read has been closed by the daemon. */
    if (ok && call.reused && p11a_readable(call.conn, 0)) {
        p11a_conn_close(call.conn);
        ok = p11a_call_connect(&call);
    }
    p11a_call_end(&call);
    return ok;
}

bool p11a_connect(struct p11a_error *error)
{
    return p11a_connect_within(UINT32_MAX, error);
}
