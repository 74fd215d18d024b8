#include "bulk.h"

#include <string.h>

/* The most in one request: whole blocks, and small enough to travel without shared memory. */
enum { SLICE = 1 << 20 };

bool p11a_cipher_is_handled(enum p11a_algorithm algorithm)
{
    const struct p11a_algorithm_info *info = &p11a_algorithms[algorithm];

    switch (info->mode) {
    case P11A_MODE_ECB:
    case P11A_MODE_CBC:
    case P11A_MODE_GCM:
        return info->key_size > 0;
    case P11A_MODE_CTR:
        return info->key_size > 0 && info->iv_size == P11A_MAX_BLOCK;
    case P11A_MODE_STREAM:
        return algorithm == P11A_RC4;
    default:
        return false;
    }
}

static bool transform(struct p11a_cipher *cipher, struct p11a_bytes blocks, uint8_t *output, struct p11a_error *error)
{
    const struct p11a_algorithm_info *info = p11a_algorithm_info(cipher->algorithm);
    const struct p11a_request request = {
        .algorithm = cipher->algorithm,
        .verb = cipher->encrypt ? P11A_ENCRYPT : P11A_DECRYPT,
        .input = blocks,
        .iv = {cipher->iv, info->iv_size},
        .secret = {cipher->key, info->key_size},
    };
    struct p11a_result result = {.output = output, .room = blocks.len};
    uint8_t last_input[P11A_MAX_BLOCK];

    /* Decrypting in place overwrites the block that is the next IV. */
    bool chains_input = info->mode == P11A_MODE_CBC && !cipher->encrypt;
    if (chains_input)
        memcpy(last_input, blocks.data + blocks.len - info->iv_size, info->iv_size);
    if (!p11a_ossl_operate(NULL, &request, &result, error))
        return false;
    if (result.len != blocks.len)
        return p11a_fail(error, P11A_ERR_FAILED, "%s gave %zu bytes for %zu", info->name, result.len, blocks.len);

    if (info->mode == P11A_MODE_CTR)
        p11a_advance_counter(cipher->iv, blocks.len / P11A_MAX_BLOCK);
    else if (info->mode == P11A_MODE_CBC)
        memcpy(cipher->iv, chains_input ? last_input : output + blocks.len - info->iv_size, info->iv_size);
    return true;
}

/* Uses up to the rest of the last block's key stream. */
static void spend_keystream(struct p11a_cipher *cipher, struct p11a_bytes input, uint8_t *output, size_t *done)
{
    do {
        output[*done] = input.data[*done] ^ cipher->keystream[cipher->spent];
        cipher->spent = (cipher->spent + 1) % P11A_MAX_BLOCK;
    } while (++*done < input.len && cipher->spent);
}

bool p11a_cipher_update(struct p11a_cipher *cipher, struct p11a_bytes input, uint8_t *output, size_t *done,
                        struct p11a_error *error)
{
    const struct p11a_algorithm_info *info = p11a_algorithm_info(cipher->algorithm);
    bool counts = info->mode == P11A_MODE_CTR;
    size_t block = counts ? P11A_MAX_BLOCK : info->block_size;

    *done = 0;
    if (input.len % info->block_size)
        return p11a_fail(error, P11A_ERR_INVALID, "%s takes whole blocks, not %zu bytes", info->name, input.len);
    if (counts && cipher->spent && input.len)
        spend_keystream(cipher, input, output, done);

    while (input.len - *done >= block) {
        size_t left = input.len - *done, len = left < SLICE ? left - left % block : SLICE;
        if (!transform(cipher, (struct p11a_bytes){input.data + *done, len}, output + *done, error))
            return false;
        *done += len;
    }

    if (*done < input.len) {
        static const uint8_t zeros[P11A_MAX_BLOCK];
        if (!transform(cipher, (struct p11a_bytes){zeros, sizeof zeros}, cipher->keystream, error))
            return false;
        spend_keystream(cipher, input, output, done);
    }
    return true;
}
