#include "jail.h"
#include "pool.h"

bool p11a_init(const char *client, struct p11a_error *error)
{
    if (!p11a_pool_init(error))
        return false;
    p11a_jail_note_root();
    p11a_lock();
    bool ok = p11a_settings_load_locked(client, error);
    p11a_unlock();
    return ok;
}
