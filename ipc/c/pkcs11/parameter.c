/* Mechanisms' parameters. They are copied out, since a caller's may be unaligned and may not last. */
#include "layout.h"
#include "operation.h"

#include <string.h>

enum { LONGEST_EXTRA = 1 << 20, LONGEST_IV = 1024 };

/* Version 2.40 of the specification printed CK_GCM_PARAMS without the ulIvBits of its header. Both are in use. */
struct short_gcm_params {
    CK_BYTE *pIv;
    CK_ULONG ulIvLen;
    CK_BYTE *pAAD;
    CK_ULONG ulAADLen, ulTagBits;
};

#define READ(into, given) ((given).len == sizeof(into) && memcpy(&(into), (given).data, sizeof(into)))

static CK_RV keep(struct p11a_buffer *buffer, struct p11a_bytes bytes, size_t longest)
{
    if ((bytes.len && !bytes.data) || bytes.len > longest)
        return CKR_MECHANISM_PARAM_INVALID;
    p11a_buffer_append(buffer, bytes);
    return buffer->failed ? CKR_HOST_MEMORY : CKR_OK;
}

/* Gives the digest's size. Fails if either hash is unknown or is not the one that the mechanism names. */
static bool set_hashes(struct p11a_request *request, CK_MECHANISM_TYPE type, CK_RSA_PKCS_MGF_TYPE mgf, size_t *size)
{
    enum p11a_hash hash = p11m_hash_by_type(type), mask = p11m_hash_by_mgf(mgf);

    if (!hash || !mask || (request->hash && request->hash != hash))
        return false;
    request->hash = hash;
    request->mgf_hash = mask;
    *size = p11a_hashes[hash].size;
    return true;
}

static CK_RV read_pss(struct p11m_operation *operation, struct p11a_bytes given)
{
    CK_RSA_PKCS_PSS_PARAMS pss;
    size_t digest, width = (operation->object->bits + 6) / 8;

    if (!READ(pss, given) || !set_hashes(&operation->request, pss.hashAlg, pss.mgf, &digest))
        return CKR_MECHANISM_PARAM_INVALID;
    if (pss.sLen > width || pss.sLen + digest + 2 > width)
        return CKR_MECHANISM_PARAM_INVALID;
    operation->request.size = (int32_t)pss.sLen;
    return CKR_OK;
}

static CK_RV read_oaep(struct p11m_operation *operation, struct p11a_bytes given)
{
    CK_RSA_PKCS_OAEP_PARAMS oaep;
    size_t digest;

    if (!READ(oaep, given) || !set_hashes(&operation->request, oaep.hashAlg, oaep.mgf, &digest))
        return CKR_MECHANISM_PARAM_INVALID;
    /* Many programs leave source zero when they have no label. */
    if (oaep.source != CKZ_DATA_SPECIFIED && (oaep.source || oaep.ulSourceDataLen))
        return CKR_MECHANISM_PARAM_INVALID;
    if (operation->object->width < 2 * digest + 2)
        return CKR_KEY_SIZE_RANGE;
    return keep(&operation->extra, (struct p11a_bytes){oaep.pSourceData, oaep.ulSourceDataLen}, LONGEST_EXTRA);
}

static CK_RV read_gcm(struct p11m_operation *operation, struct p11a_bytes given)
{
    struct short_gcm_params gcm;
    CK_GCM_PARAMS full;

    if (READ(full, given))
        gcm = (struct short_gcm_params){full.pIv, full.ulIvLen, full.pAAD, full.ulAADLen, full.ulTagBits};
    else if (!READ(gcm, given))
        return CKR_MECHANISM_PARAM_INVALID;
    if (gcm.ulTagBits < 96 || gcm.ulTagBits > 128 || gcm.ulTagBits % 8)
        return p11m_tell(CKR_MECHANISM_PARAM_INVALID, "a GCM tag has 96 to 128 bits in whole bytes, not %lu", gcm.ulTagBits);
    if (gcm.ulIvLen == 0)
        return CKR_MECHANISM_PARAM_INVALID;
    operation->request.size = (int32_t)(gcm.ulTagBits / 8);
    CK_RV rv = keep(&operation->iv, (struct p11a_bytes){gcm.pIv, gcm.ulIvLen}, LONGEST_IV);
    return rv != CKR_OK ? rv : keep(&operation->extra, (struct p11a_bytes){gcm.pAAD, gcm.ulAADLen}, LONGEST_EXTRA);
}

