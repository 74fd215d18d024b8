/* A libFuzzer target: NAME=VALUE from openssl.cnf, which the environment's settings share a parser with. */
#include "client/client.h"

#include <stdlib.h>
#include <string.h>

static void require(bool fact)
{
    if (!fact)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    char *name = strndup((const char *)data, len), *value = strchr(name, '=');
    const struct p11a_settings *now = p11a_settings();
    struct p11a_settings before;
    struct p11a_error error = {0};

    memcpy(&before, now, sizeof before);
    if (value) {
        *value++ = '\0';
        if (!p11a_configure(name, value, &error))
            require(error.message[0] && memcmp(&before, now, sizeof before) == 0);
    }
    require(now->sockets[0] && memchr(now->sockets, '\0', sizeof now->sockets) && !strstr(now->sockets, "::"));
    require(now->timeout_ms >= 1 && now->timeout_ms <= 3600 * 1000);
    require(now->trusted_count <= P11A_MAX_TRUSTED);
    free(name);
    return 0;
}
