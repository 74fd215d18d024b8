/* Which listeners may be given secrets. */
#include "call.h"
#include "process.h"

#include <stdatomic.h>

/* Loading looks for that user in /etc/passwd. The name service is asked only when it matters, and once. */
static bool is_service_user(uint32_t user)
{
    enum { NOT_ASKED = -2, NONE = -1 };
    static _Atomic int64_t service_user = NOT_ASKED;
    uint32_t found;

    if (service_user == NOT_ASKED)
        service_user = p11a_find_user(P11A_SERVICE_USER, &found) ? (int64_t)found : NONE;
    return service_user == user;
}

bool p11a_call_check_peer(struct p11a_call *call)
{
    const struct p11a_settings *settings = p11a_settings();
    const struct p11a_conn *conn = call->conn;
    const int len = (int)conn->path.len;
    const char *path = (const char *)conn->path.data;

    bool trusted = conn->peer == 0 || (conn->peer == conn->user && !conn->peer_is_hidden);
    for (size_t i = 0; i < settings->trusted_count; i++)
        trusted |= conn->peer == settings->trusted[i];
    if (trusted)
        return true;
    if (conn->peer_is_hidden)
        return p11a_fail(call->error, P11A_ERR_DENIED,
                         "%.*s is served from outside this process's user namespace, so it could be anyone's and gets "
                         "no keys or data; map the daemon's user into the namespace, or use a named key",
                         len, path);
    if (conn->peer == P11A_OVERFLOW_USER)
        return p11a_fail(call->error, P11A_ERR_DENIED,
                         "%.*s is served by user %u, which stands for any unknown user and gets no keys or data; "
                         "run the daemon as the user " P11A_SERVICE_USER ", in this process's user namespace",
                         len, path, (unsigned)conn->peer);
    return is_service_user(conn->peer) ||
           p11a_fail(call->error, P11A_ERR_DENIED,
                     "%.*s is served by user %u, who is not trusted with keys or data; "
                     "if that is the daemon's user, add it to P11ACCEL_TRUST",
                     len, path, (unsigned)conn->peer);
}
