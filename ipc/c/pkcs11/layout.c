#include "layout.h"
#include "client/der.h"

/* Each list ends at its first zero, which as CKA_CLASS is never a key's part. */
static const struct layout {
    CK_KEY_TYPE key_type;
    CK_ATTRIBUTE_TYPE public_parts[4], private_parts[4];
    uint32_t curve_bits;
    struct p11a_bytes curve; /* its object identifier, in DER */
} layouts[] = {
#define DER(text) {(const uint8_t *)text, sizeof text - 1}
    [P11A_KEY_RSA] = {CKK_RSA, {CKA_MODULUS, CKA_PUBLIC_EXPONENT}, .private_parts = {CKA_PRIVATE_EXPONENT, CKA_PRIME_1, CKA_PRIME_2}},
    [P11A_KEY_P256] = {CKK_EC, {0}, {CKA_VALUE}, 256, DER("\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07")},
    [P11A_KEY_P384] = {CKK_EC, {0}, {CKA_VALUE}, 384, DER("\x06\x05\x2b\x81\x04\x00\x22")},
    [P11A_KEY_P521] = {CKK_EC, {0}, {CKA_VALUE}, 521, DER("\x06\x05\x2b\x81\x04\x00\x23")},
    [P11A_KEY_DSA] = {CKK_DSA, {CKA_PRIME, CKA_SUBPRIME, CKA_BASE}, .private_parts = {CKA_VALUE}},
    [P11A_KEY_DH] = {CKK_DH, {CKA_PRIME, CKA_BASE}, .private_parts = {CKA_VALUE}},
    [P11A_KEY_AES] = {CKK_AES, .private_parts = {CKA_VALUE}},
    [P11A_KEY_DES] = {CKK_DES, .private_parts = {CKA_VALUE}},
    [P11A_KEY_DES3] = {CKK_DES3, .private_parts = {CKA_VALUE}},
    [P11A_KEY_RC4] = {CKK_RC4, .private_parts = {CKA_VALUE}},
    [P11A_KEY_HMAC] = {CKK_GENERIC_SECRET, .private_parts = {CKA_VALUE}},
};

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
    return (layouts[parts->type].curve_bits ? 2 : 1) * (size_t)((parts->bits + 7) / 8);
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
    if (parts->type < P11A_KEY_RSA || parts->type >= P11M_COUNT(layouts))
        return false;
    const struct layout *layout = &layouts[parts->type];
    p11m_put_number(list, CKA_CLASS, class);
    p11m_put_number(list, CKA_KEY_TYPE, layout->key_type);
    for (size_t i = 0; layout->public_parts[i]; i++)
        p11m_put(list, layout->public_parts[i], parts->public_parts[i]);
    if (layout->curve_bits) {
        p11m_put(list, CKA_EC_PARAMS, layout->curve);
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

static CK_RV get_type(const struct p11a_buffer *list, enum p11a_key_type *found)
{
    CK_KEY_TYPE key_type = p11m_get_number(list, CKA_KEY_TYPE);
    struct p11a_bytes curve = p11m_get(list, CKA_EC_PARAMS);

    if (key_type == CK_UNAVAILABLE_INFORMATION || (key_type == CKK_EC && !curve.data))
        return CKR_TEMPLATE_INCOMPLETE;
    if (key_type >= CKK_MD5_HMAC && key_type <= CKK_SHA224_HMAC)
        key_type = CKK_GENERIC_SECRET;
    for (*found = P11A_KEY_RSA; *found < P11M_COUNT(layouts); ++*found)
        if (layouts[*found].key_type == key_type && (key_type != CKK_EC || p11m_equal(curve, layouts[*found].curve)))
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

static bool is_secret_size(enum p11a_key_type type, size_t len)
{
    switch (type) {
    case P11A_KEY_AES:
        return len == 16 || len == 24 || len == 32;
    case P11A_KEY_DES:
        return len == 8;
    case P11A_KEY_DES3:
        return len == 24;
    case P11A_KEY_RC4:
        return len >= 1 && len <= 256;
    default:
        return len <= 4096;
    }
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
    if ((class == CKO_SECRET_KEY) != (parts->type >= P11A_KEY_AES))
        return CKR_TEMPLATE_INCONSISTENT;

    const struct layout *layout = &layouts[parts->type];
    if (!get_parts(list, layout->public_parts, parts->public_parts, &parts->public_count) ||
        (class != CKO_PUBLIC_KEY && !get_parts(list, layout->private_parts, parts->private_parts, &parts->private_count)))
        return CKR_TEMPLATE_INCOMPLETE;
    if (class == CKO_SECRET_KEY) {
        parts->bits = (uint32_t)(8 * parts->private_parts[0].len);
        return is_secret_size(parts->type, parts->private_parts[0].len) ? CKR_OK : CKR_ATTRIBUTE_VALUE_INVALID;
    }
    parts->bits = layout->curve_bits ? layout->curve_bits : bit_length(parts->public_parts[0]);
    if (!layout->curve_bits && parts->type != P11A_KEY_DSA)
        return parts->bits ? CKR_OK : CKR_ATTRIBUTE_VALUE_INVALID;

    /* A private key comes without its public value. The daemon works out one that is left empty. */
    struct p11a_bytes *public_value = &parts->public_parts[parts->public_count++];
    if (class == CKO_PRIVATE_KEY)
        return CKR_OK;
    if (layout->curve_bits)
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

void p11m_put_key_defaults(struct p11a_buffer *list, CK_OBJECT_CLASS class)
{
    CK_KEY_TYPE type = p11m_get_number(list, CKA_KEY_TYPE);
    bool ciphers = type == CKK_RSA || type == CKK_AES || type == CKK_DES || type == CKK_DES3 || type == CKK_RC4;
    bool signs = type == CKK_RSA || (!ciphers && type != CKK_DH);

    p11m_put_object_defaults(list);
    p11m_put_flag(list, CKA_LOCAL, false);
    p11m_put_flag(list, CKA_DERIVE, type == CKK_DH && class == CKO_PRIVATE_KEY);
    p11m_put_number(list, CKA_KEY_GEN_MECHANISM, CK_UNAVAILABLE_INFORMATION);
    if (class != CKO_PRIVATE_KEY) {
        p11m_put_flag(list, CKA_ENCRYPT, ciphers);
        p11m_put_flag(list, CKA_VERIFY, signs);
        PUT_FLAGS(list, false, CKA_WRAP, CKA_TRUSTED, CKA_VERIFY_RECOVER);
    }
    if (class != CKO_PUBLIC_KEY) {
        p11m_put_flag(list, CKA_DECRYPT, ciphers);
        p11m_put_flag(list, CKA_SIGN, signs);
        p11m_put_flag(list, CKA_EXTRACTABLE, true);
        PUT_FLAGS(list, false, CKA_UNWRAP, CKA_SIGN_RECOVER, CKA_SENSITIVE, CKA_ALWAYS_SENSITIVE, CKA_NEVER_EXTRACTABLE,
                  CKA_WRAP_WITH_TRUSTED, CKA_ALWAYS_AUTHENTICATE);
    }
    if (class != CKO_SECRET_KEY)
        p11m_put(list, CKA_SUBJECT, (struct p11a_bytes){0});
}
