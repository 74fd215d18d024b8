/* Tells a socket that a chroot hides from one that is missing. Internal to the client, and thread-safe. */
#ifndef P11A_JAIL_H
#define P11A_JAIL_H

#include <stdbool.h>

/* Notes that the settings' paths are meant for the present root folder: at load, and when one has worked. */
void p11a_jail_note_root(void);

/* Whether the root folder has changed since. */
bool p11a_jailed(void);

#endif
