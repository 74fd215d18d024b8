/* AWS CloudHSM. The pages named here are in the AWS CloudHSM User Guide. */
#include "product.h"

#include <string.h>

#define MAX_GCM_BYTES 16384

/* pkcs11-mechanisms: no raw RSA, and X9.31 is the one way to generate an RSA key. */
static const CK_MECHANISM_TYPE mechanisms[] = {
	CKM_RSA_X9_31_KEY_PAIR_GEN, CKM_EC_KEY_PAIR_GEN, CKM_AES_KEY_GEN, CKM_DES3_KEY_GEN, CKM_GENERIC_SECRET_KEY_GEN,
	CKM_RSA_PKCS, CKM_RSA_PKCS_PSS, CKM_RSA_PKCS_OAEP, CKM_ECDSA, CKM_ECDH1_DERIVE,
	CKM_SHA224_RSA_PKCS, CKM_SHA256_RSA_PKCS, CKM_SHA384_RSA_PKCS, CKM_SHA512_RSA_PKCS, CKM_SHA1_RSA_PKCS_PSS,
	CKM_SHA224_RSA_PKCS_PSS, CKM_SHA256_RSA_PKCS_PSS, CKM_SHA384_RSA_PKCS_PSS, CKM_SHA512_RSA_PKCS_PSS,
	CKM_MD5_HMAC, CKM_SHA_1_HMAC, CKM_SHA224_HMAC, CKM_SHA256_HMAC, CKM_SHA384_HMAC, CKM_SHA512_HMAC,
	CKM_SHA_1, CKM_SHA224, CKM_SHA256, CKM_SHA384, CKM_SHA512,
	CKM_AES_CBC, CKM_AES_CBC_PAD, CKM_AES_GCM, CKM_DES3_CBC, CKM_DES3_CBC_PAD, CKM_AES_KEY_WRAP,
};

/* ki-pkcs11-sdk: SDK 5 has no read-only sessions. */
static CK_RV open_session(CK_FLAGS flags)
{
	return flags & CKF_RW_SESSION ? CKR_OK : CKR_FUNCTION_FAILED;
}

/* A PIN is a user's name, a colon and a password, as in OpenSC's issue 2764. */
static CK_RV log_in(CK_USER_TYPE user, CK_UTF8CHAR **pin, CK_ULONG *size)
{
	CK_UTF8CHAR *colon = *size ? memchr(*pin, ':', *size) : NULL;
	(void)user;
	if (!colon)
		return CKR_PIN_INCORRECT;
	*size -= (CK_ULONG)(colon + 1 - *pin);
	*pin = colon + 1;
	return CKR_OK;
}

/* pkcs11-attributes: for every class, CKA_PRIVATE and CKA_MODIFIABLE can only be
 * true (its note 1), and a use is false unless it is asked for. */
static CK_RV check(struct sim_template *key, CK_OBJECT_CLASS class)
{
	if (!sim_flag(key, CKA_PRIVATE, true) || !sim_flag(key, CKA_MODIFIABLE, true))
		return CKR_ATTRIBUTE_VALUE_INVALID;
	sim_put_flag(key, CKA_PRIVATE, true);
	sim_deny_other_uses(key, class);
	return CKR_OK;
}

static CK_RV create(struct sim_template *object)
{
	return check(object, sim_number(object, CKA_CLASS));
}

static CK_RV generate(struct sim_template *key)
{
	return check(key, CKO_SECRET_KEY);
}

static CK_RV generate_pair(struct sim_session *session, const CK_MECHANISM *mechanism, struct sim_template *public,
			   struct sim_template *private)
{
	(void)session, (void)mechanism;
	CK_RV rv = check(public, CKO_PUBLIC_KEY);
	return rv == CKR_OK ? check(private, CKO_PRIVATE_KEY) : rv;
}

/* pkcs11-mechanisms: it writes its own IV for GCM, into a buffer that must hold zeros. */
static CK_RV start(struct sim_session *session, enum sim_verb verb, const CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
	static const CK_BYTE zeros[12];
	const CK_GCM_PARAMS *gcm = mechanism->pParameter; /* both of its layouts start alike */
	(void)session, (void)key;
	if (verb != SIM_ENCRYPT || mechanism->mechanism != CKM_AES_GCM)
		return CKR_OK;
	return gcm && gcm->ulIvLen == sizeof zeros && memcmp(gcm->pIv, zeros, sizeof zeros) == 0 ? CKR_OK : CKR_MECHANISM_PARAM_INVALID;
}

/* ki-pkcs11-sdk: GCM takes at most 16 KB. */
static CK_RV admit(struct sim_session *session, const struct sim_operation *operation, struct sim_input *input)
{
	(void)session;
	return operation->mechanism == CKM_AES_GCM && input->size > MAX_GCM_BYTES ? CKR_DATA_LEN_RANGE : CKR_OK;
}

/* It lacks some attributes (pkcs11-attributes), such as this one, by the report
 * in issue 20 of letsencrypt/pkcs11key. */
static CK_RV read_attribute(struct sim_session *session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE *attribute)
{
	if (attribute->type != CKA_ALWAYS_AUTHENTICATE)
		return sim_softhsm->C_GetAttributeValue(session->real, object, attribute, 1);
	attribute->ulValueLen = CK_UNAVAILABLE_INFORMATION;
	return CKR_ATTRIBUTE_TYPE_INVALID;
}

const struct sim_product sim_cloudhsm = {
	.maker = "AWS (simulated)",
	.model = "CloudHSM",
	.mechanisms = mechanisms,
	.mechanism_count = SIM_COUNT(mechanisms),
	.picks_gcm_iv = true,
	.open = open_session,
	.log_in = log_in,
	.create = create,
	.unwrap = create,
	.generate = generate,
	.generate_pair = generate_pair,
	.start = start,
	.admit = admit,
	.read = read_attribute,
};
