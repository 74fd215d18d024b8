/* Reading a reply, for the connection's borrower. Internal to the client. */
#ifndef P11A_RECEIVE_H
#define P11A_RECEIVE_H

#include "pool.h"

enum progress { COMPLETE, INCOMPLETE, LOST, GARBLED, NO_MEMORY };

/* Reads once towards the awaited reply. *header is that of what has been read so far. */
enum progress p11a_receive_some(struct p11a_conn *conn, int flags, struct p11a_header *header);

/* Returns the connection of a call that will never go on, keeping it open if its reply is there. */
void p11a_abandon(struct p11a_conn *conn);

#endif
