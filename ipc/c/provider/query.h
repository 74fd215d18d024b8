/* Digests for the host's use: from the program's providers and under its policy, but never ours. Thread-safe. */
#ifndef P11A_PROVIDER_QUERY_H
#define P11A_PROVIDER_QUERY_H

#include "host.h"

/*
 * Copies a list of properties without the clauses that hold either word, and adds
 * one. NULL when out of memory. The caller frees the result, with free.
 */
char *p11a_rewrite_properties(const char *properties, const char *const dropped[2], const char *added);

/* The program's property query, which may be NULL, as the host must see it. Owned as above. */
char *p11a_host_query(const char *query);

/* The wire's number for a digest, or P11A_HASH_NONE. It raises no error. */
enum p11a_hash p11a_host_hash(const struct p11a_host *host, const char *name, const char *query);

#endif
