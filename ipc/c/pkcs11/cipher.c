/*
 * Ciphers. For ECB, CBC and CTR the module keeps the IV, so that each part is a
 * request of its own: nothing is held in the daemon, and a restart loses nothing.
 */
#include "operation.h"

#include <string.h>

enum { SLICE = 1 << 20 };

/* Runs input without padding, and moves iv on past its whole blocks. output may be input. */
static CK_RV run_chained(const struct p11m_operation *operation, struct p11a_bytes input, uint8_t *output,
                         uint8_t iv[P11A_MAX_BLOCK])
{
    struct p11a_request request = operation->request;
    const struct p11a_algorithm_info *info = p11a_algorithm_info(request.algorithm);
    uint8_t last_input[P11A_MAX_BLOCK];
    size_t block = info->block_size;

    request.padding = P11A_PAD_NONE;
    request.iv.data = iv;
    for (size_t done = 0, len; done < input.len; done += len) {
        len = input.len - done < SLICE ? input.len - done : SLICE;
        request.input = (struct p11a_bytes){input.data + done, len};
        bool chains_on_input = info->mode == P11A_MODE_CBC && operation->kind == P11M_DECRYPT;
        if (chains_on_input)
            memcpy(last_input, input.data + done + len - block, block);
        CK_RV rv = p11m_operate_exactly(operation->key, &request, output + done, len);
        if (rv != CKR_OK)
            return rv;
        if (info->mode == P11A_MODE_CBC)
            memcpy(iv, chains_on_input ? last_input : output + done + len - block, block);
        if (info->mode == P11A_MODE_CTR)
            p11a_advance_counter(iv, len / P11A_MAX_BLOCK);
    }
    return CKR_OK;
}

/* Copies what is pending and the step's input into *joined, with room for padding. The caller frees it. */
static CK_RV join(const struct p11m_operation *operation, const struct p11m_step *step, struct p11a_buffer *joined)
{
    p11a_buffer_reserve(joined, operation->pending.len + step->input.len + P11A_MAX_BLOCK);
    p11a_buffer_append(joined, p11a_buffer_bytes(&operation->pending));
    p11a_buffer_append(joined, step->input);
    return joined->failed ? CKR_HOST_MEMORY : CKR_OK;
}

/* Keeps the last len bytes of input for the next step. It comes before the output, which may overwrite them. */
static CK_RV hold_back(struct p11m_operation *operation, struct p11a_bytes input, size_t len)
{
    p11a_buffer_clear(&operation->pending);
    if (len)
        p11a_buffer_append(&operation->pending, (struct p11a_bytes){input.data + input.len - len, len});
    return operation->pending.failed ? CKR_HOST_MEMORY : CKR_OK;
}

/* The last step of CBC_PAD. It works on copies, since only the result says how much room decryption needs. */
static CK_RV finish_padded(const struct p11m_operation *operation, const struct p11m_step *step, size_t block)
{
    size_t total = operation->pending.len + step->input.len;
    bool encrypting = operation->kind == P11M_ENCRYPT;
    struct p11a_request request = operation->request;
    struct p11a_buffer data = {0};
    struct p11a_error error;
    uint8_t iv[P11A_MAX_BLOCK];
    CK_RV rv;

    if (!encrypting && (total == 0 || total % block))
        return p11m_wrong_length(operation);
    size_t most = encrypting ? total - total % block + block : total;
    if ((encrypting || !step->output) && !p11m_has_room(step->output, step->output_len, most, &rv))
        return rv;

    size_t leading = total ? (total - 1) / SLICE * SLICE : 0;
    memcpy(iv, operation->iv.data, block);
    rv = join(operation, step, &data);
    if (rv == CKR_OK)
        rv = run_chained(operation, (struct p11a_bytes){data.data, leading}, data.data, iv);
    if (rv == CKR_OK) {
        struct p11a_result result = {.output = data.data + leading, .room = most - leading};
        request.iv.data = iv;
        request.input = (struct p11a_bytes){data.data + leading, total - leading};
        data.len = most;
        if (p11a_operate(operation->key, &request, &result, &error))
            rv = p11m_deliver(step, (struct p11a_bytes){data.data, leading + result.len});
        else
            rv = p11m_failure(request.verb, &error);
    }
    p11a_buffer_free(&data);
    return rv;
}

static CK_RV block_step(struct p11m_operation *operation, const struct p11m_step *step, size_t block)
{
    size_t total = operation->pending.len + step->input.len, held = total % block;
    bool padded = operation->request.padding == P11A_PAD_PKCS7;
    struct p11a_bytes input = step->input;
    struct p11a_buffer joined = {0};
    CK_RV rv;

    if (step->final && padded)
        return finish_padded(operation, step, block);
    if (step->final && held)
        return p11m_wrong_length(operation);
    if (padded && operation->kind == P11M_DECRYPT && total && !held)
        held = block; /* it may be the one with the padding */
    if (!p11m_has_room(step->output, step->output_len, total - held, &rv))
        return rv;

    if (operation->pending.len) {
        rv = join(operation, step, &joined);
        input = p11a_buffer_bytes(&joined);
    }
    if (rv == CKR_OK)
        rv = hold_back(operation, input, held);
    if (rv == CKR_OK)
        rv = run_chained(operation, (struct p11a_bytes){input.data, total - held}, step->output, operation->iv.data);
    p11a_buffer_free(&joined);
    return rv;
}

