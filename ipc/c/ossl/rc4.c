#include "bulk.h"

bool p11a_rc4_update(struct p11a_stream **stream, bool encrypt, struct p11a_bytes key, struct p11a_bytes input,
                     uint8_t *output, struct p11a_error *error)
{
    struct p11a_result result = {.output = output, .room = input.len};

    if (!*stream) {
        const struct p11a_request request = {
            .algorithm = P11A_RC4, .verb = encrypt ? P11A_ENCRYPT : P11A_DECRYPT, .secret = key};
        if (!p11a_ossl_open_stream(&request, stream, error))
            return false;
    }
    if (!p11a_stream_update(*stream, input, false, &result, error))
        return false;
    return result.len == input.len ||
           p11a_fail(error, P11A_ERR_FAILED, "RC4 gave %zu bytes for %zu", result.len, input.len);
}
