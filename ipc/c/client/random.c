#include "client.h"

bool p11a_random(uint8_t *output, size_t len)
{
    struct p11a_error unreported;

    for (size_t done = 0; done < len;) {
        size_t size = len - done < P11A_MAX_RANDOM ? len - done : P11A_MAX_RANDOM;
        const struct p11a_request request = {.algorithm = P11A_RAND, .verb = P11A_GENERATE, .size = (int32_t)size};
        struct p11a_result result = {.output = output + done, .room = size};

        if (!p11a_operate_with(NULL, &request, &result, (struct p11a_options){.never_wait = true}, &unreported) ||
            result.len != size) {
            p11a_count_fallback(P11A_RAND, P11A_GENERATE);
            return false;
        }
        done += size;
    }
    return true;
}
