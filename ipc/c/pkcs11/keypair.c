/* Signatures and RSA encryption. */
#include "operation.h"

#include <string.h>

enum { PKCS1_OVERHEAD = 11, LONGEST_MESSAGE = 64 << 10, WIDEST_ECDSA = 2 * ((P11A_MAX_CURVE_BITS + 7) / 8) };

/* These sign with r and s, and use no more of a digest than the width of the group's order. */
static bool is_dsa_like(enum p11a_algorithm algorithm)
{
    return algorithm == P11A_ECDSA || algorithm == P11A_DSA;
}

static bool is_input_size(const struct p11m_operation *operation, size_t len)
{
    const struct p11a_request *request = &operation->request;
    size_t width = operation->object->width, digest = p11a_hashes[request->hash].size;

    if (operation->kind == P11M_DECRYPT)
        return len == width;
    if (request->algorithm != P11A_RSA)
        return len > 0 && len <= LONGEST_MESSAGE;
    switch (request->padding) {
    case P11A_PAD_PSS:
        return len == digest;
    case P11A_PAD_OAEP:
        return len + 2 * digest + 2 <= width;
    case P11A_PAD_PKCS1:
        return len + PKCS1_OVERHEAD <= width;
    default:
        return len <= width;
    }
}

/* Adds the step's input to what is pending, leaving the operation as it was. The caller frees *input. */
static CK_RV gather(const struct p11m_operation *operation, const struct p11m_step *step, struct p11a_buffer *input)
{
    size_t len = operation->pending.len + step->input.len;

    if (step->input.len > LONGEST_MESSAGE || !is_input_size(operation, len))
        return p11m_wrong_length(operation);
    if (operation->mechanism->type == CKM_RSA_X_509)
        for (; len < operation->object->width; len++)
            p11a_buffer_append(input, (struct p11a_bytes){&(uint8_t){0}, 1});
    p11a_buffer_append(input, p11a_buffer_bytes(&operation->pending));
    p11a_buffer_append(input, step->input);
    return input->failed ? CKR_HOST_MEMORY : CKR_OK;
}

/* The specification makes these mechanisms single-part, but some programs send their input in parts anyway. */
static CK_RV hold_back(struct p11m_operation *operation, const struct p11m_step *step)
{
    CK_RV rv;

    if (step->input.len > LONGEST_MESSAGE - operation->pending.len)
        return p11m_wrong_length(operation);
    if (step->output_len && !p11m_has_room(step->output, step->output_len, 0, &rv))
        return rv;
    p11a_buffer_append(&operation->pending, step->input);
    return operation->pending.failed ? CKR_HOST_MEMORY : CKR_OK;
}

/* ECDSA's r and s may come narrower than the order, both alike. Java sends a quarter of P-521's so. */
static bool is_signature_size(const struct p11m_operation *operation, size_t len)
{
    size_t width = operation->object->width;
    return len == width || (operation->request.algorithm == P11A_ECDSA && len > 0 && len < width && len % 2 == 0);
}

static struct p11a_bytes widen(struct p11a_bytes signature, size_t width, uint8_t wide[WIDEST_ECDSA])
{
    size_t half = signature.len / 2;

    if (signature.len == width)
        return signature;
    memset(wide, 0, width);
    memcpy(wide + width / 2 - half, signature.data, half);
    memcpy(wide + width - half, signature.data + half, half);
    return (struct p11a_bytes){wide, width};
}

CK_RV p11m_signature_step(struct p11m_operation *operation, const struct p11m_step *step)
{
    enum p11a_algorithm hashed_by = operation->mechanism->digest;
    struct p11a_request request = operation->request;
    size_t width = operation->object->width;
    struct p11a_buffer input = {0};
    uint8_t digest[P11A_MAX_DIGEST], wide[WIDEST_ECDSA];
    bool verifying = operation->kind == P11M_VERIFY;
    CK_RV rv;

    if (!step->final)
        return hashed_by ? p11m_hash(operation, step->input, false, digest) : hold_back(operation, step);
    if (verifying && !is_signature_size(operation, step->signature.len))
        return CKR_SIGNATURE_LEN_RANGE;
    if (!verifying && !p11m_has_room(step->output, step->output_len, width, &rv))
        return rv;

    if (hashed_by) {
        rv = p11m_hash(operation, step->input, true, digest);
        request.input = (struct p11a_bytes){digest, p11a_algorithm_info(hashed_by)->digest_size};
    } else {
        rv = gather(operation, step, &input);
        request.input = p11a_buffer_bytes(&input);
    }
    if (is_dsa_like(request.algorithm) && request.input.len > width / 2)
        request.input.len = width / 2;
    if (verifying)
        request.tag = widen(step->signature, width, wide);
    if (rv == CKR_OK)
        rv = p11m_operate_exactly(operation->key, &request, step->output, verifying ? 0 : width);
    p11a_buffer_free(&input);
    return rv;
}

/* A padded message's length is known only afterwards, so a buffer narrower than the modulus may do. */
static CK_RV decrypt(struct p11m_operation *operation, const struct p11a_request *request, const struct p11m_step *step,
                     uint8_t *scratch)
{
    struct p11a_result result = {.output = scratch, .room = operation->object->width};
    struct p11a_error error;

    if (!p11a_operate(operation->key, request, &result, &error))
        return p11m_failure(P11A_DECRYPT, &error);
    return p11m_deliver(step, (struct p11a_bytes){scratch, result.len});
}

CK_RV p11m_rsa_cipher_step(struct p11m_operation *operation, const struct p11m_step *step)
{
    struct p11a_request request = operation->request;
    size_t width = operation->object->width;
    struct p11a_buffer input = {0};

    if (!step->final)
        return hold_back(operation, step);
    CK_RV rv = gather(operation, step, &input);
    request.input = p11a_buffer_bytes(&input);
    if (rv == CKR_OK && operation->kind == P11M_DECRYPT && step->output)
        rv = decrypt(operation, &request, step, input.data);
    else if (rv == CKR_OK && p11m_has_room(step->output, step->output_len, width, &rv))
        rv = p11m_operate_exactly(operation->key, &request, step->output, width);
    p11a_buffer_free(&input);
    return rv;
}
