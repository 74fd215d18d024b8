/* The ciphers' common parts. */
#include "cipher.h"

#include <stdalign.h>

static struct {
    const EVP_CIPHER *host;
    EVP_CIPHER *ours;
    size_t state_offset;
} ciphers[P11A_ALGORITHM_END];

enum p11a_algorithm p11a_cipher_algorithm(const EVP_CIPHER_CTX *ctx)
{
    return p11a_algorithm_of(EVP_CIPHER_CTX_get_nid(ctx));
}

union p11a_cipher_state *p11a_cipher_state(EVP_CIPHER_CTX *ctx)
{
    uint8_t *data = EVP_CIPHER_CTX_get_cipher_data(ctx);
    return data ? (union p11a_cipher_state *)(data + ciphers[p11a_cipher_algorithm(ctx)].state_offset) : NULL;
}

const EVP_CIPHER *p11a_host_cipher(const EVP_CIPHER_CTX *ctx)
{
    return ciphers[p11a_cipher_algorithm(ctx)].host;
}

int p11a_host_init(EVP_CIPHER_CTX *ctx, const uint8_t *key, const uint8_t *iv, int encrypt)
{
    return EVP_CIPHER_meth_get_init(p11a_host_cipher(ctx))(ctx, key, iv, encrypt);
}

int p11a_host_update(EVP_CIPHER_CTX *ctx, uint8_t *output, const uint8_t *input, size_t len)
{
    return EVP_CIPHER_meth_get_do_cipher(p11a_host_cipher(ctx))(ctx, output, input, len);
}

bool p11a_cipher_wrap(enum p11a_algorithm algorithm, const EVP_CIPHER *host, const struct p11a_mode_functions *functions)
{
    const size_t alignment = alignof(union p11a_cipher_state);
    const size_t offset = ((size_t)EVP_CIPHER_impl_ctx_size(host) + alignment - 1) / alignment * alignment;
    EVP_CIPHER *ours =
        EVP_CIPHER_meth_new(EVP_CIPHER_get_nid(host), EVP_CIPHER_get_block_size(host), EVP_CIPHER_get_key_length(host));

    p11a_set_nid(algorithm, EVP_CIPHER_get_nid(host));
    ciphers[algorithm].host = host;
    ciphers[algorithm].ours = ours;
    ciphers[algorithm].state_offset = offset;
    return ours && EVP_CIPHER_meth_set_iv_length(ours, EVP_CIPHER_get_iv_length(host)) &&
           EVP_CIPHER_meth_set_flags(ours, EVP_CIPHER_get_flags(host) | functions->flags) &&
           EVP_CIPHER_meth_set_impl_ctx_size(ours, (int)(offset + sizeof(union p11a_cipher_state))) &&
           EVP_CIPHER_meth_set_set_asn1_params(ours, EVP_CIPHER_meth_get_set_asn1_params(host)) &&
           EVP_CIPHER_meth_set_get_asn1_params(ours, EVP_CIPHER_meth_get_get_asn1_params(host)) &&
           EVP_CIPHER_meth_set_init(ours, functions->init) && EVP_CIPHER_meth_set_do_cipher(ours, functions->update) &&
           EVP_CIPHER_meth_set_ctrl(ours, functions->control ? functions->control : EVP_CIPHER_meth_get_ctrl(host)) &&
           EVP_CIPHER_meth_set_cleanup(ours, functions->clean_up);
}

const EVP_CIPHER *p11a_cipher_method(int nid)
{
    const EVP_CIPHER *cipher = ciphers[p11a_algorithm_of(nid)].ours;
    if (!cipher)
        cipher = EVP_get_cipherbynid(nid);
    return cipher && EVP_CIPHER_meth_get_do_cipher(cipher) ? cipher : NULL;
}
