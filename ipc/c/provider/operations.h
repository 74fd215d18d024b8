/* What offer.c offers to OpenSSL: the mirrored operations, and static dispatch tables for the rest. */
#ifndef P11A_PROVIDER_OPERATIONS_H
#define P11A_PROVIDER_OPERATIONS_H

#include "mirror.h"

extern const struct p11a_operation p11a_keymgmt_operation, p11a_signature_operation, p11a_rsa_cipher_operation,
    p11a_exchange_operation, p11a_encoder_operation;

const OSSL_DISPATCH *p11a_der_decoder_functions(const struct p11a_kind *kind);

/* By algorithm; each is in one of these at most. */
extern const OSSL_DISPATCH *const p11a_mode_functions[P11A_ALGORITHM_END];
extern const OSSL_DISPATCH *const p11a_gcm_functions[P11A_ALGORITHM_END];
extern const OSSL_DISPATCH *const p11a_digest_functions[P11A_ALGORITHM_END];
#define P11A_BY_ALGORITHM(NAME) [P11A_##NAME] = NAME##_functions,

extern const OSSL_DISPATCH p11a_hmac_functions[];
extern const OSSL_DISPATCH p11a_random_functions[];
extern const OSSL_DISPATCH p11a_pem_decoder_functions[];
extern const OSSL_DISPATCH p11a_store_functions[];

#endif
