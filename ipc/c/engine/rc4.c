/* RC4 has no IV to resume from, so it is a stream, and stays wherever it began. */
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
    struct p11a_result result = {.output = output, .room = len};
    struct p11a_error error;

    if (!rc4->on_host && !rc4->stream) {
        const struct p11a_request request = {
            .algorithm = P11A_RC4,
            .verb = EVP_CIPHER_CTX_is_encrypting(ctx) ? P11A_ENCRYPT : P11A_DECRYPT,
            .secret = {rc4->key, rc4->key_len},
        };
        bool ok = p11a_ossl_open_stream(&request, &rc4->stream, &error);
        rc4->on_host = !ok && error.code == P11A_ERR_USE_HOST;
        if (!ok && !rc4->on_host)
            return p11a_raise(&error);
    }
    if (rc4->on_host)
        return p11a_host_update(ctx, output, input, len);

    bool ok = p11a_stream_update(rc4->stream, (struct p11a_bytes){input, len}, false, &result, &error);
    if (ok && result.len != len)
        ok = p11a_fail(&error, P11A_ERR_FAILED, "RC4 gave %zu bytes for %zu", result.len, len);
    return ok || p11a_raise(&error);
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
