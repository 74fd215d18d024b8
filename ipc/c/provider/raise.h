/* Our errors on OpenSSL's queue. Thread-safe. */
#ifndef P11A_PROVIDER_RAISE_H
#define P11A_PROVIDER_RAISE_H

#include "client/client.h"

/* Puts a message on the host's error queue and returns false. */
bool p11a_raise(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool p11a_raise_error(const struct p11a_error *error);

/* Raises one of the default provider's PROV_R_ reasons, for a fault that programs tell by its code. Returns false. */
bool p11a_raise_reason(int reason);

/* p11a_raise_error for a key that cannot be loaded, and on stderr too: HAProxy never prints the queue. */
bool p11a_raise_and_tell(const struct p11a_error *error);

#endif
