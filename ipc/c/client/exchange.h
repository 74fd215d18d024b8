/* One request and its reply, within a call. Internal to the client, and used by one thread at a time. */
#ifndef P11A_EXCHANGE_H
#define P11A_EXCHANGE_H

#include "receive.h"

struct p11a_call {
    struct p11a_options options;
    struct p11a_error *error;
    int64_t deadline;
    uint32_t allowed_ms; /* from its start to the deadline */
    bool hurried;        /* so a late reply gets no grace */
    struct p11a_conn *conn;
    bool reused; /* conn was open before this attempt, so it may lead to a daemon long gone */
    int backoff_ms;
};

/* For a request's id and timeout fields. */
uint32_t p11a_call_next_id(struct p11a_call *call);
uint32_t p11a_call_time_left(const struct p11a_call *call);

/*
 * Sends the one frame in conn->out, with a descriptor unless that is -1, and
 * waits for its reply. *body is valid until the next exchange or the call's end.
 */
bool p11a_exchange(struct p11a_call *call, int descriptor, struct p11a_bytes *body);

#endif
