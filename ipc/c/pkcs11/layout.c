#include "layout.h"
#include "client/der.h"

#include <string.h>

enum { CIPHERS = 1, SIGNS = 2, DERIVES = 4 };

/* Each list ends at its first zero, which as CKA_CLASS is never a key's part. */
struct layout {
    CK_KEY_TYPE key_type;
    unsigned can;
    CK_ATTRIBUTE_TYPE public_parts[4], private_parts[4];
    CK_ATTRIBUTE_TYPE public_value; /* the last public part, if a private key comes without it */
    CK_ULONG parameter_set;         /* where one key_type has several */
    const char *curve_name;         /* in DER, if it may stand for the curve's identifier */
};

#define ML_DSA(n) [P11A_KEY_MLDSA##n] = {CKK_ML_DSA, SIGNS, {0}, {CKA_SEED}, CKA_VALUE, CKP_ML_DSA_##n, NULL}
#define PLAIN(key_type, can, ...) {key_type, can, __VA_ARGS__, 0, 0, NULL}

/* NULL for a type that the module does not handle. */
static const struct layout *layout_of(enum p11a_key_type type)
{
    static const struct layout ecdsa = {CKK_EC, SIGNS | DERIVES, {0}, {CKA_VALUE}, CKA_EC_POINT, 0, NULL};
    static const struct layout layouts[P11A_KEY_TYPE_END] = {
        [P11A_KEY_RSA] = PLAIN(CKK_RSA, CIPHERS | SIGNS, {CKA_MODULUS, CKA_PUBLIC_EXPONENT},
                               {CKA_PRIVATE_EXPONENT, CKA_PRIME_1, CKA_PRIME_2}),
        [P11A_KEY_DSA] = {CKK_DSA, SIGNS, {CKA_PRIME, CKA_SUBPRIME, CKA_BASE}, {CKA_VALUE}, CKA_VALUE, 0, NULL},
        [P11A_KEY_DH] = PLAIN(CKK_DH, DERIVES, {CKA_PRIME, CKA_BASE}, {CKA_VALUE}),
        [P11A_KEY_ED25519] = {CKK_EC_EDWARDS, SIGNS, {0}, {CKA_VALUE}, CKA_EC_POINT, 0, "\x13\x0c" "edwards25519"},
        ML_DSA(44), ML_DSA(65), ML_DSA(87),
        [P11A_KEY_AES] = PLAIN(CKK_AES, CIPHERS, {0}, {CKA_VALUE}),
        [P11A_KEY_DES] = PLAIN(CKK_DES, CIPHERS, {0}, {CKA_VALUE}),
        [P11A_KEY_DES3] = PLAIN(CKK_DES3, CIPHERS, {0}, {CKA_VALUE}),
        [P11A_KEY_RC4] = PLAIN(CKK_RC4, CIPHERS, {0}, {CKA_VALUE}),
        [P11A_KEY_HMAC] = PLAIN(CKK_GENERIC_SECRET, SIGNS, {0}, {CKA_VALUE}),
    };
    const struct p11a_key_type_info *info = p11a_key_type_info(type);

    if (info && info->algorithm == P11A_ECDSA)
        return &ecdsa;
    return info && layouts[type].can ? &layouts[type] : NULL;
}

/* The CKA_EC_PARAMS of a type that has a point. */
static struct p11a_bytes curve_of(enum p11a_key_type type)
{
    return p11a_key_types[type].curve_bits ? p11a_key_types[type].curve : p11a_key_types[type].oid;
}

CK_KEY_TYPE p11m_key_type(enum p11a_key_type type)
{
    const struct layout *layout = layout_of(type);
    return layout ? layout->key_type : CK_UNAVAILABLE_INFORMATION;
}

enum { DSA_Q = 1, UNCOMPRESSED = 0x04 };

static uint32_t bit_length(struct p11a_bytes number)
{
    for (size_t i = 0; i < number.len; i++)
        if (number.data[i])
            return (uint32_t)(8 * (number.len - i - 1) + 32 - (size_t)__builtin_clz(number.data[i]));
    return 0;
}

size_t p11m_key_width(const struct p11a_key_parts *parts)
{
    size_t signature_size = p11a_algorithms[p11a_key_types[parts->type].algorithm].signature_size;

    if (signature_size)
        return signature_size;
    if (parts->type == P11A_KEY_DSA)
        return 2 * ((bit_length(parts->public_parts[DSA_Q]) + 7) / 8);
    return (p11a_key_types[parts->type].curve_bits ? 2 : 1) * (((size_t)parts->bits + 7) / 8);
}

