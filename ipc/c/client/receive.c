#include "receive.h"
#include "cancel.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

bool p11a_conn_lost(struct p11a_conn *conn, struct p11a_error *error)
{
    p11a_conn_close(conn);
    return p11a_fail(error, P11A_ERR_UNAVAILABLE, "lost the connection to the daemon at %.*s; see its log",
                     (int)conn->path.len, (const char *)conn->path.data);
}

bool p11a_conn_malformed(struct p11a_conn *conn, struct p11a_error *error)
{
    p11a_conn_close(conn);
    return p11a_fail(error, P11A_ERR_FAILED, "malformed reply from %.*s; is it p11accel's socket?",
                     (int)conn->path.len, (const char *)conn->path.data);
}

bool p11a_receive_some(struct p11a_conn *conn, struct p11a_header *header, struct p11a_error *error)
{
    struct p11a_buffer *in = &conn->in;

    if (!p11a_buffer_reserve(in, P11A_HEADER_SIZE + (in->len < P11A_HEADER_SIZE ? 0 : header->length) - in->len)) {
        p11a_conn_close(conn);
        return p11a_fail(error, P11A_ERR_MEMORY, "out of memory");
    }
    ssize_t got = P11A_UNCANCELLED(recv(conn->fd, in->data + in->len, in->room - in->len, MSG_DONTWAIT));
    if (got <= 0)
        return (got < 0 && (errno == EAGAIN || errno == EINTR)) || p11a_conn_lost(conn, error);
    in->len += (size_t)got;

    if (in->len < P11A_HEADER_SIZE)
        return true;
    if (!p11a_parse_header(in->data, header) || header->id != conn->last_id ||
        header->type != (conn->awaited | P11A_REPLY_BIT) || in->len > P11A_HEADER_SIZE + header->length)
        return p11a_conn_malformed(conn, error);
    if (in->len == P11A_HEADER_SIZE + header->length)
        conn->awaited = 0;
    return true;
}

bool p11a_still_awaited(struct p11a_conn *conn)
{
    struct p11a_header header = {0};
    struct p11a_error unreported;

    /* Any other reply would carry a handle that nobody releases, or has no keys to keep. */
    bool droppable = conn->awaited == P11A_FRAME_OPERATE || conn->awaited == P11A_FRAME_ADVISE;
    if (!conn->awaited || conn->in.len > 0 || !p11a_conn_check(conn))
        return false;
    if (!droppable)
        return !p11a_readable(conn, 0);
    return p11a_receive_some(conn, &header, &unreported) && conn->in.len == 0;
}

bool p11a_readable(const struct p11a_conn *conn, int wait_ms)
{
    struct pollfd wanted = {.fd = conn->fd, .events = POLLIN};
    return P11A_UNCANCELLED(poll(&wanted, 1, wait_ms)) != 0;
}
