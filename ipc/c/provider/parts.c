/* Converts between OpenSSL's key parameters and the parts that the protocol lists for each type. */
#include <openssl/objects.h>
#include <openssl/param_build.h>
#include <string.h>

#include "key.h"

/* A kind whose PEM keys stay on the host, so that only a public key is ever converted. */
#define NAMED_ONLY(ID) [P11A_##ID] = {P11A_KIND_##ID, P11A_KEY_##ID, 1, {OSSL_PKEY_PARAM_PUB_KEY}, {NULL}}

/* The parameters that hold the parts of an algorithm's keys, in the protocol's order. */
static const struct layout {
    int kind;
    enum p11a_key_type type; /* 0 where each curve is a type */
    size_t required;         /* private parts; RSA may have more */
    const char *public_names[P11A_MAX_PARTS], *private_names[P11A_MAX_PARTS];
} layouts[P11A_ALGORITHM_END] = {
    [P11A_RSA] = {P11A_KIND_RSA, P11A_KEY_RSA, 3, {OSSL_PKEY_PARAM_RSA_N, OSSL_PKEY_PARAM_RSA_E},
                  {OSSL_PKEY_PARAM_RSA_D, OSSL_PKEY_PARAM_RSA_FACTOR1, OSSL_PKEY_PARAM_RSA_FACTOR2,
                   OSSL_PKEY_PARAM_RSA_FACTOR3, OSSL_PKEY_PARAM_RSA_FACTOR4, OSSL_PKEY_PARAM_RSA_FACTOR5}},
    [P11A_ECDSA] = {P11A_KIND_EC, 0, 1, {OSSL_PKEY_PARAM_PUB_KEY}, {OSSL_PKEY_PARAM_PRIV_KEY}},
    [P11A_DSA] = {P11A_KIND_DSA, P11A_KEY_DSA, 1,
                  {OSSL_PKEY_PARAM_FFC_P, OSSL_PKEY_PARAM_FFC_Q, OSSL_PKEY_PARAM_FFC_G, OSSL_PKEY_PARAM_PUB_KEY},
                  {OSSL_PKEY_PARAM_PRIV_KEY}},
    [P11A_DH] = {P11A_KIND_DH, P11A_KEY_DH, 1, {OSSL_PKEY_PARAM_FFC_P, OSSL_PKEY_PARAM_FFC_G}, {OSSL_PKEY_PARAM_PRIV_KEY}},
    NAMED_ONLY(ED25519), NAMED_ONLY(MLDSA44), NAMED_ONLY(MLDSA65), NAMED_ONLY(MLDSA87),
};

/* NULL for a type that is not handled. */
static const struct layout *layout_of(enum p11a_key_type type)
{
    const struct p11a_key_type_info *info = p11a_key_type_info(type);
    const struct layout *layout = info != NULL ? &layouts[info->algorithm] : NULL;

    if (layout == NULL || layout->required == 0)
        return NULL;
    return (layout->type != 0 ? layout->type == type : p11a_ossl_curve(type) != NULL) ? layout : NULL;
}

const struct p11a_kind *p11a_kind_of(const struct p11a_key_parts *parts)
{
    const struct layout *layout = layout_of(parts->type);
    struct p11a_pss_rule rule;

    /* The daemon does not know a DH key's public value. */
    if (layout == NULL || parts->type == P11A_KEY_DH)
        return NULL;
    return &p11a_kinds[p11a_key_pss_rule(parts, &rule) ? P11A_KIND_RSA_PSS : layout->kind];
}

static bool push_digest(OSSL_PARAM_BLD *builder, const char *name, enum p11a_hash hash)
{
    int nid = p11a_ossl_hash_nid(hash);

    return nid != NID_undef && OSSL_PARAM_BLD_push_utf8_string(builder, name, OBJ_nid2sn(nid), 0);
}

static bool push_restriction(OSSL_PARAM_BLD *builder, const struct p11a_key_parts *parts)
{
    struct p11a_pss_rule rule;

    if (!p11a_key_pss_rule(parts, &rule) || rule.hash == P11A_HASH_NONE)
        return true;
    return push_digest(builder, OSSL_PKEY_PARAM_RSA_DIGEST, rule.hash) &&
           push_digest(builder, OSSL_PKEY_PARAM_RSA_MGF1_DIGEST, rule.mgf_hash) &&
           OSSL_PARAM_BLD_push_int(builder, OSSL_PKEY_PARAM_RSA_PSS_SALTLEN, rule.min_salt);
}