static void put_point(struct p11a_buffer *list, struct p11a_bytes point)
{
    const uint8_t short_form[] = {P11A_DER_OCTET_STRING, (uint8_t)point.len};
    const uint8_t long_form[] = {P11A_DER_OCTET_STRING, 0x81, (uint8_t)point.len};
    struct p11a_buffer wrapped = {0};

    p11a_buffer_append(&wrapped, point.len < 0x80 ? (struct p11a_bytes){short_form, 2} : (struct p11a_bytes){long_form, 3});
    p11a_buffer_append(&wrapped, point);
    p11m_put(list, CKA_EC_POINT, p11a_buffer_bytes(&wrapped));
    list->failed |= wrapped.failed;
    p11a_buffer_free(&wrapped);
}

bool p11m_put_key(struct p11a_buffer *list, CK_OBJECT_CLASS class, const struct p11a_key_parts *parts)
{
    const struct layout *layout = layout_of(parts->type);

    if (!layout)
        return false;
    p11m_put_number(list, CKA_CLASS, class);
    p11m_put_number(list, CKA_KEY_TYPE, layout->key_type);
    size_t last = 0;
    for (; layout->public_parts[last]; last++)
        p11m_put(list, layout->public_parts[last], parts->public_parts[last]);
    if (layout->public_value == CKA_EC_POINT) {
        p11m_put(list, CKA_EC_PARAMS, curve_of(parts->type));
        put_point(list, parts->public_parts[last]);
    } else if (layout->public_value && class == CKO_PUBLIC_KEY) {
        p11m_put(list, layout->public_value, parts->public_parts[last]);
    }
    if (layout->parameter_set)
        p11m_put_number(list, CKA_PARAMETER_SET, layout->parameter_set);
    if (parts->type == P11A_KEY_RSA)
        p11m_put_number(list, CKA_MODULUS_BITS, parts->bits);
    if (class == CKO_SECRET_KEY)
        p11m_put_number(list, CKA_VALUE_LEN, p11m_key_width(parts));
    return true;
}

void p11m_put_private_parts(struct p11a_buffer *list, const struct p11a_key_parts *parts)
{
    static const CK_ATTRIBUTE_TYPE after_primes[] = {CKA_EXPONENT_1, CKA_EXPONENT_2, CKA_COEFFICIENT};
    const CK_ATTRIBUTE_TYPE *types = layout_of(parts->type)->private_parts;
    size_t at = 0;

    for (; types[at]; at++)
        p11m_put(list, types[at], parts->private_parts[at]);
    for (size_t i = 0; parts->type == P11A_KEY_RSA && i < P11M_COUNT(after_primes) && at + i < parts->private_count; i++)
        p11m_put(list, after_primes[i], parts->private_parts[at + i]);
}

bool p11m_is_secret_part(enum p11a_key_type type, CK_ATTRIBUTE_TYPE part)
{
    if (type != P11A_KEY_RSA)
        return part == CKA_VALUE || (part == CKA_SEED && p11m_key_type(type) == CKK_ML_DSA);
    return part == CKA_PRIVATE_EXPONENT || part == CKA_PRIME_1 || part == CKA_PRIME_2 || part == CKA_EXPONENT_1 ||
           part == CKA_EXPONENT_2 || part == CKA_COEFFICIENT;
}

bool p11m_has_material(const struct p11a_buffer *list)
{
    static const CK_ATTRIBUTE_TYPE material[] = {
        CKA_VALUE, CKA_SEED, CKA_EC_POINT, CKA_PUBLIC_KEY_INFO, CKA_MODULUS, CKA_PRIVATE_EXPONENT,
        CKA_PRIME_1, CKA_PRIME_2, CKA_EXPONENT_1, CKA_EXPONENT_2, CKA_COEFFICIENT,
    };

    for (size_t i = 0; i < P11M_COUNT(material); i++)
        if (p11m_get(list, material[i]).data)
            return true;
    return false;
}

