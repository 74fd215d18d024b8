/* The kinds of key, and the default provider's algorithms for each. */
#include "key.h"

#include <pthread.h>

struct p11a_kind p11a_kinds[P11A_KIND_COUNT] = {
    [P11A_KIND_RSA] = {.name = "RSA", .algorithm = P11A_RSA, .signature_name = "RSA", .cipher_name = "RSA"},
    [P11A_KIND_RSA_PSS] = {.name = "RSA-PSS", .algorithm = P11A_RSA}, /* OpenSSL signs with RSA's functions */
    [P11A_KIND_EC] = {.name = "EC", .algorithm = P11A_ECDSA, .signature_name = "ECDSA", .exchange_name = "ECDH"},
    [P11A_KIND_DSA] = {.name = "DSA", .algorithm = P11A_DSA, .signature_name = "DSA"},
    [P11A_KIND_DH] = {.name = "DH", .algorithm = P11A_DH, .exchange_name = "DH"},
};

static const OSSL_ALGORITHM *find(int operation, const char *name)
{
    return name != NULL ? p11a_host_algorithm(operation, name) : NULL;
}

static void find_kinds(void)
{
    for (struct p11a_kind *kind = p11a_kinds; kind < p11a_kinds + P11A_KIND_COUNT; kind++) {
        kind->keymgmt = find(OSSL_OP_KEYMGMT, kind->name);
        kind->signature = find(OSSL_OP_SIGNATURE, kind->signature_name);
        kind->cipher = find(OSSL_OP_ASYM_CIPHER, kind->cipher_name);
        kind->exchange = find(OSSL_OP_KEYEXCH, kind->exchange_name);
    }
}

void p11a_kinds_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_kinds);
}
