/* The algorithms that one load of the provider offers, operation by operation. */
#ifndef P11A_PROVIDER_OFFER_H
#define P11A_PROVIDER_OFFER_H

#include "key.h"

/* Whether keys of this kind are ours. Thread-safe. */
bool p11a_offers_kind(const struct p11a_kind *kind);

/*
 * Makes the list for an operation, which ends in an empty row; or returns NULL, if
 * memory runs out. Call it after p11a_kinds_start, on one thread at a time. The caller frees it.
 */
OSSL_ALGORITHM *p11a_make_offer(int operation);

#endif
