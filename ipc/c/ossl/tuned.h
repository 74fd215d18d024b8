/* The half of `offload: when-faster` that only the program knows: how its own OpenSSL was built. Thread-safe. */
#ifndef P11A_TUNED_H
#define P11A_TUNED_H

#include "../client/client.h"

/* Whether it has code of its own for this curve, or AVX-512 IFMA code for RSA of this size. */
bool p11a_host_is_tuned(const struct p11a_own_work *work);

#endif
