/* The kinds of key, and the default provider's algorithms for each. */
#include "key.h"

#include <pthread.h>
#include <string.h>

struct p11a_kind p11a_kinds[P11A_KIND_COUNT] = {
    [P11A_KIND_RSA] = {.name = "RSA", .algorithm = P11A_RSA, .signature_name = "RSA", .cipher_name = "RSA"},
    [P11A_KIND_RSA_PSS] = {.name = "RSA-PSS", .algorithm = P11A_RSA}, /* OpenSSL signs with RSA's functions */
    [P11A_KIND_EC] = {.name = "EC", .algorithm = P11A_ECDSA, .signature_name = "ECDSA", .exchange_name = "ECDH"},
    [P11A_KIND_DSA] = {.name = "DSA", .algorithm = P11A_DSA, .signature_name = "DSA"},
    [P11A_KIND_DH] = {.name = "DH", .algorithm = P11A_DH, .exchange_name = "DH"},
};

static void find_kinds(void)
{
    for (struct p11a_kind *kind = p11a_kinds; kind < p11a_kinds + P11A_KIND_COUNT; kind++) {
        kind->keymgmt = p11a_host_algorithm(OSSL_OP_KEYMGMT, kind->name);
        if (kind->signature_name != NULL)
            kind->signature = p11a_host_algorithm(OSSL_OP_SIGNATURE, kind->signature_name);
    }
}

void p11a_kinds_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_kinds);
}

static const char *name_for(const struct p11a_kind *kind, int operation)
{
    switch (operation) {
    case OSSL_OP_SIGNATURE:
        return kind->signature_name;
    case OSSL_OP_ASYM_CIPHER:
        return kind->cipher_name;
    case OSSL_OP_KEYEXCH:
        return kind->exchange_name;
    default:
        return kind->name;
    }
}

/* From 3.4, a signature comes with each digest too, as in RSA-SHA2-256. */
static bool is_in_family(const OSSL_ALGORITHM *signature, const char *name)
{
    size_t len = strlen(name);

    return strncmp(signature->algorithm_names, name, len) == 0 && signature->algorithm_names[len] == '-';
}

const struct p11a_kind *p11a_kind_served_by(int operation, const OSSL_ALGORITHM *algorithm)
{
    for (const struct p11a_kind *kind = p11a_kinds; kind < p11a_kinds + P11A_KIND_COUNT; kind++) {
        const char *name = name_for(kind, operation);

        if (kind->keymgmt != NULL && name != NULL &&
            (p11a_host_is_a(algorithm, name) || (operation == OSSL_OP_SIGNATURE && is_in_family(algorithm, name))))
            return kind;
    }
    return NULL;
}
