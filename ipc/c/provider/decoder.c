/*
 * Reads reference files wherever OpenSSL reads a private key. It takes two steps,
 * PEM to DER and DER to a key, because the file store runs only the first itself.
 * A decoder succeeds for input that is not its own, so that others are tried.
 */
#include <openssl/core_object.h>
#include <string.h>

#include "operations.h"
#include "reference.h"

/* Says on stderr why not, and returns NULL. The caller frees the key. */
static struct p11a_pkey *follow(const struct p11a_host *host, const struct p11a_reference *reference)
{
    struct p11a_error error;
    struct p11a_pkey *key = p11a_pkey_open(host, reference->name);

    if (key == NULL)
        return NULL;
    struct p11a_bytes spki = p11a_key_info(key->named)->spki;
    if (spki.len == reference->spki.len && memcmp(spki.data, reference->spki.data, spki.len) == 0)
        return key;
    p11a_fail(&error, P11A_ERR_KEY_CHANGED,
              "key \"%s\" has changed, and no longer matches its reference file: "
              "write that again with `p11accel key ref %s`",
              reference->name, reference->name);
    p11a_raise_and_tell(&error);
    p11a_pkey_free(key);
    return NULL;
}

/* A selection of 0 means whatever is there. */
static int wants_private(void *provider, int selection)
{
    (void)provider;
    return selection == 0 || (selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY) != 0;
}

static bool pass_on(const struct p11a_kind *kind, uint8_t *der, size_t len, OSSL_CALLBACK *next, void *argument)
{
    int type = OSSL_OBJECT_PKEY;
    const OSSL_PARAM params[] = {
        OSSL_PARAM_int(OSSL_OBJECT_PARAM_TYPE, &type),
        OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA_TYPE, (char *)kind->name, 0),
        OSSL_PARAM_octet_string(OSSL_OBJECT_PARAM_DATA, der, len),
        OSSL_PARAM_END,
    };

    return next(params, argument);
}

/* This step opens the key too, since the file store discards the errors of the second. */
static bool decode_pem(const struct p11a_host *host, BIO *input, uint8_t *der, OSSL_CALLBACK *next, void *argument)
{
    struct p11a_error error;
    struct p11a_reference reference;
    size_t len;

    if (!p11a_reference_unarmor(input, der, &len, &error))
        return p11a_raise_and_tell(&error);
    if (len == 0)
        return true;
    if (!p11a_reference_parse((struct p11a_bytes){der, len}, &reference, &error))
        return p11a_raise_and_tell(&error);

    struct p11a_pkey *key = follow(host, &reference);
    bool ok = key != NULL && pass_on(key->kind, der, len, next, argument);
    p11a_pkey_free(key);
    return ok;
}

static bool decode_der(const struct p11a_host *host, const struct p11a_kind *kind, BIO *input, uint8_t *der,
                       OSSL_CALLBACK *next, void *argument)
{
    struct p11a_error not_ours;
    struct p11a_reference reference;
    size_t len = 0;

    if (!BIO_read_ex(input, der, P11A_MAX_REFERENCE, &len) ||
        !p11a_reference_parse((struct p11a_bytes){der, len}, &reference, &not_ours))
        return true;

    struct p11a_pkey *key = follow(host, &reference);
    bool ok = key != NULL && (key->kind != kind || p11a_pkey_offer(key, next, argument));
    p11a_pkey_free(key);
    return ok;
}

/* kind is NULL for the first step. */
static bool decode(const struct p11a_host *host, const struct p11a_kind *kind, OSSL_CORE_BIO *core_input, int selection,
                   OSSL_CALLBACK *next, void *argument)
{
    BIO *input = BIO_new_from_core_bio(p11a_private_host()->library, core_input);
    uint8_t *der = OPENSSL_malloc(P11A_MAX_REFERENCE);
    bool ok = input != NULL && der != NULL;

    if (ok && wants_private(NULL, selection))
        ok = kind == NULL ? decode_pem(host, input, der, next, argument)
                          : decode_der(host, kind, input, der, next, argument);
    OPENSSL_clear_free(der, P11A_MAX_REFERENCE); /* it may hold another's private key */
    BIO_free(input);
    return ok;
}

/* A decoder's only state is the host. */
static void *new_decoder(void *provider)
{
    return provider;
}

static void free_decoder(void *decoder)
{
    (void)decoder;
}

#define DECODER(name, kind)                                                                               \
    static int name##_decode(void *decoder, OSSL_CORE_BIO *input, int selection, OSSL_CALLBACK *next,     \
                             void *argument, OSSL_PASSPHRASE_CALLBACK *passphrase, void *passphrase_argument) \
    {                                                                                                     \
        (void)passphrase, (void)passphrase_argument;                                                      \
        return decode(decoder, kind, input, selection, next, argument);                                   \
    }
#define FUNCTIONS(name)                                                \
    {                                                                  \
        P11A_FUNCTION(DECODER_NEWCTX, new_decoder),                    \
        P11A_FUNCTION(DECODER_FREECTX, free_decoder),                  \
        P11A_FUNCTION(DECODER_DOES_SELECTION, wants_private),          \
        P11A_FUNCTION(DECODER_DECODE, name##_decode),                  \
        P11A_FUNCTION(DECODER_EXPORT_OBJECT, p11a_pkey_export_object), \
        {0, NULL},                                                     \
    }

DECODER(pem, NULL)
const OSSL_DISPATCH p11a_pem_decoder_functions[] = FUNCTIONS(pem);

/* A decoder is not told which kind it serves, so each kind has the slot of its number. */
#define SLOT(n) DECODER(slot_##n, &p11a_kinds[n % P11A_KIND_COUNT])
P11A_16_SLOTS(SLOT)
_Static_assert(P11A_KIND_COUNT <= 16, "each kind needs a slot");

const OSSL_DISPATCH *p11a_der_decoder_functions(const struct p11a_kind *kind)
{
#define ROW(n) FUNCTIONS(slot_##n),
    static const OSSL_DISPATCH slots[][6] = {P11A_16_SLOTS(ROW)};

    return slots[kind - p11a_kinds];
}
