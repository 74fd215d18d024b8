/* An attribute is accepted only if it has a row here, and has a row only if the module acts as it says. */
#include "template.h"
#include "layout.h"

enum { LONGEST_VALUE = 64 << 10 };

enum form {
    BYTES,
    FLAG,
    NUMBER,
    DATE,
    MECHANISMS,
    FALSE_FLAG, /* the module cannot do what true asks for */
    OURS,       /* only the module sets it */
    IGNORED,    /* the specification tells a token that lacks it to pass it over */
};

enum change { NEVER, FREELY, TO_TRUE, TO_FALSE, IN_COPY };

/* The keys that have an attribute. A private key's bit follows its public key's. */
enum {
    RSA_PUBLIC = 1 << 0, RSA_PRIVATE = 1 << 1, DSA_PUBLIC = 1 << 2, DSA_PRIVATE = 1 << 3,
    DH_PUBLIC = 1 << 4, DH_PRIVATE = 1 << 5, EC_PUBLIC = 1 << 6, EC_PRIVATE = 1 << 7,
    ML_PUBLIC = 1 << 8, ML_PRIVATE = 1 << 9, SECRET = 1 << 10,
    RSA = RSA_PUBLIC | RSA_PRIVATE, DSA = DSA_PUBLIC | DSA_PRIVATE, DH = DH_PUBLIC | DH_PRIVATE, EC = EC_PUBLIC | EC_PRIVATE,
    ML = ML_PUBLIC | ML_PRIVATE,
    PUBLIC = RSA_PUBLIC | DSA_PUBLIC | DH_PUBLIC | EC_PUBLIC | ML_PUBLIC, PRIVATE = PUBLIC << 1, ALL = PUBLIC | PRIVATE | SECRET,
};

