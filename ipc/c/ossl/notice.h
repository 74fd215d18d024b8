/*
 * What the OpenSSL libraries say on stderr about fallbacks, and how seldom. A process and
 * those that it forks speak as one, since many servers fork for each connection. Thread-safe.
 */
#ifndef P11A_NOTICE_H
#define P11A_NOTICE_H

#include "../client/client.h"

/* Call this at load, before the host can fork. */
void p11a_notices_start(void);

/* Says why the daemon cannot be used: once for each outage, and once in all for a jail. */
void p11a_notice_outage(const struct p11a_error *error);

/* Ends an outage. */
void p11a_notice_success(void);

/* Says what and why, once for each algorithm. */
void p11a_notice_declined(enum p11a_algorithm algorithm, const char *what, const char *why);

#endif
