/*
 * The daemon's word on which work with transparent keys is not worth the trip.
 * Internal to the client, and thread-safe. A child keeps what its parent heard.
 */
#ifndef P11A_ADVICE_H
#define P11A_ADVICE_H

#include "call.h"

/* As p11a_keeps, for a call that has connected, and so waits as it would for the work. */
bool p11a_advice_consult(struct p11a_call *call, const struct p11a_own_work *work, bool *keep);

#endif
