#include "offer.h"

#include "operations.h"
#include "ossl/bulk.h"

/* A list while it is made. It has room for all that can be added. */
struct offer {
    int operation;
    OSSL_ALGORITHM *rows;
    size_t count;
};

static void add(struct offer *offer, const char *names, const char *properties, const OSSL_DISPATCH *functions)
{
    offer->rows[offer->count++] = (OSSL_ALGORITHM){names, properties, functions, NULL};
}

/* Adds ours under all the names of the default provider's. DES and RC4 are not its, so they have only the daemon's. */
static void add_named(struct offer *offer, const char *name, const OSSL_DISPATCH *functions)
{
    const OSSL_ALGORITHM *model = p11a_host_algorithm(offer->operation, name);

    add(offer, model != NULL ? model->algorithm_names : name, P11A_PROPERTIES, functions);
}

bool p11a_offers_kind(const struct p11a_kind *kind)
{
    if (kind->keymgmt == NULL)
        return false;
    if (kind->algorithm == P11A_DH)
        return p11a_ossl_offloads(P11A_DH, P11A_DERIVE);
    if (kind->algorithm == P11A_DSA)
        return p11a_ossl_offloads(P11A_DSA, P11A_SIGN) || p11a_ossl_offloads(P11A_DSA, P11A_VERIFY);
    return true; /* named keys need the rest whatever is offloaded */
}

static void add_mirrors(struct offer *offer, const struct p11a_operation *mirrored)
{
    for (size_t slot = 0; slot < mirrored->slots && mirrored->mirrors[slot] != NULL; slot++) {
        if (p11a_offers_kind(mirrored->mirrors[slot]->kind))
            offer->rows[offer->count++] = mirrored->mirrors[slot]->ours;
    }
}

static void add_decoders(struct offer *offer)
{
    for (int i = 0; i < P11A_KIND_COUNT; i++) {
        if (p11a_kinds[i].has_reference && p11a_offers_kind(&p11a_kinds[i]))
            add(offer, p11a_kinds[i].keymgmt->algorithm_names, P11A_PROPERTIES ",input=der,structure=P11AccelKey",
                p11a_der_decoder_functions(&p11a_kinds[i]));
    }
    add(offer, "DER", P11A_PROPERTIES ",input=pem", p11a_pem_decoder_functions);
}

/* Work without a key pair falls back on the private host, and so needs it. */
static bool offloads_bulk(enum p11a_algorithm algorithm, enum p11a_verb verb)
{
    return p11a_ossl_offloads(algorithm, verb) && p11a_private_host()->provider != NULL;
}

static void add_ciphers(struct offer *offer)
{
    for (enum p11a_algorithm algorithm = 0; algorithm < P11A_ALGORITHM_END; algorithm++) {
        const struct p11a_algorithm_info *info = &p11a_algorithms[algorithm];
        const OSSL_DISPATCH *functions = (info->mode == P11A_MODE_GCM ? p11a_gcm_functions : p11a_mode_functions)[algorithm];

        if (functions == NULL || !p11a_cipher_is_handled(algorithm) || !offloads_bulk(algorithm, P11A_ENCRYPT))
            continue;
        /* Without `legacy: true`, a host must not gain a cipher that it lacked. */
        if (p11a_ossl_is_on_offer(algorithm) || p11a_host_algorithm(OSSL_OP_CIPHER, info->name) != NULL)
            add_named(offer, info->name, functions);
    }
}

static void add_digests(struct offer *offer)
{
    for (enum p11a_algorithm algorithm = 0; algorithm < P11A_ALGORITHM_END; algorithm++) {
        const char *name = p11a_algorithms[algorithm].name;

        if (p11a_digest_functions[algorithm] != NULL && offloads_bulk(algorithm, P11A_DIGEST) &&
            p11a_host_algorithm(OSSL_OP_DIGEST, name) != NULL)
            add_named(offer, name, p11a_digest_functions[algorithm]);
    }
}

static bool offloads_hmac(void)
{
    for (enum p11a_algorithm algorithm = 0; algorithm < P11A_ALGORITHM_END; algorithm++) {
        if (p11a_algorithms[algorithm].secret == P11A_KEY_HMAC && p11a_ossl_offloads(algorithm, P11A_DIGEST))
            return true;
    }
    return false;
}

static void add_others(struct offer *offer)
{
    switch (offer->operation) {
    case OSSL_OP_DECODER:
        add_decoders(offer);
        break;
    case OSSL_OP_STORE:
        add(offer, "p11accel", P11A_PROPERTIES, p11a_store_functions);
        break;
    case OSSL_OP_CIPHER:
        add_ciphers(offer);
        break;
    case OSSL_OP_DIGEST:
        add_digests(offer);
        break;
    case OSSL_OP_MAC:
        if (offloads_hmac())
            add_named(offer, "HMAC", p11a_hmac_functions);
        break;
    case OSSL_OP_RAND:
        if (offloads_bulk(P11A_RAND, P11A_GENERATE))
            add_named(offer, "CTR-DRBG", p11a_random_functions);
        break;
    }
}

static const struct p11a_operation *mirrored_operation(int id)
{
    static const struct p11a_operation *const all[] = {
        &p11a_keymgmt_operation,  &p11a_signature_operation, &p11a_rsa_cipher_operation,
        &p11a_exchange_operation, &p11a_encoder_operation,
    };

    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        if (all[i]->id == id)
            return all[i];
    }
    return NULL;
}

OSSL_ALGORITHM *p11a_make_offer(int operation)
{
    const struct p11a_operation *mirrored = mirrored_operation(operation);
    size_t room = mirrored != NULL ? mirrored->slots : P11A_ALGORITHM_END;
    struct offer offer = {.operation = operation};

    if ((mirrored != NULL && !p11a_make_mirrors(mirrored)) ||
        (offer.rows = OPENSSL_zalloc((room + 1) * sizeof *offer.rows)) == NULL)
        return NULL;
    if (mirrored != NULL)
        add_mirrors(&offer, mirrored);
    else
        add_others(&offer);
    return offer.rows;
}