static const struct rule {
    CK_ATTRIBUTE_TYPE type;
    enum form form;
    unsigned keys;
    enum change change;
} rules[] = {
    {CKA_CLASS, NUMBER, ALL, NEVER},
    {CKA_KEY_TYPE, NUMBER, ALL, NEVER},
    {CKA_TOKEN, FLAG, ALL, IN_COPY},
    {CKA_PRIVATE, FLAG, ALL, IN_COPY},
    {CKA_MODIFIABLE, FLAG, ALL, IN_COPY},
    {CKA_DESTROYABLE, FLAG, ALL, IN_COPY},
    {CKA_COPYABLE, FLAG, ALL, TO_FALSE},
    {CKA_LABEL, BYTES, ALL, FREELY},
    {CKA_ID, BYTES, ALL, FREELY},
    {CKA_START_DATE, DATE, ALL, FREELY},
    {CKA_END_DATE, DATE, ALL, FREELY},
    {CKA_SUBJECT, BYTES, PUBLIC | PRIVATE, FREELY},
    {CKA_PUBLIC_KEY_INFO, BYTES, PUBLIC | PRIVATE, NEVER},
    {CKA_CHECK_VALUE, IGNORED, SECRET, NEVER},

    {CKA_ALLOWED_MECHANISMS, MECHANISMS, ALL, NEVER},
    {CKA_DERIVE, FLAG, ALL, FREELY},
    {CKA_ENCRYPT, FLAG, PUBLIC | SECRET, FREELY},
    {CKA_VERIFY, FLAG, PUBLIC | SECRET, FREELY},
    {CKA_VERIFY_RECOVER, FLAG, PUBLIC | SECRET, FREELY},
    {CKA_WRAP, FLAG, PUBLIC | SECRET, FREELY},
    {CKA_DECRYPT, FLAG, PRIVATE | SECRET, FREELY},
    {CKA_SIGN, FLAG, PRIVATE | SECRET, FREELY},
    {CKA_SIGN_RECOVER, FLAG, PRIVATE | SECRET, FREELY},
    {CKA_UNWRAP, FLAG, PRIVATE | SECRET, FREELY},

    {CKA_SENSITIVE, FLAG, PRIVATE | SECRET, TO_TRUE},
    {CKA_EXTRACTABLE, FLAG, PRIVATE | SECRET, TO_FALSE},
    {CKA_WRAP_WITH_TRUSTED, FLAG, PRIVATE | SECRET, TO_TRUE},
    {CKA_TRUSTED, FALSE_FLAG, PUBLIC | SECRET, TO_FALSE},
    {CKA_ALWAYS_AUTHENTICATE, FALSE_FLAG, PRIVATE | SECRET, TO_FALSE},
    {CKA_ALWAYS_SENSITIVE, OURS, PRIVATE | SECRET, NEVER},
    {CKA_NEVER_EXTRACTABLE, OURS, PRIVATE | SECRET, NEVER},
    {CKA_ENCAPSULATE, FALSE_FLAG, PUBLIC, TO_FALSE},
    {CKA_DECAPSULATE, FALSE_FLAG, PRIVATE, TO_FALSE},
    {CKA_UNIQUE_ID, OURS, ALL, NEVER},
    {CKA_LOCAL, OURS, ALL, NEVER},
    {CKA_KEY_GEN_MECHANISM, OURS, ALL, NEVER},

    {CKA_VALUE, BYTES, SECRET | DSA | DH | EC_PRIVATE | ML, NEVER},
    {CKA_VALUE_LEN, NUMBER, SECRET, NEVER},
    {CKA_VALUE_BITS, NUMBER, DH_PRIVATE, NEVER},
    {CKA_MODULUS, BYTES, RSA, NEVER},
    {CKA_MODULUS_BITS, NUMBER, RSA, NEVER},
    {CKA_PUBLIC_EXPONENT, BYTES, RSA, NEVER},
    {CKA_PRIVATE_EXPONENT, BYTES, RSA_PRIVATE, NEVER},
    {CKA_PRIME_1, BYTES, RSA_PRIVATE, NEVER},
    {CKA_PRIME_2, BYTES, RSA_PRIVATE, NEVER},
    {CKA_EXPONENT_1, BYTES, RSA_PRIVATE, NEVER},
    {CKA_EXPONENT_2, BYTES, RSA_PRIVATE, NEVER},
    {CKA_COEFFICIENT, BYTES, RSA_PRIVATE, NEVER},
    {CKA_PRIME, BYTES, DSA | DH, NEVER},
    {CKA_SUBPRIME, BYTES, DSA, NEVER},
    {CKA_BASE, BYTES, DSA | DH, NEVER},
    {CKA_EC_PARAMS, BYTES, EC, NEVER},
    {CKA_EC_POINT, BYTES, EC, NEVER},
    {CKA_PARAMETER_SET, NUMBER, ML, NEVER},
    {CKA_SEED, BYTES, ML_PRIVATE, NEVER},
};

static const struct rule *rule_for(CK_ATTRIBUTE_TYPE type)
{
    for (size_t i = 0; i < P11M_COUNT(rules); i++)
        if (rules[i].type == type)
            return &rules[i];
    return NULL;
}

bool p11m_template_is_readable(const CK_ATTRIBUTE *template, CK_ULONG len)
{
    if (len > P11M_MOST_ATTRIBUTES || (len && !template))
        return false;
    for (CK_ULONG i = 0; i < len; i++)
        if (template[i].ulValueLen && !template[i].pValue)
            return false;
    return true;
}

static bool has_form(struct p11a_bytes value, enum form form)
{
    if (value.len > LONGEST_VALUE)
        return false;
    switch (form) {
    case FLAG:
        return value.len == sizeof(CK_BBOOL);
    case FALSE_FLAG:
        return value.len == sizeof(CK_BBOOL) && !value.data[0];
    case NUMBER:
        return value.len == sizeof(CK_ULONG);
    case DATE:
        return value.len == 0 || value.len == sizeof(CK_DATE);
    case MECHANISMS:
        return value.len > 0 && value.len % sizeof(CK_MECHANISM_TYPE) == 0;
    default:
        return true;
    }
}

