/* Reading a reply, for the connection's borrower. Internal to the client. */
#ifndef P11A_RECEIVE_H
#define P11A_RECEIVE_H

#include "pool.h"

/* Each closes a connection that was lost, or whose reply did not parse, and fails. */
bool p11a_conn_lost(struct p11a_conn *conn, struct p11a_error *error);
bool p11a_conn_malformed(struct p11a_conn *conn, struct p11a_error *error);

/*
 * Reads once towards the awaited reply, and clears conn->awaited if that completes it.
 * *header is that of what has been read so far. A failure closes the connection.
 */
bool p11a_receive_some(struct p11a_conn *conn, int flags, struct p11a_header *header, struct p11a_error *error);

/* Returns the connection of a call that will never go on, keeping it open if its reply is there. */
void p11a_abandon(struct p11a_conn *conn);

#endif
