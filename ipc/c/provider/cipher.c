#include "cipher.h"

#include <limits.h>

size_t p11a_cipher_key_size(const struct p11a_algorithm_info *info)
{
    return info->key_size != 0 ? info->key_size : p11a_key_types[info->secret].default_bits / 8;
}

bool p11a_cipher_is_des(const struct p11a_algorithm_info *info)
{
    return info->secret == P11A_KEY_DES || info->secret == P11A_KEY_DES3;
}

bool p11a_cipher_describe(enum p11a_algorithm algorithm, OSSL_PARAM params[])
{
    static const unsigned modes[] = {
        [P11A_MODE_ECB] = EVP_CIPH_ECB_MODE, [P11A_MODE_CBC] = EVP_CIPH_CBC_MODE, [P11A_MODE_CTR] = EVP_CIPH_CTR_MODE,
        [P11A_MODE_GCM] = EVP_CIPH_GCM_MODE, [P11A_MODE_STREAM] = EVP_CIPH_STREAM_CIPHER,
    };
    const struct p11a_algorithm_info *info = p11a_algorithm_info(algorithm);
    bool gcm = info->mode == P11A_MODE_GCM;

    return p11a_give_size(params, OSSL_CIPHER_PARAM_MODE, modes[info->mode]) &&
           p11a_give_size(params, OSSL_CIPHER_PARAM_KEYLEN, p11a_cipher_key_size(info)) &&
           p11a_give_size(params, OSSL_CIPHER_PARAM_IVLEN, info->iv_size) &&
           p11a_give_size(params, OSSL_CIPHER_PARAM_BLOCK_SIZE, info->block_size) &&
           p11a_give_size(params, OSSL_CIPHER_PARAM_AEAD, gcm) &&
           p11a_give_size(params, OSSL_CIPHER_PARAM_HAS_RAND_KEY, p11a_cipher_is_des(info)) &&
           p11a_give_size(params, OSSL_CIPHER_PARAM_CUSTOM_IV, gcm);
}

const OSSL_PARAM *p11a_cipher_describable(void *provider)
{
    static const OSSL_PARAM params[] = {
        OSSL_PARAM_uint(OSSL_CIPHER_PARAM_MODE, NULL),
        OSSL_PARAM_size_t(OSSL_CIPHER_PARAM_KEYLEN, NULL),
        OSSL_PARAM_size_t(OSSL_CIPHER_PARAM_IVLEN, NULL),
        OSSL_PARAM_size_t(OSSL_CIPHER_PARAM_BLOCK_SIZE, NULL),
        OSSL_PARAM_int(OSSL_CIPHER_PARAM_AEAD, NULL),
        OSSL_PARAM_int(OSSL_CIPHER_PARAM_CUSTOM_IV, NULL),
        OSSL_PARAM_int(OSSL_CIPHER_PARAM_HAS_RAND_KEY, NULL),
        OSSL_PARAM_END,
    };

    (void)provider;
    return params;
}

bool p11a_host_update(EVP_CIPHER_CTX *host, uint8_t *output, struct p11a_bytes input)
{
    const size_t slice = INT_MAX / 2 + 1;

    for (size_t done = 0; done < input.len; done += slice) {
        int written, len = (int)(input.len - done < slice ? input.len - done : slice);

        if (!EVP_CipherUpdate(host, output != NULL ? output + done : NULL, &written, input.data + done, len))
            return false;
    }
    return true;
}
