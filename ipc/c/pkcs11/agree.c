/* Key agreement: DH, and ECDH with the key derivation function of ANSI X9.63. */
#include "operation.h"

#include <string.h>

/* Appends H(shared || a counter from 1 || the caller's shared data) until secret has len bytes. */
static CK_RV expand(const struct p11m_operation *operation, struct p11a_bytes shared, struct p11a_buffer *secret, size_t len)
{
    const struct p11a_hash_info *hash = &p11a_hashes[operation->derivation];
    struct p11a_request request = {.algorithm = hash->digest, .verb = P11A_PREHASH};
    struct p11a_buffer block = {0};
    uint8_t digest[P11A_MAX_DIGEST];
    CK_RV rv = CKR_OK;

    for (uint32_t n = 1; rv == CKR_OK && secret->len < len; n++) {
        const uint8_t counter[] = {(uint8_t)(n >> 24), (uint8_t)(n >> 16), (uint8_t)(n >> 8), (uint8_t)n};
        size_t missing = len - secret->len;

        p11a_buffer_clear(&block);
        p11a_buffer_append(&block, shared);
        p11a_buffer_append(&block, (struct p11a_bytes){counter, sizeof counter});
        p11a_buffer_append(&block, p11a_buffer_bytes(&operation->shared_info));
        request.input = p11a_buffer_bytes(&block);
        rv = block.failed || secret->failed ? CKR_HOST_MEMORY : p11m_operate_exactly(NULL, &request, digest, hash->size);
        if (rv == CKR_OK)
            p11a_buffer_append(secret, (struct p11a_bytes){digest, missing < hash->size ? missing : hash->size});
    }
    explicit_bzero(digest, sizeof digest);
    p11a_buffer_free(&block);
    return rv;
}

CK_RV p11m_agree(struct p11m_operation *operation, size_t wanted, struct p11a_buffer *secret)
{
    size_t width = ((size_t)operation->object->bits + 7) / 8;
    struct p11a_request request = operation->request;
    struct p11a_buffer shared = {0};

    if (!p11a_buffer_reserve(&shared, width))
        return CKR_HOST_MEMORY;
    shared.len = width;
    request.input = p11a_buffer_bytes(&operation->pending);
    CK_RV rv = p11m_operate_exactly(operation->key, &request, shared.data, width);
    if (rv == CKR_OK && operation->derivation)
        rv = expand(operation, p11a_buffer_bytes(&shared), secret, wanted ? wanted : width);
    else if (rv == CKR_OK)
        p11a_buffer_append(secret, p11a_buffer_bytes(&shared));
    p11a_buffer_free(&shared);
    return secret->failed ? CKR_HOST_MEMORY : rv;
}