static bool is_hmac_key(CK_KEY_TYPE key_type)
{
    switch (key_type) {
    case CKK_MD5_HMAC: case CKK_RIPEMD128_HMAC: case CKK_RIPEMD160_HMAC: case CKK_SHA_1_HMAC:
    case CKK_SHA224_HMAC: case CKK_SHA256_HMAC: case CKK_SHA384_HMAC: case CKK_SHA512_HMAC:
        return true;
    default:
        return false;
    }
}

/* Checks the attribute that tells a type from the others of its CK_KEY_TYPE, if there are any. */
static CK_RV check_domain(const struct p11a_buffer *list, enum p11a_key_type type)
{
    const struct layout *layout = layout_of(type);

    if (layout->parameter_set) {
        if (!p11m_get(list, CKA_PARAMETER_SET).data)
            return CKR_TEMPLATE_INCOMPLETE;
        return p11m_get_number(list, CKA_PARAMETER_SET) == layout->parameter_set ? CKR_OK : CKR_PARAMETER_SET_NOT_SUPPORTED;
    }
    if (layout->public_value != CKA_EC_POINT)
        return CKR_OK;
    const struct p11a_bytes curve = p11m_get(list, CKA_EC_PARAMS);
    const char *name = layout->curve_name;
    if (!curve.data)
        return CKR_TEMPLATE_INCOMPLETE;
    return p11m_equal(curve, curve_of(type)) || (name && p11m_equal(curve, (struct p11a_bytes){(const uint8_t *)name, strlen(name)}))
               ? CKR_OK
               : CKR_CURVE_NOT_SUPPORTED;
}

CK_RV p11m_get_type(const struct p11a_buffer *list, enum p11a_key_type *found)
{
    CK_KEY_TYPE key_type = p11m_get_number(list, CKA_KEY_TYPE);
    CK_RV rv = CKR_ATTRIBUTE_VALUE_INVALID;

    if (key_type == CK_UNAVAILABLE_INFORMATION)
        return CKR_TEMPLATE_INCOMPLETE;
    if (is_hmac_key(key_type))
        key_type = CKK_GENERIC_SECRET;
    for (enum p11a_key_type type = 0; rv != CKR_OK && type < P11A_KEY_TYPE_END; type++)
        if (p11m_key_type(type) == key_type && (rv = check_domain(list, type)) == CKR_OK)
            *found = type;
    return rv;
}

static bool get_parts(const struct p11a_buffer *list, const CK_ATTRIBUTE_TYPE *types, struct p11a_bytes *parts, size_t *len)
{
    for (*len = 0; types[*len]; ++*len) {
        parts[*len] = p11m_get(list, types[*len]);
        if (!parts[*len].data)
            return false;
    }
    return true;
}

struct p11a_bytes p11m_bare_point(struct p11a_bytes point, size_t len)
{
    struct p11a_bytes rest = point;
    struct p11a_der wrapped;

    return point.len != len && p11a_der_take(&rest, P11A_DER_OCTET_STRING, &wrapped) && rest.len == 0 ? wrapped.content : point;
}

static CK_RV get_public_value(const struct p11a_buffer *list, enum p11a_key_type type, struct p11a_bytes *value)
{
    const struct p11a_key_type_info *info = &p11a_key_types[type];
    const CK_ATTRIBUTE_TYPE attribute = layout_of(type)->public_value;
    size_t len = info->curve_bits ? 1 + 2 * ((info->curve_bits + 7) / 8) : info->seed_size ? info->max_bits / 8 : 0;

    *value = p11m_get(list, attribute);
    if (!value->data)
        return CKR_TEMPLATE_INCOMPLETE;
    if (attribute == CKA_EC_POINT)
        *value = p11m_bare_point(*value, len);
    return !len || (value->len == len && (!info->curve_bits || value->data[0] == UNCOMPRESSED)) ? CKR_OK
                                                                                                : CKR_ATTRIBUTE_VALUE_INVALID;
}

