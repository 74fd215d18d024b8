#include "mechanism.h"
#include "layout.h"

#define SIGNS (CKF_SIGN | CKF_VERIFY)
#define ENCRYPTS (CKF_ENCRYPT | CKF_DECRYPT)
#define WRAPS (CKF_WRAP | CKF_UNWRAP)
#define CURVES (CKF_EC_F_P | CKF_EC_NAMEDCURVE | CKF_EC_UNCOMPRESS)
#define EDWARDS (CKF_EC_NAMEDCURVE | CKF_EC_CURVENAME)
#define GENERATES (CKF_GENERATE | CKF_GENERATE_KEY_PAIR)

#define RSA(type, flags, padding, digest) {type, flags, P11A_KEY_RSA, P11A_RSA, padding, digest}
#define ECDSA(type, digest) {type, SIGNS | CURVES, P11A_KEY_P256, P11A_ECDSA, P11A_PAD_NONE, digest}
#define DSA(type, digest) {type, SIGNS, P11A_KEY_DSA, P11A_DSA, P11A_PAD_NONE, digest}
#define CIPHER(type, key, algorithm, padding) {type, ENCRYPTS, key, algorithm, padding, 0}
#define PLAIN(type, flags, key, algorithm) {type, flags, key, algorithm, P11A_PAD_NONE, 0}
#define HASH(type, name) PLAIN(type, CKF_DIGEST, 0, P11A_##name), PLAIN(type##_HMAC, SIGNS, P11A_KEY_HMAC, P11A_HMAC_##name)
#define HASH_AND_SIGN(name)                                       \
    RSA(CKM_##name##_RSA_PKCS, SIGNS, P11A_PAD_PKCS1, P11A_##name),   \
    RSA(CKM_##name##_RSA_PKCS_PSS, SIGNS, P11A_PAD_PSS, P11A_##name), \
    ECDSA(CKM_ECDSA_##name, P11A_##name), DSA(CKM_DSA_##name, P11A_##name)

static const struct p11m_mechanism mechanisms[] = {
    RSA(CKM_RSA_PKCS, SIGNS | ENCRYPTS | WRAPS, P11A_PAD_PKCS1, 0),
    RSA(CKM_RSA_X_509, SIGNS | ENCRYPTS | WRAPS, P11A_PAD_NONE, 0),
    RSA(CKM_RSA_PKCS_PSS, SIGNS, P11A_PAD_PSS, 0),
    RSA(CKM_RSA_PKCS_OAEP, ENCRYPTS | WRAPS, P11A_PAD_OAEP, 0),
    RSA(CKM_MD5_RSA_PKCS, SIGNS, P11A_PAD_PKCS1, P11A_MD5),
    ECDSA(CKM_ECDSA, 0),
    DSA(CKM_DSA, 0),
    HASH_AND_SIGN(SHA1), HASH_AND_SIGN(SHA224), HASH_AND_SIGN(SHA256), HASH_AND_SIGN(SHA384), HASH_AND_SIGN(SHA512),
    PLAIN(CKM_DH_PKCS_DERIVE, CKF_DERIVE, P11A_KEY_DH, P11A_DH),
    PLAIN(CKM_EDDSA, SIGNS | EDWARDS, P11A_KEY_ED25519, P11A_ED25519),
    PLAIN(CKM_ML_DSA, SIGNS, P11A_KEY_MLDSA44, P11A_MLDSA44),
    /* The curves' cofactor is 1, so these two are the same. */
    PLAIN(CKM_ECDH1_DERIVE, CKF_DERIVE | CURVES, P11A_KEY_P256, P11A_ECDH),
    PLAIN(CKM_ECDH1_COFACTOR_DERIVE, CKF_DERIVE | CURVES, P11A_KEY_P256, P11A_ECDH),

    CIPHER(CKM_AES_ECB, P11A_KEY_AES, P11A_AES128_ECB, P11A_PAD_NONE),
    CIPHER(CKM_AES_CBC, P11A_KEY_AES, P11A_AES128_CBC, P11A_PAD_NONE),
    CIPHER(CKM_AES_CBC_PAD, P11A_KEY_AES, P11A_AES128_CBC, P11A_PAD_PKCS7),
    CIPHER(CKM_AES_CTR, P11A_KEY_AES, P11A_AES128_CTR, P11A_PAD_NONE),
    CIPHER(CKM_AES_GCM, P11A_KEY_AES, P11A_AES128_GCM, P11A_PAD_NONE),
    CIPHER(CKM_DES_ECB, P11A_KEY_DES, P11A_DES_ECB, P11A_PAD_NONE),
    CIPHER(CKM_DES_CBC, P11A_KEY_DES, P11A_DES_CBC, P11A_PAD_NONE),
    CIPHER(CKM_DES_CBC_PAD, P11A_KEY_DES, P11A_DES_CBC, P11A_PAD_PKCS7),
    CIPHER(CKM_DES3_ECB, P11A_KEY_DES3, P11A_DES_EDE3, P11A_PAD_NONE),
    CIPHER(CKM_DES3_CBC, P11A_KEY_DES3, P11A_DES_EDE3_CBC, P11A_PAD_NONE),
    CIPHER(CKM_DES3_CBC_PAD, P11A_KEY_DES3, P11A_DES_EDE3_CBC, P11A_PAD_PKCS7),
    CIPHER(CKM_RC4, P11A_KEY_RC4, P11A_RC4, P11A_PAD_NONE),

    HASH(CKM_MD5, MD5), HASH(CKM_SHA_1, SHA1), HASH(CKM_SHA224, SHA224),
    HASH(CKM_SHA256, SHA256), HASH(CKM_SHA384, SHA384), HASH(CKM_SHA512, SHA512),

    PLAIN(CKM_AES_KEY_GEN, CKF_GENERATE, P11A_KEY_AES, P11A_RAND),
    PLAIN(CKM_GENERIC_SECRET_KEY_GEN, CKF_GENERATE, P11A_KEY_HMAC, P11A_RAND),
    PLAIN(CKM_RSA_PKCS_KEY_PAIR_GEN, CKF_GENERATE_KEY_PAIR, P11A_KEY_RSA, P11A_RSA),
    PLAIN(CKM_EC_KEY_PAIR_GEN, CKF_GENERATE_KEY_PAIR | CURVES, P11A_KEY_P256, P11A_ECDSA),
    PLAIN(CKM_EC_EDWARDS_KEY_PAIR_GEN, CKF_GENERATE_KEY_PAIR | EDWARDS, P11A_KEY_ED25519, P11A_ED25519),
    PLAIN(CKM_ML_DSA_KEY_PAIR_GEN, CKF_GENERATE_KEY_PAIR, P11A_KEY_MLDSA44, P11A_MLDSA44),
};

/* In the unit that the specification sets for each: bits, but bytes for AES, DES and ML-DSA's public key. */
static const CK_MECHANISM_INFO key_sizes[P11A_KEY_TYPE_END] = {
    [P11A_KEY_RSA] = {1024, 16384, 0}, [P11A_KEY_P256] = {256, P11A_MAX_CURVE_BITS, 0},
    [P11A_KEY_DSA] = {512, 3072, 0},   [P11A_KEY_DH] = {512, 8192, 0},
    [P11A_KEY_AES] = {16, 32, 0},      [P11A_KEY_DES] = {8, 8, 0},
    [P11A_KEY_DES3] = {24, 24, 0},     [P11A_KEY_RC4] = {8, 2048, 0},
    [P11A_KEY_HMAC] = {1, 4096, 0},    [P11A_KEY_ED25519] = {255, 255, 0},
    [P11A_KEY_MLDSA44] = {1312, 2592, 0},
};

/* The hashes that PSS and OAEP parameters may name. */
static const struct {
    CK_MECHANISM_TYPE type;
    CK_RSA_PKCS_MGF_TYPE mgf;
    enum p11a_hash hash;
} hashes[] = {
    {CKM_SHA256, CKG_MGF1_SHA256, P11A_HASH_SHA256},
    {CKM_SHA384, CKG_MGF1_SHA384, P11A_HASH_SHA384},
    {CKM_SHA512, CKG_MGF1_SHA512, P11A_HASH_SHA512},
    {CKM_SHA224, CKG_MGF1_SHA224, P11A_HASH_SHA224},
    {CKM_SHA_1, CKG_MGF1_SHA1, P11A_HASH_SHA1},
    {CKM_MD5, 0, P11A_HASH_MD5},
};

enum p11a_hash p11m_hash_by_type(CK_MECHANISM_TYPE type)
{
    for (size_t i = 0; i < P11M_COUNT(hashes); i++)
        if (hashes[i].type == type)
            return hashes[i].hash;
    return P11A_HASH_NONE;
}

enum p11a_hash p11m_hash_by_mgf(CK_RSA_PKCS_MGF_TYPE mgf)
{
    for (size_t i = 0; mgf && i < P11M_COUNT(hashes); i++)
        if (hashes[i].mgf == mgf)
            return hashes[i].hash;
    return P11A_HASH_NONE;
}

static const struct p11m_mechanism *by_type(CK_MECHANISM_TYPE type)
{
    for (size_t i = 0; i < P11M_COUNT(mechanisms); i++)
        if (mechanisms[i].type == type)
            return &mechanisms[i];
    return NULL;
}

enum p11a_algorithm p11m_mechanism_algorithm(const struct p11m_mechanism *mechanism, enum p11a_key_type type)
{
    bool is_keys_own = mechanism->algorithm == p11a_key_types[mechanism->key].algorithm;

    return is_keys_own ? p11a_key_types[type].algorithm : mechanism->algorithm;
}

void p11m_put_pss_mechanisms(struct p11a_buffer *list, const struct p11a_pss_rule *rule)
{
    CK_MECHANISM_TYPE allowed[P11M_COUNT(mechanisms)];
    size_t count = 0;

    for (const struct p11m_mechanism *m = mechanisms; m < mechanisms + P11M_COUNT(mechanisms); m++)
        if (m->padding == P11A_PAD_PSS && (!m->digest || !rule->hash || p11a_algorithms[m->digest].hash == rule->hash))
            allowed[count++] = m->type;
    p11m_put(list, CKA_ALLOWED_MECHANISMS, (struct p11a_bytes){(const uint8_t *)allowed, count * sizeof *allowed});
}

/* A bit for each algorithm that the mechanism has for some type of key. */
static uint64_t algorithms_of(const struct p11m_mechanism *mechanism)
{
    uint64_t bits = UINT64_C(1) << mechanism->algorithm;

    if (!p11a_algorithms[mechanism->algorithm].signature_size)
        return bits;
    for (enum p11a_key_type type = 0; type < P11A_KEY_TYPE_END; type++)
        if (p11m_key_type(type) == p11m_key_type(mechanism->key))
            bits |= UINT64_C(1) << p11m_mechanism_algorithm(mechanism, type);
    return bits;
}

/* Returns an algorithm that the mechanism needs and the daemon does not offer, or 0. */
static enum p11a_algorithm missing(const struct p11m_mechanism *mechanism)
{
    struct p11a_daemon daemon = p11a_daemon();
    enum p11a_algorithm digest = mechanism->digest;

    if (!(daemon.algorithms & algorithms_of(mechanism)) || ((mechanism->flags & CKF_GENERATE_KEY_PAIR) && !daemon.makes_pairs))
        return mechanism->algorithm;
    bool hashes_itself = daemon.prehashes && (daemon.legacy || !p11a_algorithms[digest].legacy);
    return digest && !hashes_itself && !p11a_offers(digest) ? digest : 0;
}

/* Only under require_hardware is it certain that no software does the work. An inner hash and a new key always involve some. */
static bool is_hardware(const struct p11m_mechanism *mechanism, struct p11a_daemon daemon)
{
    const struct p11a_algorithm_info *model = &p11a_algorithms[mechanism->algorithm];

    if (!daemon.require_hardware || mechanism->digest || (mechanism->flags & GENERATES))
        return false;
    for (enum p11a_algorithm algorithm = 0; algorithm < P11A_ALGORITHM_END; algorithm++) {
        const struct p11a_algorithm_info *info = &p11a_algorithms[algorithm];
        bool other_size = model->class == P11A_CLASS_CIPHER && info->secret == model->secret && info->mode == model->mode;
        if (other_size && (daemon.proved >> algorithm & 1))
            return true;
    }
    return (daemon.proved & algorithms_of(mechanism)) != 0;
}

CK_RV p11m_mechanism_find(const CK_MECHANISM *wanted, CK_FLAGS flag, const struct p11m_mechanism **mechanism)
{
    struct p11a_error unreported;

    if (!wanted)
        return CKR_ARGUMENTS_BAD;
    *mechanism = by_type(wanted->mechanism);
    if (!*mechanism || !((*mechanism)->flags & flag))
        return CKR_MECHANISM_INVALID;
    if (!missing(*mechanism))
        return CKR_OK;

    /* The daemon says what it offers when a connection starts, and may have been reloaded since. */
    p11a_disconnect();
    p11a_connect(&unreported);
    enum p11a_algorithm algorithm = missing(*mechanism);
    if (!algorithm)
        return CKR_OK;
    if ((flag & CKF_GENERATE_KEY_PAIR) && !p11a_daemon().makes_pairs)
        return p11m_tell(CKR_MECHANISM_INVALID, "this daemon makes no key pairs: restart it if it was upgraded");
    return p11m_tell(CKR_MECHANISM_INVALID, "%s is %s", p11a_algorithm_info(algorithm)->name,
                     p11a_algorithms[algorithm].legacy && !p11a_daemon().legacy
                         ? "offered only with `legacy: true`"
                         : "offered by no provider: see `p11accel engine -c -v`");
}

/* Java sends every handshake's ECDH to a token that lists it, and require_hardware would refuse that until it is proved. */
static bool is_listed(const struct p11m_mechanism *mechanism)
{
    struct p11a_daemon daemon = p11a_daemon();

    return !missing(mechanism) && (mechanism->algorithm != P11A_ECDH || !daemon.require_hardware || is_hardware(mechanism, daemon));
}

CK_RV C_GetMechanismList(CK_SLOT_ID slot, CK_MECHANISM_TYPE_PTR list, CK_ULONG_PTR len)
{
    CK_MECHANISM_TYPE offered[P11M_COUNT(mechanisms)];
    size_t found = 0;

    CK_RV rv = p11m_token_ready(slot);
    if (rv != CKR_OK)
        return rv;
    if (!len)
        return CKR_ARGUMENTS_BAD;
    for (size_t i = 0; i < P11M_COUNT(mechanisms); i++)
        if (is_listed(&mechanisms[i]))
            offered[found++] = mechanisms[i].type;
    if (p11m_has_room(list, len, found, &rv))
        for (size_t i = 0; i < found; i++)
            list[i] = offered[i];
    return rv;
}

/* Whether every named RSA key that may decrypt may also do so without padding. Asks the daemon. */
static bool named_keys_allow_raw(void)
{
    struct p11a_key_list list;
    struct p11a_error unreported;
    struct p11a_pss_rule rule;
    bool allowed = true;

    if (!p11a_list_keys(&list, &unreported))
        return false;
    for (size_t i = 0; i < list.count; i++)
        if (list.keys[i].key.type == P11A_KEY_RSA && !p11a_key_pss_rule(&list.keys[i].key, &rule) &&
            (list.keys[i].uses & (P11A_USE_DECRYPT | P11A_USE_RAW)) == P11A_USE_DECRYPT)
            allowed = false;
    p11a_key_list_free(&list);
    return allowed;
}

CK_RV C_GetMechanismInfo(CK_SLOT_ID slot, CK_MECHANISM_TYPE type, CK_MECHANISM_INFO_PTR info)
{
    const struct p11m_mechanism *mechanism = by_type(type);

    CK_RV rv = p11m_token_ready(slot);
    if (rv != CKR_OK)
        return rv;
    if (!info)
        return CKR_ARGUMENTS_BAD;
    if (!mechanism || missing(mechanism))
        return CKR_MECHANISM_INVALID;

    struct p11a_daemon daemon = p11a_daemon();
    *info = key_sizes[mechanism->key];
    info->flags = mechanism->flags | (is_hardware(mechanism, daemon) ? CKF_HW : 0);
    if (p11a_key_types[mechanism->key].legacy_below && daemon.legacy)
        info->ulMinKeySize = p11a_key_types[mechanism->key].min_bits;
    if (type == CKM_RSA_X_509 && !named_keys_allow_raw())
        info->flags &= ~(CKF_DECRYPT | CKF_UNWRAP);
    return CKR_OK;
}
