#include "layout.h"
#include "client/der.h"

enum { CIPHERS = 1, SIGNS = 2, DERIVES = 4 };

/* Each list ends at its first zero, which as CKA_CLASS is never a key's part. */
struct layout {
    CK_KEY_TYPE key_type;
    unsigned can;
    CK_ATTRIBUTE_TYPE public_parts[4], private_parts[4];
};

/* NULL for a type that the module does not handle. */
static const struct layout *layout_of(enum p11a_key_type type)
{
    static const struct layout ecdsa = {CKK_EC, SIGNS, {0}, {CKA_VALUE}}, layouts[P11A_KEY_TYPE_END] = {
        [P11A_KEY_RSA] = {CKK_RSA, CIPHERS | SIGNS, {CKA_MODULUS, CKA_PUBLIC_EXPONENT},
                          {CKA_PRIVATE_EXPONENT, CKA_PRIME_1, CKA_PRIME_2}},
        [P11A_KEY_DSA] = {CKK_DSA, SIGNS, {CKA_PRIME, CKA_SUBPRIME, CKA_BASE}, {CKA_VALUE}},
        [P11A_KEY_DH] = {CKK_DH, DERIVES, {CKA_PRIME, CKA_BASE}, {CKA_VALUE}},
        [P11A_KEY_AES] = {CKK_AES, CIPHERS, {0}, {CKA_VALUE}},
        [P11A_KEY_DES] = {CKK_DES, CIPHERS, {0}, {CKA_VALUE}},
        [P11A_KEY_DES3] = {CKK_DES3, CIPHERS, {0}, {CKA_VALUE}},
        [P11A_KEY_RC4] = {CKK_RC4, CIPHERS, {0}, {CKA_VALUE}},
        [P11A_KEY_HMAC] = {CKK_GENERIC_SECRET, SIGNS, {0}, {CKA_VALUE}},
    };
    const struct p11a_key_type_info *info = p11a_key_type_info(type);

    if (info && info->algorithm == P11A_ECDSA)
        return &ecdsa;
    return info && layouts[type].can ? &layouts[type] : NULL;
}

CK_KEY_TYPE p11m_key_type(enum p11a_key_type type)
{
    const struct layout *layout = layout_of(type);
    return layout ? layout->key_type : CK_UNAVAILABLE_INFORMATION;
}

enum { DSA_Q = 1, DSA_Y = 3, UNCOMPRESSED = 0x04 };

static uint32_t bit_length(struct p11a_bytes number)
{
    for (size_t i = 0; i < number.len; i++)
        if (number.data[i])
            return (uint32_t)(8 * (number.len - i - 1) + 32 - (size_t)__builtin_clz(number.data[i]));
    return 0;
}

size_t p11m_key_width(const struct p11a_key_parts *parts)
{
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
    const struct p11a_key_type_info *info = &p11a_key_types[parts->type];
    p11m_put_number(list, CKA_CLASS, class);
    p11m_put_number(list, CKA_KEY_TYPE, layout->key_type);
    for (size_t i = 0; layout->public_parts[i]; i++)
        p11m_put(list, layout->public_parts[i], parts->public_parts[i]);
    if (info->curve_bits) {
        p11m_put(list, CKA_EC_PARAMS, info->curve);
        put_point(list, parts->public_parts[0]);
    }
    if (parts->type == P11A_KEY_RSA)
        p11m_put_number(list, CKA_MODULUS_BITS, parts->bits);
    if (parts->type == P11A_KEY_DSA && class == CKO_PUBLIC_KEY)
        p11m_put(list, CKA_VALUE, parts->public_parts[DSA_Y]);
    if (class == CKO_SECRET_KEY)
        p11m_put_number(list, CKA_VALUE_LEN, p11m_key_width(parts));
    return true;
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

static CK_RV get_type(const struct p11a_buffer *list, enum p11a_key_type *found)
{
    CK_KEY_TYPE key_type = p11m_get_number(list, CKA_KEY_TYPE);
    struct p11a_bytes curve = p11m_get(list, CKA_EC_PARAMS);

    if (key_type == CK_UNAVAILABLE_INFORMATION || (key_type == CKK_EC && !curve.data))
        return CKR_TEMPLATE_INCOMPLETE;
    if (is_hmac_key(key_type))
        key_type = CKK_GENERIC_SECRET;
    for (*found = 0; *found < P11A_KEY_TYPE_END; ++*found)
        if (p11m_key_type(*found) == key_type && (key_type != CKK_EC || p11m_equal(curve, p11a_key_types[*found].curve)))
            return CKR_OK;
    return key_type == CKK_EC ? CKR_CURVE_NOT_SUPPORTED : CKR_ATTRIBUTE_VALUE_INVALID;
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

/* The specification wraps a point in an OCTET STRING, and some programs do not. */
static CK_RV get_point(const struct p11a_buffer *list, uint32_t bits, struct p11a_bytes *point)
{
    size_t len = 1 + 2 * ((bits + 7) / 8);
    struct p11a_der wrapped;

    *point = p11m_get(list, CKA_EC_POINT);
    if (!point->data)
        return CKR_TEMPLATE_INCOMPLETE;
    if (point->len != len && p11a_der_take(point, P11A_DER_OCTET_STRING, &wrapped) && point->len == 0)
        *point = wrapped.content;
    return point->len == len && point->data[0] == UNCOMPRESSED ? CKR_OK : CKR_ATTRIBUTE_VALUE_INVALID;
}

CK_RV p11m_get_key(const struct p11a_buffer *list, struct p11a_key_parts *parts)
{
    CK_OBJECT_CLASS class = p11m_get_number(list, CKA_CLASS);

    *parts = (struct p11a_key_parts){0};
    if (class == CK_UNAVAILABLE_INFORMATION)
        return CKR_TEMPLATE_INCOMPLETE;
    if (class != CKO_PUBLIC_KEY && class != CKO_PRIVATE_KEY && class != CKO_SECRET_KEY)
        return CKR_ATTRIBUTE_VALUE_INVALID;
    CK_RV rv = get_type(list, &parts->type);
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
    parts->bits = info->curve_bits ? info->curve_bits : bit_length(parts->public_parts[0]);
    if (!info->curve_bits && parts->type != P11A_KEY_DSA)
        return parts->bits ? CKR_OK : CKR_ATTRIBUTE_VALUE_INVALID;

    /* A private key comes without its public value. The daemon works out one that is left empty. */
    struct p11a_bytes *public_value = &parts->public_parts[parts->public_count++];
    if (class == CKO_PRIVATE_KEY)
        return CKR_OK;
    if (info->curve_bits)
        return get_point(list, parts->bits, public_value);
    *public_value = p11m_get(list, CKA_VALUE);
    return public_value->data ? CKR_OK : CKR_TEMPLATE_INCOMPLETE;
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