CK_RV p11m_get_key(const struct p11a_buffer *list, struct p11a_key_parts *parts)
{
    CK_OBJECT_CLASS class = p11m_get_number(list, CKA_CLASS);

    *parts = (struct p11a_key_parts){0};
    if (class == CK_UNAVAILABLE_INFORMATION)
        return CKR_TEMPLATE_INCOMPLETE;
    if (class != CKO_PUBLIC_KEY && class != CKO_PRIVATE_KEY && class != CKO_SECRET_KEY)
        return CKR_ATTRIBUTE_VALUE_INVALID;
    CK_RV rv = p11m_get_type(list, &parts->type);
    if (rv != CKR_OK)
        return rv;
    if ((class == CKO_SECRET_KEY) != p11a_is_secret(parts->type))
        return CKR_TEMPLATE_INCONSISTENT;

    const struct layout *layout = layout_of(parts->type);
    const struct p11a_key_type_info *info = &p11a_key_types[parts->type];
    if (!get_parts(list, layout->public_parts, parts->public_parts, &parts->public_count) ||
        (class != CKO_PUBLIC_KEY && !get_parts(list, layout->private_parts, parts->private_parts, &parts->private_count)))
        return CKR_TEMPLATE_INCOMPLETE;
    if (class == CKO_SECRET_KEY) {
        parts->bits = (uint32_t)(8 * parts->private_parts[0].len);
        return p11a_key_type_takes(parts->type, parts->bits) ? CKR_OK : CKR_ATTRIBUTE_VALUE_INVALID;
    }
    parts->bits = info->min_bits == info->max_bits ? info->max_bits : bit_length(parts->public_parts[0]);
    if (!layout->public_value)
        return parts->bits ? CKR_OK : CKR_ATTRIBUTE_VALUE_INVALID;

    /* A private key comes without its public value. The daemon works out one that is left empty. */
    struct p11a_bytes *public_value = &parts->public_parts[parts->public_count++];
    if (class == CKO_PRIVATE_KEY)
        return !info->seed_size || parts->private_parts[0].len == info->seed_size ? CKR_OK : CKR_ATTRIBUTE_VALUE_INVALID;
    return get_public_value(list, parts->type, public_value);
}

static void put_flags(struct p11a_buffer *list, bool flag, const CK_ATTRIBUTE_TYPE *types)
{
    for (; *types; types++)
        p11m_put_flag(list, *types, flag);
}
#define PUT_FLAGS(list, flag, ...) put_flags(list, flag, (const CK_ATTRIBUTE_TYPE[]){__VA_ARGS__, 0})

void p11m_put_object_defaults(struct p11a_buffer *list)
{
    static const CK_ATTRIBUTE_TYPE empty[] = {CKA_LABEL, CKA_ID, CKA_START_DATE, CKA_END_DATE};

    PUT_FLAGS(list, false, CKA_TOKEN, CKA_PRIVATE, CKA_MODIFIABLE, CKA_COPYABLE);
    PUT_FLAGS(list, true, CKA_DESTROYABLE);
    for (size_t i = 0; i < P11M_COUNT(empty); i++)
        p11m_put(list, empty[i], (struct p11a_bytes){0});
}

void p11m_put_key_defaults(struct p11a_buffer *list, CK_OBJECT_CLASS class, enum p11a_key_type type)
{
    unsigned can = layout_of(type)->can;
    bool ciphers = can & CIPHERS, signs = can & SIGNS, wraps = type == P11A_KEY_RSA;

    p11m_put_object_defaults(list);
    p11m_put_flag(list, CKA_LOCAL, false);
    p11m_put_flag(list, CKA_DERIVE, (can & DERIVES) && class == CKO_PRIVATE_KEY);
    p11m_put_number(list, CKA_KEY_GEN_MECHANISM, CK_UNAVAILABLE_INFORMATION);
    if (class != CKO_PRIVATE_KEY) {
        p11m_put_flag(list, CKA_ENCRYPT, ciphers);
        p11m_put_flag(list, CKA_VERIFY, signs);
        p11m_put_flag(list, CKA_WRAP, wraps);
        PUT_FLAGS(list, false, CKA_TRUSTED, CKA_VERIFY_RECOVER);
    }
    if (class != CKO_PUBLIC_KEY) {
        p11m_put_flag(list, CKA_DECRYPT, ciphers);
        p11m_put_flag(list, CKA_SIGN, signs);
        p11m_put_flag(list, CKA_EXTRACTABLE, true);
        p11m_put_flag(list, CKA_UNWRAP, wraps);
        PUT_FLAGS(list, false, CKA_SIGN_RECOVER, CKA_SENSITIVE, CKA_ALWAYS_SENSITIVE, CKA_NEVER_EXTRACTABLE,
                  CKA_WRAP_WITH_TRUSTED, CKA_ALWAYS_AUTHENTICATE);
    }
    if (class != CKO_SECRET_KEY)
        p11m_put(list, CKA_SUBJECT, (struct p11a_bytes){0});
}