bool p11a_parts_import(const struct p11a_kind *kind, struct p11a_host_key *inner, const struct p11a_key_parts *parts)
{
    const struct layout *layout = layout_of(parts->type);
    const struct p11a_curve *curve = p11a_ossl_curve(parts->type);
    BIGNUM *numbers[P11A_MAX_PARTS] = {NULL};
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    OSSL_PARAM *params = NULL;
    bool ok = builder != NULL && push_restriction(builder, parts);

    for (size_t i = 0; ok && layout->public_names[i] != NULL; i++) {
        const char *name = layout->public_names[i];
        struct p11a_bytes part = parts->public_parts[i];

        if (i >= parts->public_count)
            ok = false;
        else if (p11a_key_types[parts->type].seed_size != 0)
            ok = OSSL_PARAM_BLD_push_octet_string(builder, name, part.data, part.len);
        else if (part.len > P11A_MAX_MODULUS)
            ok = false;
        else if (curve != NULL)
            ok = OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME, curve->name, 0) &&
                 OSSL_PARAM_BLD_push_octet_string(builder, name, part.data, part.len);
        else
            ok = (numbers[i] = BN_bin2bn(part.data, (int)part.len, NULL)) != NULL &&
                 OSSL_PARAM_BLD_push_BN(builder, name, numbers[i]);
    }
    ok = ok && (params = OSSL_PARAM_BLD_to_param(builder)) != NULL &&
         P11A_HOST(kind->keymgmt, keymgmt_import, KEYMGMT_IMPORT)(
             inner, OSSL_KEYMGMT_SELECT_PUBLIC_KEY | OSSL_KEYMGMT_SELECT_ALL_PARAMETERS, params);

    OSSL_PARAM_free(params);
    OSSL_PARAM_BLD_free(builder);
    for (size_t i = 0; i < P11A_MAX_PARTS; i++)
        BN_free(numbers[i]);
    return ok;
}

/* One key's parts, while they are gathered. Each part is allocated, and wiped when freed. */
struct export {
    const struct p11a_pkey *key;
    const struct layout *layout; /* NULL for a curve that the daemon lacks */
    struct p11a_key_parts parts;
};

/* 0 for a curve that is not offloaded. */
static enum p11a_key_type type_of(const struct p11a_kind *kind, const OSSL_PARAM params[])
{
    const char *name = p11a_take_text(params, OSSL_PKEY_PARAM_GROUP_NAME);

    if (kind->algorithm != P11A_ECDSA)
        return layouts[kind->algorithm].type;
    for (enum p11a_key_type type = 0; name != NULL && type < P11A_KEY_TYPE_END; type++) {
        const struct p11a_curve *curve = p11a_ossl_curve(type);

        if (curve != NULL && strcmp(curve->name, name) == 0)
            return type;
    }
    return 0;
}

/* Copies the numbers up to the first that is missing. */
static bool gather_numbers(const OSSL_PARAM params[], const char *const names[], struct p11a_bytes parts[],
                           size_t *count)
{
    for (const OSSL_PARAM *param; names[*count] != NULL; ++*count) {
        if ((param = OSSL_PARAM_locate_const(params, names[*count])) == NULL)
            break;

        BIGNUM *number = BN_secure_new();
        uint8_t *bytes = OPENSSL_malloc(param->data_size + 1);
        bool ok = number != NULL && bytes != NULL && OSSL_PARAM_get_BN(param, &number);

        parts[*count] = (struct p11a_bytes){bytes, ok ? (size_t)BN_bn2bin(number, bytes) : 0};
        BN_clear_free(number);
        if (!ok)
            return false;
    }
    return true;
}

static bool gather_point(struct export *g)
{
    uint8_t *point = OPENSSL_malloc(P11A_MAX_POINT);

    g->parts.public_parts[0] = (struct p11a_bytes){point, point != NULL ? p11a_pkey_point(g->key, point) : 0};
    g->parts.public_count = g->parts.public_parts[0].len > 0;
    return point != NULL;
}

static int gather(const OSSL_PARAM params[], void *argument)
{
    struct export *g = argument;
    struct p11a_key_parts *parts = &g->parts;

    parts->type = type_of(g->key->kind, params);
    if ((g->layout = layout_of(parts->type)) == NULL)
        return 1;
    if (!gather_numbers(params, g->layout->private_names, parts->private_parts, &parts->private_count))
        return 0;
    if (p11a_ossl_curve(parts->type) != NULL)
        return gather_point(g);
    return gather_numbers(params, g->layout->public_names, parts->public_parts, &parts->public_count);
}

bool p11a_parts_export(const struct p11a_pkey *key, bool with_private, struct p11a_key **remote,
                       struct p11a_error *error)
{
    struct export g = {.key = key};
    int selection = OSSL_KEYMGMT_SELECT_ALL & ~(with_private ? 0 : OSSL_KEYMGMT_SELECT_PRIVATE_KEY);
    bool ok;

    if (!P11A_HOST(key->kind->keymgmt, keymgmt_export, KEYMGMT_EXPORT)(key->inner, selection, gather, &g))
        ok = p11a_fail(error, P11A_ERR_FAILED, "cannot read the %s key's parts from OpenSSL", key->kind->name);
    else if (g.layout == NULL)
        ok = p11a_fail(error, P11A_ERR_UNSUPPORTED, P11A_OTHER_CURVE);
    else if (g.layout->public_names[g.parts.public_count] != NULL)
        ok = p11a_fail(error, P11A_ERR_UNSUPPORTED, "the key lacks its public half");
    else if (with_private && g.parts.private_count < g.layout->required)
        ok = p11a_fail(error, P11A_ERR_UNSUPPORTED, "the key lacks its primes");
    else
        ok = p11a_key_new(&g.parts, remote, error);

    for (size_t i = 0; i < P11A_MAX_PARTS; i++) {
        OPENSSL_free((uint8_t *)g.parts.public_parts[i].data);
        OPENSSL_clear_free((uint8_t *)g.parts.private_parts[i].data, g.parts.private_parts[i].len);
    }
    return ok;
}
