/* Key management: the default provider's, except that a named key has a private half no one can read. */
#include "operations.h"

#define HOST(kind, name, ID) P11A_HOST((kind)->keymgmt, keymgmt_##name, KEYMGMT_##ID)

struct generator {
    const struct p11a_kind *kind;
    struct p11a_host_operation *inner;
};

static struct generator *gen_init(const struct p11a_kind *kind, int selection, const OSSL_PARAM params[])
{
    struct generator *generator = OPENSSL_malloc(sizeof *generator);

    if (generator == NULL)
        return NULL;
    *generator = (struct generator){kind, HOST(kind, gen_init, GEN_INIT)(p11a_host_context(), selection, params)};
    if (generator->inner != NULL)
        return generator;
    OPENSSL_free(generator);
    return NULL;
}

static int gen_set_template(struct generator *generator, struct p11a_pkey *template)
{
    OSSL_FUNC_keymgmt_gen_set_template_fn *set = HOST(generator->kind, gen_set_template, GEN_SET_TEMPLATE);

    return set == NULL || set(generator->inner, template->inner);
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
    OSSL_FUNC_keymgmt_set_params_fn *set = HOST(key->kind, set_params, SET_PARAMS);

    if (OSSL_PARAM_locate_const(params, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY) != NULL && !may_replace(key))
        return 0;
    return set == NULL || set(key->inner, params);
}

static int import(struct p11a_pkey *key, int selection, const OSSL_PARAM params[])
{
    return key != NULL && may_replace(key) && HOST(key->kind, import, IMPORT)(key->inner, selection, params);
}

static const OSSL_PARAM *settable_params(const struct p11a_kind *kind)
{
    static const OSSL_PARAM none[] = {OSSL_PARAM_END};
    OSSL_FUNC_keymgmt_settable_params_fn *settable = HOST(kind, settable_params, SETTABLE_PARAMS);

    return settable != NULL ? settable(p11a_host_context()) : none;
}

static const char *operation_name(const struct p11a_kind *kind, int operation)
{
    OSSL_FUNC_keymgmt_query_operation_name_fn *query = HOST(kind, query_operation_name, QUERY_OPERATION_NAME);

    return query != NULL ? query(operation) : kind->name;
}

/* OpenSSL does not tell these functions which kind they serve, so each kind has its own. */
#define KEYMGMT(prefix, kind)                                                                      \
    static struct p11a_pkey *prefix##_new(void *provider)                                          \
    {                                                                                              \
        (void)provider;                                                                            \
        return p11a_pkey_wrap(kind, HOST(kind, new, NEW)(p11a_host_context()));                    \
    }                                                                                              \
    static struct generator *prefix##_gen_init(void *provider, int selection, const OSSL_PARAM params[]) \
    {                                                                                              \
        (void)provider;                                                                            \
        return gen_init(kind, selection, params);                                                  \
    }                                                                                              \
    static const OSSL_PARAM *prefix##_gen_settable(struct generator *generator, void *provider)    \
    {                                                                                              \
        (void)provider;                                                                            \
        return HOST(kind, gen_settable_params, GEN_SETTABLE_PARAMS)(generator ? generator->inner : NULL, \
                                                                    p11a_host_context());          \
    }                                                                                              \
    static const OSSL_PARAM *prefix##_gettable(void *provider)                                     \
    {                                                                                              \
        (void)provider;                                                                            \
        return HOST(kind, gettable_params, GETTABLE_PARAMS)(p11a_host_context());                  \
    }                                                                                              \
    static const OSSL_PARAM *prefix##_settable(void *provider)                                     \
    {                                                                                              \
        (void)provider;                                                                            \
        return settable_params(kind);                                                              \
    }                                                                                              \
    static const OSSL_PARAM *prefix##_import_types(int selection)                                  \
    {                                                                                              \
        return HOST(kind, import_types, IMPORT_TYPES)(selection);                                  \
    }                                                                                              \
    static const OSSL_PARAM *prefix##_export_types(int selection)                                  \
    {                                                                                              \
        return HOST(kind, export_types, EXPORT_TYPES)(selection);                                  \
    }                                                                                              \
    static const char *prefix##_operation_name(int operation)                                      \
    {                                                                                              \
        return operation_name(kind, operation);                                                    \
    }                                                                                              \
    static const OSSL_DISPATCH prefix##_functions[] = {                                            \
        P11A_FUNCTION(KEYMGMT_NEW, prefix##_new),                                                  \
        P11A_FUNCTION(KEYMGMT_FREE, p11a_pkey_free),                                               \
        P11A_FUNCTION(KEYMGMT_LOAD, p11a_pkey_load),                                               \
        P11A_FUNCTION(KEYMGMT_DUP, duplicate),                                                     \
        P11A_FUNCTION(KEYMGMT_GEN_INIT, prefix##_gen_init),                                        \
        P11A_FUNCTION(KEYMGMT_GEN_SET_TEMPLATE, gen_set_template),                                 \
        P11A_FUNCTION(KEYMGMT_GEN_SET_PARAMS, gen_set_params),                                     \
        P11A_FUNCTION(KEYMGMT_GEN_SETTABLE_PARAMS, prefix##_gen_settable),                         \
        P11A_FUNCTION(KEYMGMT_GEN, gen),                                                           \
        P11A_FUNCTION(KEYMGMT_GEN_CLEANUP, gen_cleanup),                                           \
        P11A_FUNCTION(KEYMGMT_GET_PARAMS, get_params),                                             \
        P11A_FUNCTION(KEYMGMT_GETTABLE_PARAMS, prefix##_gettable),                                 \
        P11A_FUNCTION(KEYMGMT_SET_PARAMS, set_params),                                             \
        P11A_FUNCTION(KEYMGMT_SETTABLE_PARAMS, prefix##_settable),                                 \
        P11A_FUNCTION(KEYMGMT_QUERY_OPERATION_NAME, prefix##_operation_name),                      \
        P11A_FUNCTION(KEYMGMT_HAS, has),                                                           \
        P11A_FUNCTION(KEYMGMT_VALIDATE, validate),                                                 \
        P11A_FUNCTION(KEYMGMT_MATCH, match),                                                       \
        P11A_FUNCTION(KEYMGMT_IMPORT, import),                                                     \
        P11A_FUNCTION(KEYMGMT_IMPORT_TYPES, prefix##_import_types),                                \
        P11A_FUNCTION(KEYMGMT_EXPORT, p11a_pkey_export),                                           \
        P11A_FUNCTION(KEYMGMT_EXPORT_TYPES, prefix##_export_types),                                \
        {0, NULL},                                                                                 \
    }

KEYMGMT(rsa, &p11a_kinds[P11A_KIND_RSA]);
KEYMGMT(rsa_pss, &p11a_kinds[P11A_KIND_RSA_PSS]);
KEYMGMT(ec, &p11a_kinds[P11A_KIND_EC]);
KEYMGMT(dsa, &p11a_kinds[P11A_KIND_DSA]);
KEYMGMT(dh, &p11a_kinds[P11A_KIND_DH]);

const OSSL_DISPATCH *const p11a_keymgmt_functions[P11A_KIND_COUNT] = {
    [P11A_KIND_RSA] = rsa_functions, [P11A_KIND_RSA_PSS] = rsa_pss_functions, [P11A_KIND_EC] = ec_functions,
    [P11A_KIND_DSA] = dsa_functions, [P11A_KIND_DH] = dh_functions,
};
