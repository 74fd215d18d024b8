/* What the client knows of the process that hosts it, and of users. Internal to the client, and thread-safe. */
#ifndef P11A_PROCESS_H
#define P11A_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

/* How every user appears who has no number in the caller's user namespace. */
enum { P11A_OVERFLOW_USER = 65534 };

/* Whether this is that program: by the file's name, or by its whole path if name has a slash. */
bool p11a_program_is(const char *name);

/* Whether some users are known to have no number here, so that P11A_OVERFLOW_USER may be anyone. */
bool p11a_users_are_hidden(void);

/* Finds a user by name or number. The name service that it asks may open sockets, and wait. */
bool p11a_find_user(const char *name, uint32_t *uid);

/* Finds a user by name in /etc/passwd alone. */
bool p11a_find_local_user(const char *name, uint32_t *uid);

#endif
