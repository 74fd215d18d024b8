/* The kinds of key, and the default provider's algorithms for each. */
#include "key.h"

#include <pthread.h>
#include <string.h>

/* A kind that signs whole messages, under its own name. */
#define WHOLE(ID, text, release) \
    [P11A_KIND_##ID] = {.name = text, .algorithm = P11A_##ID, .signature_name = text, .has_reference = true, .since = release}

struct p11a_kind p11a_kinds[P11A_KIND_COUNT] = {
    [P11A_KIND_RSA] = {.name = "RSA", .algorithm = P11A_RSA, .signature_name = "RSA", .cipher_name = "RSA",
                       .has_family = true, .has_reference = true},
    /* OpenSSL signs with RSA's functions. */
    [P11A_KIND_RSA_PSS] = {.name = "RSA-PSS", .algorithm = P11A_RSA, .has_reference = true},
    [P11A_KIND_EC] = {.name = "EC", .algorithm = P11A_ECDSA, .signature_name = "ECDSA", .exchange_name = "ECDH",
                      .has_family = true, .has_reference = true},
    [P11A_KIND_DSA] = {.name = "DSA", .algorithm = P11A_DSA, .signature_name = "DSA", .has_family = true},
    [P11A_KIND_DH] = {.name = "DH", .algorithm = P11A_DH, .exchange_name = "DH"},
    WHOLE(ED25519, "ED25519", NULL),
    WHOLE(MLDSA44, "ML-DSA-44", "3.5"),
    WHOLE(MLDSA65, "ML-DSA-65", "3.5"),
    WHOLE(MLDSA87, "ML-DSA-87", "3.5"),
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
            (p11a_host_is_a(algorithm, name) ||
             (operation == OSSL_OP_SIGNATURE && kind->has_family && is_in_family(algorithm, name))))
            return kind;
    }
    return NULL;
}
