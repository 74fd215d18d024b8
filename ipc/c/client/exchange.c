#include "exchange.h"
#include "cancel.h"
#include "waiter.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

enum {
    /* The daemon's own word on a missed deadline says more than ours, so it is given time to arrive. */
    GRACE_MS = 200,
    TYPE_OFFSET = 8,
};

uint32_t p11a_call_next_id(struct p11a_call *call)
{
    return call->conn->last_id = call->conn->last_id % UINT32_MAX + 1;
}

uint32_t p11a_call_time_left(const struct p11a_call *call)
{
    int64_t left = call->deadline - p11a_now();
    return left > 0 ? (uint32_t)left : 1;
}

static bool timed_out(struct p11a_call *call)
{
    return p11a_fail(call->error, P11A_ERR_DEADLINE,
                     "the daemon at %.*s did not answer within %u ms; see `p11accel status`%s",
                     (int)call->conn->path.len, (const char *)call->conn->path.data, (unsigned)call->allowed_ms,
                     call->hurried ? "" : ", or raise P11ACCEL_TIMEOUT");
}

static ssize_t send_some(int fd, uint8_t *data, size_t len, int descriptor)
{
    if (descriptor < 0)
        return send(fd, data, len, MSG_DONTWAIT | MSG_NOSIGNAL);

    _Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof descriptor)] = {0};
    struct msghdr message = {
        .msg_iov = &(struct iovec){data, len},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *rights =
        (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    return sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* A coroutine's requests are far smaller than a socket's buffer, so this never has to pause. */
static bool send_request(struct p11a_call *call, int descriptor)
{
    struct p11a_conn *conn = call->conn;
    struct pollfd room = {.fd = conn->fd, .events = POLLOUT};

    if (conn->out.failed)
        return p11a_fail(call->error, P11A_ERR_MEMORY, "out of memory");
    if (conn->out.len > P11A_HEADER_SIZE + P11A_MAX_REQUEST)
        return p11a_fail(call->error, P11A_ERR_UNSUPPORTED, "a request of %zu bytes is over the limit of %d",
                         conn->out.len, P11A_MAX_REQUEST);
    conn->awaited = conn->out.data[TYPE_OFFSET];

    for (size_t done = 0; done < conn->out.len;) {
        ssize_t sent =
            P11A_UNCANCELLED(send_some(conn->fd, conn->out.data + done, conn->out.len - done, done ? -1 : descriptor));
        if (sent >= 0)
            done += (size_t)sent;
        else if (errno == EPIPE && conn->awaited == P11A_FRAME_HELLO)
            break; /* the daemon may have left its reason for refusing us */
        else if (errno != EAGAIN && errno != EINTR)
            return p11a_conn_lost(conn, call->error);
        else if (p11a_now() >= call->deadline)
            return timed_out(call);
        else
            P11A_UNCANCELLED(poll(&room, 1, (int)p11a_call_time_left(call)));
    }
    return true;
}

static bool receive_reply(struct p11a_call *call, struct p11a_header *header)
{
    struct p11a_conn *conn = call->conn;
    struct p11a_waiter *waiter = call->options.waiter;
    const int64_t give_up = call->deadline + (call->hurried ? 0 : GRACE_MS);

    for (;;) {
        /* Not in recv, which Linux would also wake, for nothing, when the daemon reads the request. */
        if (!waiter || !p11a_waiter_pause(waiter, conn->fd, give_up)) {
            int64_t left = give_up - p11a_now();
            p11a_readable(conn, left < 1 ? 1 : left < INT_MAX ? (int)left : INT_MAX);
        }
        size_t before = conn->in.len;
        if (!p11a_receive_some(conn, header, call->error))
            return false;
        if (!conn->awaited)
            return true;
        /* A reply that is arriving is given longer, since it may be this process that was slow. */
        if (p11a_now() >= give_up + (conn->in.len > before ? GRACE_MS : 0))
            return timed_out(call);
    }
}

bool p11a_exchange(struct p11a_call *call, int descriptor, struct p11a_bytes *body)
{
    struct p11a_conn *conn = call->conn;
    struct p11a_header header = {0};

    p11a_buffer_clear(&conn->in);
    bool sent = send_request(call, descriptor);
    p11a_buffer_clear(&conn->out);
    if (!sent || !receive_reply(call, &header))
        return false;

    *body = (struct p11a_bytes){conn->in.data + P11A_HEADER_SIZE, header.length};
    if (header.status == 0)
        return true;
    enum p11a_code code = header.status < P11A_CODE_END ? header.status : P11A_ERR_FAILED;
    return p11a_fail(call->error, code, "%.*s", (int)body->len, (const char *)body->data);
}
