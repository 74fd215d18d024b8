#include "jail.h"
#include "pool.h"

#include <sys/stat.h>

/* Guarded by the lock. */
static struct stat known_root;

void p11a_jail_note_root(void)
{
    struct stat root;

    if (stat("/", &root) != 0)
        return;
    p11a_lock();
    known_root = root;
    p11a_unlock();
}

bool p11a_jailed(void)
{
    struct stat root;

    if (stat("/", &root) != 0)
        return false;
    p11a_lock();
    bool changed = root.st_dev != known_root.st_dev || root.st_ino != known_root.st_ino;
    p11a_unlock();
    return changed;
}
