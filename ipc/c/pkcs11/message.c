/* Signatures of a whole message: Ed25519 and ML-DSA. */
#include "operation.h"

/* The daemon hashes an ML-DSA message that is too long to send, and then signs that. */
static CK_RV feed_mu(struct p11m_operation *operation, struct p11a_bytes input, bool final, uint8_t mu[P11A_MU_SIZE])
{
    struct p11a_request request = operation->request;
    struct p11a_result result = {.output = mu, .room = P11A_MU_SIZE};
    struct p11a_error error;
    bool ok = true;

    request.verb = P11A_PREHASH;
    request.size = 0;
    if (!operation->stream)
        ok = p11a_stream_open(operation->key, &request, (struct p11a_options){0}, &operation->stream, &error);
    if (ok && operation->pending.len)
        ok = p11a_stream_update(operation->stream, p11a_buffer_bytes(&operation->pending), false, &result, &error);
    p11a_buffer_clear(&operation->pending);
    ok = ok && p11a_stream_update(operation->stream, input, final, &result, &error);
    if (ok && final && result.len != P11A_MU_SIZE)
        ok = p11a_fail(&error, P11A_ERR_FAILED, "the daemon sent a mu of %zu bytes", result.len);
    return ok ? CKR_OK : p11m_failure(P11A_PREHASH, &error);
}

/* Takes the step's input. After the last, the request has what is to be signed. */
static CK_RV take_input(struct p11m_operation *operation, const struct p11m_step *step, struct p11a_request *request,
                        uint8_t mu[P11A_MU_SIZE])
{
    const struct p11a_algorithm_info *info = &p11a_algorithms[request->algorithm];
    struct p11a_buffer *pending = &operation->pending;
    bool fits = step->input.len <= P11A_MAX_MESSAGE - pending->len;

    if (!fits && operation->kind == P11M_VERIFY)
        return p11m_tell(CKR_DATA_LEN_RANGE, "the daemon verifies an %s message of at most %d bytes: verify this one on the host",
                         info->name, P11A_MAX_MESSAGE);
    if (!fits && !info->takes_mu)
        return p11m_tell(CKR_DATA_LEN_RANGE, "an %s message has at most %d bytes: sign its digest, or use an ML-DSA key",
                         info->name, P11A_MAX_MESSAGE);
    if (!fits || (operation->stream && step->final)) {
        request->input = (struct p11a_bytes){mu, P11A_MU_SIZE};
        request->hash = P11A_HASH_MU;
        request->extra = (struct p11a_bytes){0};
        return feed_mu(operation, step->input, step->final, mu);
    }
    request->input = step->input;
    if (pending->len || !step->final) {
        p11a_buffer_append(pending, step->input);
        request->input = p11a_buffer_bytes(pending);
    }
    return pending->failed ? CKR_HOST_MEMORY : CKR_OK;
}

CK_RV p11m_message_step(struct p11m_operation *operation, const struct p11m_step *step)
{
    struct p11a_request request = operation->request;
    size_t width = operation->object->width;
    bool verifying = operation->kind == P11M_VERIFY;
    uint8_t mu[P11A_MU_SIZE];
    CK_RV rv;

    if (step->final && verifying && step->signature.len != width)
        return CKR_SIGNATURE_LEN_RANGE;
    if (step->final && !verifying && !p11m_has_room(step->output, step->output_len, width, &rv))
        return rv;
    rv = take_input(operation, step, &request, mu);
    if (rv != CKR_OK || !step->final)
        return rv;
    request.tag = step->signature;
    return p11m_operate_exactly(operation->key, &request, step->output, verifying ? 0 : width);
}
