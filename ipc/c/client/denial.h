/*
 * Tells a moment of "permission denied", as when systemd makes the socket anew,
 * from a refusal that is meant. Internal to the client, and thread-safe.
 * A child keeps what its parent knew.
 */
#ifndef P11A_DENIAL_H
#define P11A_DENIAL_H

#include <stdbool.h>

/* Notes that this user has opened the socket at path. */
void p11a_denial_end(const char *path);

/* Whether a denial of this user, just now, is still worth waiting out. */
bool p11a_denial_may_pass(void);

#endif
