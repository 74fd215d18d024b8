#include "receive.h"

#include <errno.h>
#include <sys/socket.h>

enum progress p11a_receive_some(struct p11a_conn *conn, int flags, struct p11a_header *header)
{
    struct p11a_buffer *in = &conn->in;

    if (!p11a_buffer_reserve(in, P11A_HEADER_SIZE + (in->len < P11A_HEADER_SIZE ? 0 : header->length) - in->len))
        return NO_MEMORY;
    ssize_t got = recv(conn->fd, in->data + in->len, in->room - in->len, flags);
    if (got <= 0)
        return got < 0 && (errno == EAGAIN || errno == EINTR) ? INCOMPLETE : LOST;
    in->len += (size_t)got;

    if (in->len < P11A_HEADER_SIZE)
        return INCOMPLETE;
    if (!p11a_parse_header(in->data, header) || header->id != conn->last_id ||
        header->type != (conn->awaited | P11A_REPLY_BIT) || in->len > P11A_HEADER_SIZE + header->length)
        return GARBLED;
    if (in->len < P11A_HEADER_SIZE + header->length)
        return INCOMPLETE;
    conn->awaited = 0;
    return COMPLETE;
}

void p11a_abandon(struct p11a_conn *conn)
{
    struct p11a_header header = {0};

    /* Any other reply would carry a handle that nobody releases. */
    if (conn->awaited == P11A_FRAME_OPERATE && conn->in.len == 0 && p11a_conn_check(conn))
        p11a_receive_some(conn, MSG_DONTWAIT, &header);
    p11a_pool_return(conn);
}
