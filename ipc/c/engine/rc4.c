/* RC4, in a stream of the daemon's or else with the host. */
#include "cipher.h"

#include <string.h>

static int clean_up(EVP_CIPHER_CTX *ctx)
{
    union p11a_cipher_state *state = p11a_cipher_state(ctx);
    if (state) {
        p11a_stream_free(state->rc4.stream);
        OPENSSL_cleanse(state, sizeof *state);
    }
    return 1;
}

static int init(EVP_CIPHER_CTX *ctx, const uint8_t *key, const uint8_t *iv, int encrypt)
{
    struct p11a_rc4_state *rc4 = &p11a_cipher_state(ctx)->rc4;
    size_t key_len = (size_t)EVP_CIPHER_CTX_get_key_length(ctx);

    clean_up(ctx);
    /* The key schedule reads no further. */
    rc4->key_len = key_len < sizeof rc4->key ? key_len : sizeof rc4->key;
    memcpy(rc4->key, key, rc4->key_len);
    rc4->on_host = !p11a_ossl_offloads(P11A_RC4, P11A_ENCRYPT);
    return p11a_host_init(ctx, key, iv, encrypt);
}

static int update(EVP_CIPHER_CTX *ctx, uint8_t *output, const uint8_t *input, size_t len)
{
    struct p11a_rc4_state *rc4 = &p11a_cipher_state(ctx)->rc4;
    struct p11a_error error;

    if (!rc4->on_host) {
        if (p11a_rc4_update(&rc4->stream, EVP_CIPHER_CTX_is_encrypting(ctx),
                            (struct p11a_bytes){rc4->key, rc4->key_len}, (struct p11a_bytes){input, len}, output, &error))
            return 1;
        if (error.code != P11A_ERR_USE_HOST)
            return p11a_raise(&error);
        rc4->on_host = true;
    }
    return p11a_host_update(ctx, output, input, len);
}

static int control(EVP_CIPHER_CTX *ctx, int command, int number, void *other)
{
    struct p11a_error error;

    (void)number;
    if (command != EVP_CTRL_COPY)
        return -1;
    struct p11a_rc4_state *from = &p11a_cipher_state(ctx)->rc4, *to = &p11a_cipher_state(other)->rc4;
    to->stream = NULL;
    return !from->stream || p11a_stream_copy(from->stream, &to->stream, &error) || p11a_raise(&error);
}

const struct p11a_mode_functions p11a_rc4_functions = {EVP_CIPH_CUSTOM_COPY, init, update, control, clean_up};
