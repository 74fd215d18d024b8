/*
 * One call of the public API, on a borrowed connection. Internal to the client,
 * and used by one thread at a time. Every call has this shape:
 *
 *     struct p11a_call call = p11a_call_start(options, error);
 *     do
 *         ok = p11a_call_connect(&call) && attempt(&call);
 *     while (!ok && p11a_call_retry(&call));
 *     p11a_call_end(&call);
 */
#ifndef P11A_CALL_H
#define P11A_CALL_H

#include "exchange.h"

struct p11a_call p11a_call_start(struct p11a_options options, struct p11a_error *error);
void p11a_call_hurry(struct p11a_call *call, uint32_t ms); /* ends it within ms from now, if that is sooner */
bool p11a_call_connect(struct p11a_call *call);
bool p11a_call_retry(struct p11a_call *call); /* whether to try again after a failure, having waited */
void p11a_call_end(struct p11a_call *call);

/* Fails unless the listener may be given secrets, and believed. */
bool p11a_call_check_peer(struct p11a_call *call);

/* Places a request's input, in shared memory if it is large. */
bool p11a_place_input(struct p11a_call *call, enum p11a_algorithm algorithm, struct p11a_bytes input,
                      struct p11a_payload *payload);

/* Exchanges an Operate or Update, and appends its output to *result. */
bool p11a_exchange_payload(struct p11a_call *call, const struct p11a_payload *payload, struct p11a_result *result);

/* Gets the handle on this connection of key, or 0 for NULL, having checked the peer if request needs it. */
bool p11a_key_bind(struct p11a_call *call, struct p11a_key *key, const struct p11a_request *request, uint32_t *handle);

#endif
