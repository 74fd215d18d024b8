/* The ciphers that the ENGINE has, and each one's functions. */
#include "cipher.h"

/* Not by name: that would load openssl.cnf, which may be what is loading us. */
static const EVP_CIPHER *(*const built_in[P11A_ALGORITHM_END])(void) = {
    [P11A_DES_CBC] = EVP_des_cbc,        [P11A_DES_EDE3_CBC] = EVP_des_ede3_cbc,
    [P11A_DES_ECB] = EVP_des_ecb,        [P11A_DES_EDE3] = EVP_des_ede3,
    [P11A_RC4] = EVP_rc4,
    [P11A_AES128_CBC] = EVP_aes_128_cbc, [P11A_AES192_CBC] = EVP_aes_192_cbc, [P11A_AES256_CBC] = EVP_aes_256_cbc,
    [P11A_AES128_ECB] = EVP_aes_128_ecb, [P11A_AES192_ECB] = EVP_aes_192_ecb, [P11A_AES256_ECB] = EVP_aes_256_ecb,
    [P11A_AES128_CTR] = EVP_aes_128_ctr, [P11A_AES192_CTR] = EVP_aes_192_ctr, [P11A_AES256_CTR] = EVP_aes_256_ctr,
    [P11A_AES128_GCM] = EVP_aes_128_gcm, [P11A_AES192_GCM] = EVP_aes_192_gcm, [P11A_AES256_GCM] = EVP_aes_256_gcm,
};

static const struct p11a_mode_functions *functions_for(enum p11a_algorithm algorithm)
{
    if (!built_in[algorithm] || !p11a_cipher_is_handled(algorithm))
        return NULL;
    switch (p11a_algorithms[algorithm].mode) {
    case P11A_MODE_ECB:
    case P11A_MODE_CBC:
    case P11A_MODE_CTR:
        return &p11a_block_functions;
    case P11A_MODE_GCM:
        return &p11a_gcm_functions;
    default:
        return algorithm == P11A_RC4 ? &p11a_rc4_functions : NULL;
    }
}

bool p11a_ciphers_setup(void)
{
    for (enum p11a_algorithm algorithm = 0; algorithm < P11A_ALGORITHM_END; algorithm++) {
        const struct p11a_mode_functions *functions = functions_for(algorithm);
        if (functions && !p11a_cipher_wrap(algorithm, built_in[algorithm](), functions))
            return false;
    }
    return true;
}
