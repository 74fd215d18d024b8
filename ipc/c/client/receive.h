/* Reading a reply, for the connection's borrower. Internal to the client. */
#ifndef P11A_RECEIVE_H
#define P11A_RECEIVE_H

#include "pool.h"

/* Each closes a connection that was lost, or whose reply did not parse, and fails. */
bool p11a_conn_lost(struct p11a_conn *conn, struct p11a_error *error);
bool p11a_conn_malformed(struct p11a_conn *conn, struct p11a_error *error);

/*
 * Reads once, without waiting, towards the awaited reply, and clears conn->awaited if that completes it.
 * *header is that of what has been read so far. A failure closes the connection.
 */
bool p11a_receive_some(struct p11a_conn *conn, struct p11a_header *header, struct p11a_error *error);

/*
 * For the connection of a call that will never go on: whether the daemon is still
 * silent on it. A reply that has come is dropped, so that the pool can keep it open.
 */
bool p11a_still_awaited(struct p11a_conn *conn);

/* Whether there is anything to read, or the daemon has hung up, within that time. A signal ends the wait with true. */
bool p11a_readable(const struct p11a_conn *conn, int wait_ms);

#endif
