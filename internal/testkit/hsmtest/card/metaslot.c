/* The Solaris metaslot, with the soft token as its key store. The files named
 * here are in illumos-gate, under usr/src/lib/pkcs11. */
#include "product.h"

#include <string.h>

/* The metaslot offers what its slots do. These are the soft token's
 * (softSlotToken.c), among which are neither PSS, OAEP nor SHA-224. */
static const CK_MECHANISM_TYPE mechanisms[] = {
	CKM_RSA_PKCS_KEY_PAIR_GEN, CKM_RSA_PKCS, CKM_RSA_X_509,
	CKM_MD5_RSA_PKCS, CKM_SHA1_RSA_PKCS, CKM_SHA256_RSA_PKCS, CKM_SHA384_RSA_PKCS, CKM_SHA512_RSA_PKCS,
	CKM_EC_KEY_PAIR_GEN, CKM_ECDSA, CKM_ECDH1_DERIVE,
	CKM_DSA_KEY_PAIR_GEN, CKM_DSA, CKM_DSA_SHA1, CKM_DH_PKCS_KEY_PAIR_GEN, CKM_DH_PKCS_DERIVE,
	CKM_AES_KEY_GEN, CKM_AES_ECB, CKM_AES_CBC, CKM_AES_CBC_PAD, CKM_AES_CTR, CKM_AES_GCM,
	CKM_DES_KEY_GEN, CKM_DES_ECB, CKM_DES_CBC, CKM_DES_CBC_PAD,
	CKM_DES3_KEY_GEN, CKM_DES3_ECB, CKM_DES3_CBC, CKM_DES3_CBC_PAD,
	CKM_MD5, CKM_SHA_1, CKM_SHA256, CKM_SHA384, CKM_SHA512,
	CKM_MD5_HMAC, CKM_SHA_1_HMAC, CKM_SHA256_HMAC, CKM_SHA384_HMAC, CKM_SHA512_HMAC,
};

/* metaSlotToken.c, meta_GetTokenInfo. */
static void describe(const struct sim_state *state, CK_TOKEN_INFO *info)
{
	(void)state;
	memset(info->serialNumber, ' ', sizeof info->serialNumber);
}

/* metaSession.c, meta_Login. The switch pin_unset is its other rule. */
static CK_RV log_in(CK_USER_TYPE user, CK_UTF8CHAR **pin, CK_ULONG *size)
{
	(void)pin, (void)size;
	return user == CKU_USER ? CKR_OK : CKR_USER_TYPE_INVALID;
}

const struct sim_product sim_metaslot = {
	.maker = "Sun Microsystems (simulated)",
	.model = "1.0", /* metaGlobal.h */
	.mechanisms = mechanisms,
	.mechanism_count = SIM_COUNT(mechanisms),
	.claims_no_hardware = true, /* metaSlotToken.c: it may yet choose software */
	.describe = describe,
	.log_in = log_in,
};
