/* Gives each cipher its mode's functions. */
#include "cipher.h"

static const struct p11a_mode_functions *functions_for(enum p11a_algorithm algorithm)
{
    const enum p11a_mode mode = p11a_algorithm_info(algorithm)->mode;
    return mode == P11A_MODE_STREAM ? &p11a_rc4_functions : mode == P11A_MODE_GCM ? &p11a_gcm_functions : &p11a_block_functions;
}

bool p11a_ciphers_setup(void)
{
    /* Not by name: that would load openssl.cnf, which may be what is loading us. */
    const EVP_CIPHER *const built_in[] = {
        EVP_des_cbc(),     EVP_des_ede3_cbc(), EVP_des_ecb(),     EVP_des_ede3(),    EVP_rc4(),
        EVP_aes_128_cbc(), EVP_aes_192_cbc(),  EVP_aes_256_cbc(), EVP_aes_128_ecb(), EVP_aes_192_ecb(),
        EVP_aes_256_ecb(), EVP_aes_128_ctr(),  EVP_aes_192_ctr(), EVP_aes_256_ctr(), EVP_aes_128_gcm(),
        EVP_aes_192_gcm(), EVP_aes_256_gcm(),
    };

    for (size_t i = 0; i < sizeof built_in / sizeof *built_in; i++) {
        enum p11a_algorithm algorithm = p11a_algorithm_of(EVP_CIPHER_get_nid(built_in[i]));
        if (!p11a_cipher_wrap(algorithm, built_in[i], functions_for(algorithm)))
            return false;
    }
    return true;
}