/* The daemon counts with the whole block, which is the same until the caller's narrower counter wraps. */
static CK_RV read_ctr(struct p11m_operation *operation, struct p11a_bytes given)
{
    CK_AES_CTR_PARAMS ctr;
    uint64_t increments = 0;
    bool endless = false;

    if (!READ(ctr, given) || ctr.ulCounterBits < 1 || ctr.ulCounterBits > 8 * sizeof ctr.cb)
        return CKR_MECHANISM_PARAM_INVALID;
    for (CK_ULONG bit = 0; bit < ctr.ulCounterBits; bit++) {
        if (ctr.cb[sizeof ctr.cb - 1 - bit / 8] >> bit % 8 & 1)
            continue;
        if (bit < 59)
            increments |= UINT64_C(1) << bit;
        else
            endless = true;
    }
    operation->counter_room = endless ? UINT64_MAX : (increments + 1) * sizeof ctr.cb;
    return keep(&operation->iv, (struct p11a_bytes){ctr.cb, sizeof ctr.cb}, LONGEST_IV);
}

static CK_RV read_eddsa(struct p11a_bytes given)
{
    struct p11m_eddsa_params eddsa = {0};

    if (given.len && !READ(eddsa, given))
        return CKR_MECHANISM_PARAM_INVALID;
    if (eddsa.prehashed || eddsa.context_size)
        return p11m_tell(CKR_MECHANISM_PARAM_INVALID, "the daemon has only pure Ed25519, with no prehash and no context");
    return CKR_OK;
}

static CK_RV read_context(struct p11m_operation *operation, struct p11a_bytes given)
{
    struct p11m_signing_context context = {0};

    if ((given.len && !READ(context, given)) || context.hedging > CKH_DETERMINISTIC_REQUIRED)
        return CKR_MECHANISM_PARAM_INVALID;
    if (context.hedging == CKH_DETERMINISTIC_REQUIRED && operation->kind == P11M_SIGN)
        operation->request.size = P11A_DETERMINISTIC;
    return keep(&operation->extra, (struct p11a_bytes){context.context_bytes, context.context_size},
                p11a_algorithms[operation->request.algorithm].max_context);
}

static CK_RV read_ecdh(struct p11m_operation *operation, struct p11a_bytes given)
{
    static const enum p11a_hash derivations[] = {
        [CKD_SHA1_KDF] = P11A_HASH_SHA1,     [CKD_SHA224_KDF] = P11A_HASH_SHA224, [CKD_SHA256_KDF] = P11A_HASH_SHA256,
        [CKD_SHA384_KDF] = P11A_HASH_SHA384, [CKD_SHA512_KDF] = P11A_HASH_SHA512,
    };
    CK_ECDH1_DERIVE_PARAMS ecdh;

    if (!READ(ecdh, given) || !ecdh.pPublicData || !ecdh.ulPublicDataLen || ecdh.ulPublicDataLen > LONGEST_IV)
        return CKR_MECHANISM_PARAM_INVALID;
    operation->derivation = ecdh.kdf < P11M_COUNT(derivations) ? derivations[ecdh.kdf] : P11A_HASH_NONE;
    if (!operation->derivation && (ecdh.kdf != CKD_NULL || ecdh.ulSharedDataLen))
        return p11m_tell(CKR_MECHANISM_PARAM_INVALID, "ECDH takes CKD_NULL with no shared data, or CKD_SHA1_KDF to CKD_SHA512_KDF");

    const struct p11a_bytes point = {ecdh.pPublicData, ecdh.ulPublicDataLen};
    CK_RV rv = keep(&operation->pending, p11m_bare_point(point, 1 + operation->object->width), LONGEST_IV);
    return rv != CKR_OK ? rv : keep(&operation->shared_info, (struct p11a_bytes){ecdh.pSharedData, ecdh.ulSharedDataLen}, LONGEST_EXTRA);
}

static CK_RV read_any(struct p11m_operation *operation, struct p11a_bytes given)
{
    const struct p11a_algorithm_info *info = p11a_algorithm_info(operation->request.algorithm);

    if (operation->request.padding == P11A_PAD_PSS)
        return read_pss(operation, given);
    if (operation->request.padding == P11A_PAD_OAEP)
        return read_oaep(operation, given);
    if (info->mode == P11A_MODE_GCM)
        return read_gcm(operation, given);
    if (info->mode == P11A_MODE_CTR)
        return read_ctr(operation, given);
    if (info->signature_size)
        return info->max_context ? read_context(operation, given) : read_eddsa(given);
    if (operation->request.algorithm == P11A_ECDH)
        return read_ecdh(operation, given);
    if (operation->kind == P11M_DERIVE)
        return given.len ? keep(&operation->pending, given, LONGEST_EXTRA) : CKR_MECHANISM_PARAM_INVALID;
    return given.len == info->iv_size ? keep(&operation->iv, given, LONGEST_IV) : CKR_MECHANISM_PARAM_INVALID;
}

CK_RV p11m_read_parameter(struct p11m_operation *operation, struct p11a_bytes given)
{
    CK_RV rv = read_any(operation, given);
    operation->request.iv = p11a_buffer_bytes(&operation->iv);
    operation->request.extra = p11a_buffer_bytes(&operation->extra);
    return rv;
}
