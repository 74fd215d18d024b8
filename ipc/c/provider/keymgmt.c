/* Key management: the default provider's, except that a named key has a private half no one can read. */
#include "operations.h"

#define HOST(kind, name, ID) P11A_HOST((kind)->keymgmt, keymgmt_##name, KEYMGMT_##ID)

struct generator {
    const struct p11a_kind *kind;
    struct p11a_host_operation *inner;
};

static struct generator *gen_init(const struct p11a_kind *kind, const struct p11a_host *host, int selection,
                                  const OSSL_PARAM params[])
{
    struct generator *generator = OPENSSL_malloc(sizeof *generator);

    if (generator == NULL)
        return NULL;
    *generator = (struct generator){kind, HOST(kind, gen_init, GEN_INIT)(host->context, selection, params)};
    if (generator->inner != NULL)
        return generator;
    OPENSSL_free(generator);
    return NULL;
}

static int gen_set_template(struct generator *generator, struct p11a_pkey *template)
{
    return HOST(generator->kind, gen_set_template, GEN_SET_TEMPLATE)(generator->inner, template->inner);
}

static int gen_get_params(struct generator *generator, OSSL_PARAM params[])
{
    return HOST(generator->kind, gen_get_params, GEN_GET_PARAMS)(generator->inner, params);
}

static int gen_set_params(struct generator *generator, const OSSL_PARAM params[])
{
    return HOST(generator->kind, gen_set_params, GEN_SET_PARAMS)(generator->inner, params);
}

static struct p11a_pkey *gen(struct generator *generator, OSSL_CALLBACK *progress, void *argument)
{
    return p11a_pkey_wrap(generator->kind, HOST(generator->kind, gen, GEN)(generator->inner, progress, argument));
}

static void gen_cleanup(struct generator *generator)
{
    if (generator != NULL)
        HOST(generator->kind, gen_cleanup, GEN_CLEANUP)(generator->inner);
    OPENSSL_free(generator);
}

/* The part of a selection that the inner key can answer for. */
static int visible(const struct p11a_pkey *key, int selection)
{
    if (key->named == NULL || (selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY) == 0)
        return selection;
    return (selection & ~OSSL_KEYMGMT_SELECT_PRIVATE_KEY) | OSSL_KEYMGMT_SELECT_PUBLIC_KEY;
}

static int has(const struct p11a_pkey *key, int selection)
{
    return key != NULL && HOST(key->kind, has, HAS)(key->inner, visible(key, selection));
}

static int validate(const struct p11a_pkey *key, int selection, int depth)
{
    return HOST(key->kind, validate, VALIDATE)(key->inner, visible(key, selection), depth);
}

static int match(const struct p11a_pkey *a, const struct p11a_pkey *b, int selection)
{
    return HOST(a->kind, match, MATCH)(a->inner, b->inner, visible(a, visible(b, selection)));
}

static struct p11a_pkey *duplicate(const struct p11a_pkey *key, int selection)
{
    struct p11a_pkey *copy = p11a_pkey_wrap(key->kind, HOST(key->kind, dup, DUP)(key->inner, visible(key, selection)));

    if (copy != NULL && key->named != NULL && (selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY) != 0)
        copy->named = p11a_key_ref(key->named);
    return copy;
}

static int get_params(struct p11a_pkey *key, OSSL_PARAM params[])
{
    return HOST(key->kind, get_params, GET_PARAMS)(key->inner, params);
}

static bool may_replace(struct p11a_pkey *key)
{
    if (key->named != NULL)
        return p11a_raise("a named key's value cannot be changed");
    p11a_pkey_changed(key);
    return true;
}

static int set_params(struct p11a_pkey *key, const OSSL_PARAM params[])
{
    if (OSSL_PARAM_locate_const(params, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY) != NULL && !may_replace(key))
        return 0;
    return HOST(key->kind, set_params, SET_PARAMS)(key->inner, params);
}

static int import(struct p11a_pkey *key, int selection, const OSSL_PARAM params[])
{
    return key != NULL && may_replace(key) && HOST(key->kind, import, IMPORT)(key->inner, selection, params);
}

static struct p11a_host_operation *inner_of(const struct generator *generator)
{
    return generator != NULL ? generator->inner : NULL;
}

static const struct p11a_mirror *mirrors[16];

#define KIND(slot) mirrors[slot]->kind