static CK_RV put_attribute(struct p11a_buffer *list, CK_ATTRIBUTE_TYPE type, struct p11a_bytes value)
{
    static const CK_BBOOL yes = CK_TRUE;
    const struct rule *rule = rule_for(type);

    if (!rule)
        return p11m_tell(CKR_ATTRIBUTE_TYPE_INVALID, "attribute %#lx is not one that the module knows: leave it out", type);
    if (rule->form == OURS)
        return p11m_tell(CKR_ATTRIBUTE_READ_ONLY, "attribute %#lx is set by the module: leave it out", type);
    if (!has_form(value, rule->form))
        return p11m_tell(CKR_ATTRIBUTE_VALUE_INVALID, "attribute %#lx has a length or value that the module cannot honour", type);
    if (rule->form == FLAG && value.data[0])
        value.data = &yes;

    struct p11a_bytes earlier = p11m_get(list, type);
    if (earlier.data)
        return p11m_equal(earlier, value) ? CKR_OK : CKR_TEMPLATE_INCONSISTENT;
    if (rule->form != IGNORED)
        p11m_put(list, type, value);
    return list->failed ? CKR_HOST_MEMORY : CKR_OK;
}

CK_RV p11m_put_template(struct p11a_buffer *list, const CK_ATTRIBUTE *template, CK_ULONG len)
{
    CK_RV rv = p11m_template_is_readable(template, len) ? CKR_OK : CKR_ARGUMENTS_BAD;

    for (CK_ULONG i = 0; rv == CKR_OK && i < len; i++)
        rv = put_attribute(list, template[i].type, (struct p11a_bytes){template[i].pValue, template[i].ulValueLen});
    return rv;
}

static unsigned pair_bits(enum p11a_key_type type)
{
    switch (p11m_key_type(type)) {
    case CKK_RSA:
        return RSA;
    case CKK_DSA:
        return DSA;
    case CKK_DH:
        return DH;
    case CKK_EC:
    case CKK_EC_EDWARDS:
        return EC;
    case CKK_ML_DSA:
        return ML;
    default:
        return 0;
    }
}

static unsigned key_bit(CK_OBJECT_CLASS class, enum p11a_key_type type)
{
    return class == CKO_SECRET_KEY ? SECRET : pair_bits(type) & (class == CKO_PUBLIC_KEY ? PUBLIC : PRIVATE);
}

CK_RV p11m_check_fit(const struct p11a_buffer *list, CK_OBJECT_CLASS class, enum p11a_key_type type)
{
    for (const struct rule *rule = rules; rule < rules + P11M_COUNT(rules); rule++)
        if (!(rule->keys & key_bit(class, type)) && p11m_get(list, rule->type).data)
            return p11m_tell(CKR_ATTRIBUTE_TYPE_INVALID, "a key of this class and type has no attribute %#lx: leave it out",
                             rule->type);
    return CKR_OK;
}

static bool may_change(const struct rule *rule, const struct p11a_buffer *old, struct p11a_bytes value, bool copying)
{
    /* Not even to what it is, or the answer would tell whether a guess at a hidden value was right. */
    if (rule->change == NEVER)
        return false;
    if (p11m_equal(value, p11m_get(old, rule->type)))
        return true;
    if (!p11m_get_flag(old, CKA_MODIFIABLE))
        return false;
    if (rule->change == TO_TRUE || rule->change == TO_FALSE)
        return value.data[0] == (rule->change == TO_TRUE);
    return rule->change == FREELY || copying;
}

CK_RV p11m_check_changes(const struct p11a_buffer *old, const struct p11a_buffer *changes, bool copying)
{
    for (const struct rule *rule = rules; rule < rules + P11M_COUNT(rules); rule++) {
        struct p11a_bytes value = p11m_get(changes, rule->type);
        if (value.data && !may_change(rule, old, value, copying))
            return CKR_ATTRIBUTE_READ_ONLY;
    }
    return CKR_OK;
}
