/* What later releases added to the provider interface. A build against 3.0's headers serves them too. */
#ifndef P11A_PROVIDER_NEWER_H
#define P11A_PROVIDER_NEWER_H

#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>
#include <openssl/proverr.h>
#include <openssl/rsa.h>

#define P11A_NEWER_FUNCTION(type, name, arguments)                             \
    typedef type OSSL_FUNC_##name##_fn arguments;                              \
    static inline OSSL_FUNC_##name##_fn *OSSL_FUNC_##name(const OSSL_DISPATCH *row) \
    {                                                                          \
        return (OSSL_FUNC_##name##_fn *)row->function;                         \
    }

/* 3.1 */
#ifndef RSA_PSS_SALTLEN_AUTO_DIGEST_MAX
#define RSA_PSS_SALTLEN_AUTO_DIGEST_MAX (-4)
#endif

/* 3.2 */
#ifndef OSSL_SIGNATURE_PARAM_NONCE_TYPE
#define OSSL_SIGNATURE_PARAM_NONCE_TYPE "nonce-type"
#define OSSL_ASYM_CIPHER_PARAM_IMPLICIT_REJECTION "implicit-rejection"
#endif
#ifndef OSSL_SIGNATURE_PARAM_CONTEXT_STRING
#define OSSL_SIGNATURE_PARAM_CONTEXT_STRING "context-string"
#define OSSL_SIGNATURE_PARAM_INSTANCE "instance"
#define OSSL_CAPABILITY_TLS_SIGALG_NAME "tls-sigalg-name"
#define OSSL_CAPABILITY_TLS_SIGALG_SIG_NAME "tls-sigalg-sig-name"
#define OSSL_CAPABILITY_TLS_SIGALG_KEYTYPE "tls-sigalg-keytype"
#endif

/* 3.4 */
#ifndef OSSL_FUNC_SIGNATURE_QUERY_KEY_TYPES
#define OSSL_FUNC_KEYMGMT_GEN_GET_PARAMS 15
#define OSSL_FUNC_KEYMGMT_GEN_GETTABLE_PARAMS 16
#define OSSL_FUNC_SIGNATURE_QUERY_KEY_TYPES 26
#define OSSL_FUNC_SIGNATURE_SIGN_MESSAGE_INIT 27
#define OSSL_FUNC_SIGNATURE_SIGN_MESSAGE_UPDATE 28
#define OSSL_FUNC_SIGNATURE_SIGN_MESSAGE_FINAL 29
#define OSSL_FUNC_SIGNATURE_VERIFY_MESSAGE_INIT 30
#define OSSL_FUNC_SIGNATURE_VERIFY_MESSAGE_UPDATE 31
#define OSSL_FUNC_SIGNATURE_VERIFY_MESSAGE_FINAL 32
#define OSSL_SIGNATURE_PARAM_SIGNATURE "signature"
#define PROV_R_FINAL_CALL_OUT_OF_ORDER 237
#define PROV_R_ONESHOT_CALL_OUT_OF_ORDER 239
P11A_NEWER_FUNCTION(int, keymgmt_gen_get_params, (void *generator, OSSL_PARAM params[]))
P11A_NEWER_FUNCTION(const OSSL_PARAM *, keymgmt_gen_gettable_params, (void *generator, void *provider))
P11A_NEWER_FUNCTION(int, signature_verify_message_final, (void *operation))
#endif

/* 3.5 */
#ifndef OSSL_SIGNATURE_PARAM_MU
#define OSSL_SIGNATURE_PARAM_MU "mu"
#define OSSL_SIGNATURE_PARAM_DETERMINISTIC "deterministic"
#define OSSL_SIGNATURE_PARAM_MESSAGE_ENCODING "message-encoding"
#define OSSL_SIGNATURE_PARAM_TEST_ENTROPY "test-entropy"
#endif

/* 4.0 */
#ifndef OSSL_FUNC_KEYMGMT_NEW_EX
#define OSSL_FUNC_KEYMGMT_NEW_EX 17
P11A_NEWER_FUNCTION(void *, keymgmt_new_ex, (void *provider, const OSSL_PARAM params[]))
#endif

#endif
