#include "receive.h"

#include <errno.h>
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

bool p11a_receive_some(struct p11a_conn *conn, int flags, struct p11a_header *header, struct p11a_error *error)
{
    struct p11a_buffer *in = &conn->in;

    if (!p11a_buffer_reserve(in, P11A_HEADER_SIZE + (in->len < P11A_HEADER_SIZE ? 0 : header->length) - in->len)) {
        p11a_conn_close(conn);
        return p11a_fail(error, P11A_ERR_MEMORY, "out of memory");
    }
    ssize_t got = recv(conn->fd, in->data + in->len, in->room - in->len, flags);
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

void p11a_abandon(struct p11a_conn *conn)
{
    struct p11a_header header = {0};
    struct p11a_error unreported;

    /* Any other reply would carry a handle that nobody releases. */
    if (conn->awaited == P11A_FRAME_OPERATE && conn->in.len == 0 && p11a_conn_check(conn))
        p11a_receive_some(conn, MSG_DONTWAIT, &header, &unreported);
    p11a_pool_return(conn);
}