#define SLOT(n)                                                                                                    \
    static struct p11a_pkey *new_##n(const struct p11a_host *host)                                                 \
    {                                                                                                              \
        return p11a_pkey_wrap(KIND(n), HOST(KIND(n), new, NEW)(host->context));                                    \
    }                                                                                                              \
    static struct p11a_pkey *new_ex_##n(const struct p11a_host *host, const OSSL_PARAM params[])                   \
    {                                                                                                              \
        return p11a_pkey_wrap(KIND(n), HOST(KIND(n), new_ex, NEW_EX)(host->context, params));                      \
    }                                                                                                              \
    static struct generator *gen_init_##n(const struct p11a_host *host, int selection, const OSSL_PARAM params[])  \
    {                                                                                                              \
        return gen_init(KIND(n), host, selection, params);                                                         \
    }                                                                                                              \
    static const OSSL_PARAM *gen_settable_##n(struct generator *generator, const struct p11a_host *host)           \
    {                                                                                                              \
        return HOST(KIND(n), gen_settable_params, GEN_SETTABLE_PARAMS)(inner_of(generator), host->context);        \
    }                                                                                                              \
    static const OSSL_PARAM *gen_gettable_##n(struct generator *generator, const struct p11a_host *host)           \
    {                                                                                                              \
        return HOST(KIND(n), gen_gettable_params, GEN_GETTABLE_PARAMS)(inner_of(generator), host->context);        \
    }                                                                                                              \
    static const OSSL_PARAM *gettable_##n(const struct p11a_host *host)                                            \
    {                                                                                                              \
        return HOST(KIND(n), gettable_params, GETTABLE_PARAMS)(host->context);                                     \
    }                                                                                                              \
    static const OSSL_PARAM *settable_##n(const struct p11a_host *host)                                            \
    {                                                                                                              \
        return HOST(KIND(n), settable_params, SETTABLE_PARAMS)(host->context);                                     \
    }
P11A_16_SLOTS(SLOT)

static struct p11a_slot_functions of_slot(size_t slot)
{
#define CASE(n)                                                          \
    case n:                                                              \
        return (struct p11a_slot_functions){{                            \
            P11A_FUNCTION(KEYMGMT_NEW, new_##n),                         \
            P11A_FUNCTION(KEYMGMT_NEW_EX, new_ex_##n),                   \
            P11A_FUNCTION(KEYMGMT_GEN_INIT, gen_init_##n),               \
            P11A_FUNCTION(KEYMGMT_GEN_SETTABLE_PARAMS, gen_settable_##n), \
            P11A_FUNCTION(KEYMGMT_GEN_GETTABLE_PARAMS, gen_gettable_##n), \
            P11A_FUNCTION(KEYMGMT_GETTABLE_PARAMS, gettable_##n),        \
            P11A_FUNCTION(KEYMGMT_SETTABLE_PARAMS, settable_##n),        \
        }};
    switch (slot) {
        P11A_16_SLOTS(CASE)
    }
    return (struct p11a_slot_functions){0};
}

static const OSSL_DISPATCH shared[] = {
    P11A_FUNCTION(KEYMGMT_FREE, p11a_pkey_free),
    P11A_FUNCTION(KEYMGMT_LOAD, p11a_pkey_load),
    P11A_FUNCTION(KEYMGMT_DUP, duplicate),
    P11A_FUNCTION(KEYMGMT_GEN_SET_TEMPLATE, gen_set_template),
    P11A_FUNCTION(KEYMGMT_GEN_GET_PARAMS, gen_get_params),
    P11A_FUNCTION(KEYMGMT_GEN_SET_PARAMS, gen_set_params),
    P11A_FUNCTION(KEYMGMT_GEN, gen),
    P11A_FUNCTION(KEYMGMT_GEN_CLEANUP, gen_cleanup),
    P11A_FUNCTION(KEYMGMT_GET_PARAMS, get_params),
    P11A_FUNCTION(KEYMGMT_SET_PARAMS, set_params),
    P11A_FUNCTION(KEYMGMT_HAS, has),
    P11A_FUNCTION(KEYMGMT_VALIDATE, validate),
    P11A_FUNCTION(KEYMGMT_MATCH, match),
    P11A_FUNCTION(KEYMGMT_IMPORT, import),
    P11A_FUNCTION(KEYMGMT_EXPORT, p11a_pkey_export),
    {0, NULL},
};

const struct p11a_operation p11a_keymgmt_operation = {
    .id = OSSL_OP_KEYMGMT,
    .shared = shared,
    .of_slot = of_slot,
    .borrowed = {OSSL_FUNC_KEYMGMT_QUERY_OPERATION_NAME, OSSL_FUNC_KEYMGMT_IMPORT_TYPES, OSSL_FUNC_KEYMGMT_EXPORT_TYPES},
    .slots = sizeof mirrors / sizeof *mirrors,
    .mirrors = mirrors,
};
