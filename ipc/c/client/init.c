#include "pool.h"

enum p11a_status p11a_init(const char *client, struct p11a_error *error)
{
    enum p11a_status status = p11a_pool_init(error);
    if (status != P11A_OK)
        return status;
    p11a_lock();
    status = p11a_settings_load_locked(client, error);
    p11a_unlock();
    return status;
}
