/* Digests and HMAC. */
#include "operation.h"

#include <string.h>

CK_RV p11m_hash(struct p11m_operation *operation, struct p11a_bytes input, bool final, uint8_t output[P11A_MAX_DIGEST])
{
    const struct p11m_mechanism *mechanism = operation->mechanism;
    struct p11a_buffer *pending = &operation->pending;
    struct p11a_key *key = mechanism->digest ? NULL : operation->key;
    /* The hash inside a signature is no work of its own, so it needs no provider and no verdict. */
    struct p11a_request inner = {.algorithm = mechanism->digest, .verb = p11a_daemon().prehashes ? P11A_PREHASH : P11A_DIGEST};
    struct p11a_request request = mechanism->digest ? inner : operation->request;
    size_t size = p11a_algorithm_info(request.algorithm)->digest_size;

    if (input.len <= P11M_GATHER - pending->len && (!final || pending->len)) {
        p11a_buffer_append(pending, input);
        if (pending->failed || !final)
            return pending->failed ? CKR_HOST_MEMORY : CKR_OK;
        input.len = 0;
    }
    if (final && !operation->stream && (!pending->len || !input.len) && input.len <= P11A_MAX_INPUT) {
        request.input = pending->len ? p11a_buffer_bytes(pending) : input;
        return p11m_operate_exactly(key, &request, output, size);
    }

    struct p11a_result result = {.output = output, .room = size};
    struct p11a_error error;
    bool ok = true;
    if (!operation->stream)
        ok = p11a_stream_open(key, &request, (struct p11a_options){0}, &operation->stream, &error);
    if (ok && pending->len)
        ok = p11a_stream_update(operation->stream, p11a_buffer_bytes(pending), false, &result, &error);
    p11a_buffer_clear(pending);
    if (ok && !final && input.len < P11M_GATHER)
        return p11m_hash(operation, input, false, output);
    if (ok)
        ok = p11a_stream_update(operation->stream, input, final, &result, &error);
    if (ok && final && result.len != size)
        ok = p11a_fail(&error, P11A_ERR_FAILED, "the daemon sent a digest of %zu bytes", result.len);
    return ok ? CKR_OK : p11m_failure(P11A_DIGEST, &error);
}

static bool equal_in_constant_time(const uint8_t *a, const uint8_t *b, size_t len)
{
    volatile uint8_t difference = 0;

    for (size_t i = 0; i < len; i++)
        difference |= a[i] ^ b[i];
    return difference == 0;
}

CK_RV p11m_digest_step(struct p11m_operation *operation, const struct p11m_step *step)
{
    size_t size = p11a_algorithm_info(operation->request.algorithm)->digest_size;
    bool verifying = operation->kind == P11M_VERIFY;
    uint8_t digest[P11A_MAX_DIGEST];
    CK_RV rv;

    if (step->output_len && !p11m_has_room(step->output, step->output_len, size, &rv))
        return rv;
    if (step->final && verifying && step->signature.len != size)
        return CKR_SIGNATURE_LEN_RANGE;
    rv = p11m_hash(operation, step->input, step->final, digest);
    if (rv == CKR_OK && step->final && verifying)
        rv = equal_in_constant_time(digest, step->signature.data, size) ? CKR_OK : CKR_SIGNATURE_INVALID;
    else if (rv == CKR_OK && step->final)
        memcpy(step->output, digest, size);
    explicit_bzero(digest, sizeof digest);
    return rv;
}
