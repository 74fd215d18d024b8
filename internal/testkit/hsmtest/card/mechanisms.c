/* Which mechanisms the card offers, and which counter each one moves. */
#include "mldsa.h"

static bool is_pss(CK_MECHANISM_TYPE mechanism)
{
	switch (mechanism) {
	case CKM_RSA_PKCS_PSS: case CKM_SHA1_RSA_PKCS_PSS: case CKM_SHA224_RSA_PKCS_PSS:
	case CKM_SHA256_RSA_PKCS_PSS: case CKM_SHA384_RSA_PKCS_PSS: case CKM_SHA512_RSA_PKCS_PSS:
		return true;
	default:
		return false;
	}
}

CK_MECHANISM_TYPE sim_real_mechanism(CK_MECHANISM_TYPE mechanism)
{
	return mechanism == CKM_RSA_X9_31_KEY_PAIR_GEN ? CKM_RSA_PKCS_KEY_PAIR_GEN : mechanism;
}

bool sim_offers(const struct sim_state *state, CK_MECHANISM_TYPE mechanism)
{
	const struct sim_product *product = sim_product(state);
	if (product->mechanisms ? !sim_among(mechanism, product->mechanisms, product->mechanism_count)
				: mechanism != sim_real_mechanism(mechanism))
		return false;
	if (sim_is_mldsa(mechanism))
		return state->mldsa;
	return !(state->no_pss && is_pss(mechanism)) && !(state->no_raw_rsa && mechanism == CKM_RSA_X_509);
}

enum sim_stat sim_stat_of(CK_MECHANISM_TYPE mechanism, enum sim_verb verb)
{
	bool public = verb == SIM_ENCRYPT || verb == SIM_VERIFY;
	switch (is_pss(mechanism) ? CKM_RSA_PKCS : mechanism) {
	case CKM_RSA_PKCS: case CKM_RSA_X_509: case CKM_RSA_PKCS_OAEP:
	case CKM_MD5_RSA_PKCS: case CKM_SHA1_RSA_PKCS: case CKM_SHA224_RSA_PKCS:
	case CKM_SHA256_RSA_PKCS: case CKM_SHA384_RSA_PKCS: case CKM_SHA512_RSA_PKCS:
		return public ? SIM_rsapublic : SIM_rsaprivate;
	case CKM_DSA: case CKM_DSA_SHA1:
		return public ? SIM_dsaverify : SIM_dsasign;
	case CKM_ECDSA:
		return public ? SIM_ecdsaverify : SIM_ecdsasign;
	case CKM_EDDSA:
		return public ? SIM_eddsaverify : SIM_eddsasign;
	case CKM_ML_DSA:
		return public ? SIM_mldsaverify : SIM_mldsasign;
	case CKM_DH_PKCS_DERIVE: return SIM_dhderive;
	case CKM_ECDH1_DERIVE: return SIM_ecdhderive;
	case CKM_DES_ECB: case CKM_DES_CBC: case CKM_DES_CBC_PAD:
		return SIM_des;
	case CKM_DES3_ECB: case CKM_DES3_CBC: case CKM_DES3_CBC_PAD:
		return SIM_des3;
	case CKM_AES_ECB: case CKM_AES_CBC: case CKM_AES_CBC_PAD: case CKM_AES_CTR: case CKM_AES_GCM:
		return SIM_aes;
	case CKM_MD5: return SIM_md5;
	case CKM_SHA_1: return SIM_sha1;
	case CKM_SHA224: return SIM_sha224;
	case CKM_SHA256: return SIM_sha256;
	case CKM_SHA384: return SIM_sha384;
	case CKM_SHA512: return SIM_sha512;
	case CKM_MD5_HMAC: return SIM_md5hmac;
	case CKM_SHA_1_HMAC: return SIM_sha1hmac;
	case CKM_SHA224_HMAC: return SIM_sha224hmac;
	case CKM_SHA256_HMAC: return SIM_sha256hmac;
	case CKM_SHA384_HMAC: return SIM_sha384hmac;
	case CKM_SHA512_HMAC: return SIM_sha512hmac;
	default: return SIM_UNCOUNTED;
	}
}