/* What is pending has been answered already. It is sent again only to bring the keystream to its place. */
static CK_RV counter_step(struct p11m_operation *operation, const struct p11m_step *step)
{
    size_t skipped = operation->pending.len, len = step->input.len;
    struct p11a_bytes input = step->input;
    struct p11a_buffer joined = {0};
    CK_RV rv;

    if (len > operation->counter_room)
        return p11m_tell(p11m_wrong_length(operation), "the CTR counter would wrap: give it more bits, or start it lower");
    if (!p11m_has_room(step->output, step->output_len, len, &rv) || len == 0)
        return rv;
    operation->counter_room -= len;

    if (skipped) {
        rv = join(operation, step, &joined);
        input = p11a_buffer_bytes(&joined);
    }
    if (rv == CKR_OK)
        rv = hold_back(operation, input, input.len % P11A_MAX_BLOCK);
    if (rv == CKR_OK)
        rv = run_chained(operation, input, skipped ? joined.data : step->output, operation->iv.data);
    if (rv == CKR_OK && skipped)
        memcpy(step->output, joined.data + skipped, len);
    p11a_buffer_free(&joined);
    return rv;
}

/* GCM goes to the daemon whole, so that no plaintext is released before its tag verifies. */
static CK_RV gcm_step(struct p11m_operation *operation, const struct p11m_step *step)
{
    struct p11a_request request = operation->request;
    bool encrypting = operation->kind == P11M_ENCRYPT;
    size_t tag_in = encrypting ? 0 : (size_t)request.size, tag_out = (size_t)request.size - tag_in;
    struct p11a_buffer *pending = &operation->pending;
    struct p11a_error error;
    CK_RV rv;

    if (step->input.len > P11A_MAX_INPUT + tag_in - pending->len)
        return p11m_tell(p11m_wrong_length(operation), "GCM takes at most %d MiB: split the message", P11A_MAX_INPUT >> 20);
    size_t total = pending->len + step->input.len;
    if (step->final && total < tag_in)
        return p11m_wrong_length(operation);
    if (!p11m_has_room(step->output, step->output_len, step->final ? total - tag_in + tag_out : 0, &rv))
        return rv;

    request.input = step->input;
    if (!step->final || pending->len) {
        p11a_buffer_append(pending, step->input);
        if (pending->failed || !step->final)
            return pending->failed ? CKR_HOST_MEMORY : CKR_OK;
        request.input = p11a_buffer_bytes(pending);
    }
    if (!encrypting) {
        request.input.len -= tag_in;
        request.tag = (struct p11a_bytes){request.input.data + request.input.len, tag_in};
        request.size = 0;
    }
    struct p11a_result result = {.output = step->output, .room = request.input.len};
    bool ok = p11a_operate(operation->key, &request, &result, &error);
    if (ok && (result.len != request.input.len || result.tag_len != tag_out))
        ok = p11a_fail(&error, P11A_ERR_FAILED, "the daemon sent GCM output of the wrong length");
    if (ok)
        memcpy(step->output + result.len, result.tag, tag_out);
    return ok ? CKR_OK : p11m_failure(request.verb, &error);
}

static CK_RV stream_step(struct p11m_operation *operation, const struct p11m_step *step)
{
    struct p11a_result result = {.output = step->output, .room = step->input.len};
    struct p11a_request request = operation->request;
    bool ok = true;
    struct p11a_error error;
    CK_RV rv;

    if (!p11m_has_room(step->output, step->output_len, step->input.len, &rv))
        return rv;
    if (step->final && !operation->stream && step->input.len <= P11A_MAX_INPUT) {
        request.input = step->input;
        return p11m_operate_exactly(operation->key, &request, step->output, step->input.len);
    }
    if (!operation->stream)
        ok = p11a_stream_open(operation->key, &request, (struct p11a_options){0}, &operation->stream, &error);
    if (ok)
        ok = p11a_stream_update(operation->stream, step->input, step->final, &result, &error);
    *step->output_len = result.len;
    return ok ? CKR_OK : p11m_failure(request.verb, &error);
}

CK_RV p11m_cipher_step(struct p11m_operation *operation, const struct p11m_step *step)
{
    const struct p11a_algorithm_info *info = p11a_algorithm_info(operation->request.algorithm);

    switch (info->mode) {
    case P11A_MODE_GCM:
        return gcm_step(operation, step);
    case P11A_MODE_CTR:
        return counter_step(operation, step);
    case P11A_MODE_STREAM:
        return stream_step(operation, step);
    case P11A_MODE_ECB:
    case P11A_MODE_CBC:
        return block_step(operation, step, info->block_size);
    default:
        return CKR_MECHANISM_INVALID;
    }
}
