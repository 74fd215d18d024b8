/* ECB, CBC and CTR. */
#include "cipher.h"

#include <string.h>

static int init(EVP_CIPHER_CTX *ctx, const uint8_t *key, const uint8_t *iv, int encrypt)
{
    struct p11a_cipher *cipher = &p11a_cipher_state(ctx)->blocks;

    if (key) {
        cipher->algorithm = p11a_cipher_algorithm(ctx);
        memcpy(cipher->key, key, p11a_algorithm_info(cipher->algorithm)->key_size);
    }
    return p11a_host_init(ctx, key, iv, encrypt);
}

/* The IV and CTR's spare key stream live in ctx, where the host's cipher keeps them. */
static int update(EVP_CIPHER_CTX *ctx, uint8_t *output, const uint8_t *input, size_t len)
{
    struct p11a_cipher *cipher = &p11a_cipher_state(ctx)->blocks;
    const struct p11a_algorithm_info *info = p11a_algorithm_info(cipher->algorithm);
    struct p11a_error error;
    size_t done;

    if (!info) {
        p11a_fail(&error, P11A_ERR_INVALID, "the cipher has no key");
        return p11a_raise(&error);
    }
    cipher->encrypt = EVP_CIPHER_CTX_is_encrypting(ctx);
    if (!p11a_ossl_offloads(cipher->algorithm, cipher->encrypt ? P11A_ENCRYPT : P11A_DECRYPT))
        return p11a_host_update(ctx, output, input, len);

    memcpy(cipher->iv, EVP_CIPHER_CTX_iv(ctx), info->iv_size);
    if (info->mode == P11A_MODE_CTR) {
        memcpy(cipher->keystream, EVP_CIPHER_CTX_buf_noconst(ctx), sizeof cipher->keystream);
        cipher->spent = (unsigned)EVP_CIPHER_CTX_get_num(ctx) % P11A_MAX_BLOCK;
    }
    bool ok = p11a_cipher_update(cipher, (struct p11a_bytes){input, len}, output, &done, &error);
    memcpy(EVP_CIPHER_CTX_iv_noconst(ctx), cipher->iv, info->iv_size);
    if (info->mode == P11A_MODE_CTR) {
        memcpy(EVP_CIPHER_CTX_buf_noconst(ctx), cipher->keystream, sizeof cipher->keystream);
        EVP_CIPHER_CTX_set_num(ctx, (int)cipher->spent);
    }

    if (!ok && error.code == P11A_ERR_USE_HOST)
        return p11a_host_update(ctx, output + done, input + done, len - done);
    return ok || p11a_raise(&error);
}

const struct p11a_mode_functions p11a_block_functions = {0, init, update, NULL, NULL};
