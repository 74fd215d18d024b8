/*
 * Writing keys out. The default provider's encoders get the key that ours wraps,
 * since a trip through export and import would lose a curve's form. In place of
 * a named key's private half comes its reference.
 */
#include <string.h>

#include "operations.h"
#include "reference.h"

#define HOST(mirror, name, ID) P11A_HOST((mirror)->host, encoder_##name, ENCODER_##ID)

struct encoder {
    const struct p11a_mirror *mirror;
    struct p11a_host_operation *inner;
    bool encrypts;
};

static struct encoder *new_encoder(const struct p11a_mirror *mirror, const struct p11a_host *host)
{
    struct encoder *e = OPENSSL_zalloc(sizeof *e);

    if (e == NULL)
        return NULL;
    e->mirror = mirror;
    if ((e->inner = HOST(mirror, newctx, NEWCTX)(host->context)) != NULL)
        return e;
    OPENSSL_free(e);
    return NULL;
}

static void free_encoder(struct encoder *e)
{
    if (e != NULL)
        HOST(e->mirror, freectx, FREECTX)(e->inner);
    OPENSSL_free(e);
}

static int set_params(struct encoder *e, const OSSL_PARAM params[])
{
    const OSSL_PARAM *cipher = OSSL_PARAM_locate_const(params, OSSL_ENCODER_PARAM_CIPHER);

    if (cipher != NULL)
        e->encrypts = cipher->data != NULL;
    return HOST(e->mirror, set_ctx_params, SET_CTX_PARAMS)(e->inner, params);
}

static bool has_property(const struct encoder *e, const char *clause)
{
    return strstr(e->mirror->ours.property_definition, clause) != NULL;
}

static bool write_reference(const struct encoder *e, const struct p11a_pkey *key, BIO *output)
{
    const struct p11a_key_info *info = p11a_key_info(key->named);
    bool pem = has_property(e, "output=pem");

    if (!pem && !has_property(e, "output=der"))
        return p11a_pkey_withhold(key);
    if (e->encrypts || has_property(e, "structure=EncryptedPrivateKeyInfo"))
        return p11a_raise("a named key is written as a reference, which holds no secret: leave out the cipher");
    if (!key->kind->has_reference)
        return p11a_pkey_withhold(key);
    return p11a_reference_write(info, pem, output) || p11a_raise("cannot write the key's reference");
}

static bool write_heading(const struct p11a_pkey *key, BIO *output)
{
    struct p11a_bytes name = p11a_key_info(key->named)->name;

    return BIO_printf(output, "Named key p11accel:%.*s, whose private half stays in the daemon\n", (int)name.len,
                      (const char *)name.data) > 0;
}

static int encode(struct encoder *e, OSSL_CORE_BIO *core_output, const struct p11a_pkey *key,
                  const OSSL_PARAM abstract[], int selection, OSSL_PASSPHRASE_CALLBACK *passphrase, void *argument)
{
    if (key != NULL && key->named != NULL && (selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY) != 0) {
        BIO *output = BIO_new_from_core_bio(p11a_private_host()->library, core_output);
        bool text = has_property(e, "output=text");
        bool ok = output != NULL && (text ? write_heading(key, output) : write_reference(e, key, output));

        BIO_free(output);
        if (!ok || !text)
            return ok;
        selection = (selection & ~OSSL_KEYMGMT_SELECT_PRIVATE_KEY) | OSSL_KEYMGMT_SELECT_PUBLIC_KEY;
    }
    return HOST(e->mirror, encode, ENCODE)(e->inner, core_output, key != NULL ? key->inner : NULL, abstract, selection,
                                           passphrase, argument);
}

static const struct p11a_mirror *mirrors[128];

#define EACH_SLOT(X) P11A_64_SLOTS(X, 00) P11A_64_SLOTS(X, 01)

#define SLOT(n)                                                                           \
    static struct encoder *new_##n(const struct p11a_host *host)                          \
    {                                                                                     \
        return new_encoder(mirrors[n], host);                                             \
    }                                                                                     \
    static const OSSL_PARAM *settable_##n(const struct p11a_host *host)                   \
    {                                                                                     \
        return HOST(mirrors[n], settable_ctx_params, SETTABLE_CTX_PARAMS)(host->context); \
    }                                                                                     \
    static int does_selection_##n(const struct p11a_host *host, int selection)            \
    {                                                                                     \
        return HOST(mirrors[n], does_selection, DOES_SELECTION)(host->context, selection); \
    }
EACH_SLOT(SLOT)

static struct p11a_slot_functions of_slot(size_t slot)
{
#define CASE(n)                                                       \
    case n:                                                           \
        return (struct p11a_slot_functions){{                         \
            P11A_FUNCTION(ENCODER_NEWCTX, new_##n),                   \
            P11A_FUNCTION(ENCODER_SETTABLE_CTX_PARAMS, settable_##n), \
            P11A_FUNCTION(ENCODER_DOES_SELECTION, does_selection_##n), \
        }};
    switch (slot) {
        EACH_SLOT(CASE)
    }
    return (struct p11a_slot_functions){0};
}

/* Without a function to import one, they never get another provider's key. */
static const OSSL_DISPATCH shared[] = {
    P11A_FUNCTION(ENCODER_FREECTX, free_encoder),
    P11A_FUNCTION(ENCODER_SET_CTX_PARAMS, set_params),
    P11A_FUNCTION(ENCODER_ENCODE, encode),
    {0, NULL},
};

const struct p11a_operation p11a_encoder_operation = {
    .id = OSSL_OP_ENCODER,
    .shared = shared,
    .of_slot = of_slot,
    .slots = sizeof mirrors / sizeof *mirrors,
    .mirrors = mirrors,
};
