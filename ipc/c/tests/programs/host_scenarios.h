/* A host for the ENGINE. It makes the ENGINE no default unless it says so, and so has OpenSSL to compare with. */
#ifndef P11A_HOST_SCENARIOS_H
#define P11A_HOST_SCENARIOS_H

#include "check.h"

#include <openssl/engine.h>
#include <openssl/err.h>
#include <stdbool.h>

extern ENGINE *engine;

/* Whether an error on the queue says this. It empties the queue. */
bool error_says(const char *text);

void ciphers(void), gcm(void), records(void), digests(void), uncopyable(void), hmacs(void), bulk_outage(void);
void keys(void), defaults(void), outage(void), forbidden(void), jobs(void), abandoned_jobs(void), patient_jobs(void);
void digest_gap(void), failed_copy(void), flapping(void);
void follows_reloads(void), keeps_through_outages(void), cancelled(void), jailed_children(void), unpads_as_host(void);

#endif
