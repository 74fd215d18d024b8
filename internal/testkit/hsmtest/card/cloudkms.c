/* Google Cloud KMS, through its library libkmsp11, with signing keys only. The
 * files named here are in GoogleCloudPlatform/kms-integrations, under kmsp11.
 *
 * A key has one algorithm, whose number SoftHSM keeps in CKA_SUBJECT. A key
 * that was put straight into SoftHSM has the first of its type below. */
#include "product.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CKA_KMS_ALGORITHM (CKA_VENDOR_DEFINED | 0x1e101UL) /* kmsp11.h */
#define MAX_LABEL 63

/* docs/user_guide.md: no raw RSA, and no digests. */
static const CK_MECHANISM_TYPE mechanisms[] = {CKM_RSA_PKCS_KEY_PAIR_GEN, CKM_EC_KEY_PAIR_GEN, CKM_RSA_PKCS, CKM_RSA_PKCS_PSS, CKM_ECDSA};

struct algorithm {
	CK_ULONG number;
	CK_MECHANISM_TYPE mechanism;
	CK_ULONG bits, hash_size; /* with no hash, it signs anything */
};

/* kmsp11.h */
static const struct algorithm algorithms[] = {
	{5, CKM_RSA_PKCS, 2048, 32}, {6, CKM_RSA_PKCS, 3072, 32}, {7, CKM_RSA_PKCS, 4096, 32}, {16, CKM_RSA_PKCS, 4096, 64},
	{28, CKM_RSA_PKCS, 2048, 0}, {29, CKM_RSA_PKCS, 3072, 0}, {30, CKM_RSA_PKCS, 4096, 0},
	{2, CKM_RSA_PKCS_PSS, 2048, 32}, {3, CKM_RSA_PKCS_PSS, 3072, 32}, {4, CKM_RSA_PKCS_PSS, 4096, 32}, {15, CKM_RSA_PKCS_PSS, 4096, 64},
	{12, CKM_ECDSA, 256, 32}, {13, CKM_ECDSA, 384, 48},
};

static const struct algorithm *numbered(CK_ULONG number)
{
	for (size_t i = 0; i < SIM_COUNT(algorithms); i++)
		if (algorithms[i].number == number)
			return &algorithms[i];
	return NULL;
}

/* Returns NULL for an object that is no key of a pair. */
static const struct algorithm *algorithm_of(struct sim_session *session, CK_OBJECT_HANDLE key)
{
	const struct algorithm *kept = numbered(sim_read_number(session, key, CKA_SUBJECT));
	CK_KEY_TYPE type = sim_read_number(session, key, CKA_KEY_TYPE);
	return kept ? kept : numbered(type == CKK_RSA ? 5 : type == CKK_EC ? 12 : 0);
}

/* token.cc, NewTokenInfo. */
static void describe(const struct sim_state *state, CK_TOKEN_INFO *info)
{
	(void)state;
	info->flags = CKF_USER_PIN_INITIALIZED | CKF_TOKEN_INITIALIZED | CKF_SO_PIN_LOCKED | CKF_RNG;
	memset(info->serialNumber, '0', sizeof info->serialNumber);
}

/* docs/user_guide.md: it has neither C_CreateObject nor C_UnwrapKey. */
static CK_RV unsupported(struct sim_template *object)
{
	(void)object;
	return CKR_FUNCTION_NOT_SUPPORTED;
}

/* session.cc, GenerateKeyPair and ExtractKeyGenerationParams: a label and an algorithm, and nothing else. */
static CK_RV check_request(const CK_MECHANISM *mechanism, struct sim_template *public, struct sim_template *private)
{
	static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
	const CK_ATTRIBUTE *label = sim_find(private, CKA_LABEL), *number = sim_find(private, CKA_KMS_ALGORITHM);
	const struct algorithm *algorithm = numbered(sim_number(private, CKA_KMS_ALGORITHM));
	if (public->count || private->count > (CK_ULONG)(!!label + !!number))
		return CKR_TEMPLATE_INCONSISTENT;
	if (!label || !number)
		return CKR_TEMPLATE_INCOMPLETE;
	if (!algorithm || label->ulValueLen < 1 || label->ulValueLen > MAX_LABEL)
		return CKR_ATTRIBUTE_VALUE_INVALID;
	for (CK_ULONG i = 0; i < label->ulValueLen; i++)
		if (!memchr(allowed, ((char *)label->pValue)[i], sizeof allowed - 1))
			return CKR_ATTRIBUTE_VALUE_INVALID;
	return (algorithm->mechanism == CKM_ECDSA) == (mechanism->mechanism == CKM_EC_KEY_PAIR_GEN) ? CKR_OK : CKR_TEMPLATE_INCONSISTENT;
}

/* session.cc: a label names a CryptoKey, and DestroyObject ends only its version. So a label serves once. */
static CK_RV take_label(struct sim_session *session, CK_ATTRIBUTE label)
{
	char path[PATH_MAX];
	snprintf(path, sizeof path, "%s/label-%.*s", session->token->card.dir, (int)label.ulValueLen, (char *)label.pValue);
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	return fd >= 0 && close(fd) == 0 ? CKR_OK : CKR_ARGUMENTS_BAD;
}

/* object.cc: the id is the name of the key's version, and a signing key does nothing else. */
static CK_RV generate_pair(struct sim_session *session, const CK_MECHANISM *mechanism, struct sim_template *public,
			   struct sim_template *private)
{
	static const CK_BYTE p256[] = {6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7}, p384[] = {6, 5, 0x2b, 0x81, 4, 0, 0x22};
	CK_RV rv = check_request(mechanism, public, private);
	if (rv != CKR_OK)
		return rv;
	const struct algorithm *algorithm = numbered(sim_number(private, CKA_KMS_ALGORITHM));
	CK_ATTRIBUTE label = *sim_find(private, CKA_LABEL);
	int id_size = snprintf(private->name, sizeof private->name, "projects/p/locations/l/keyRings/r/cryptoKeys/%.*s/cryptoKeyVersions/1",
			       (int)label.ulValueLen, (char *)label.pValue);
	struct sim_template *halves[] = {public, private};
	for (size_t i = 0; i < SIM_COUNT(halves); i++) {
		halves[i]->count = 0;
		sim_put(halves[i], CKA_LABEL, label.pValue, label.ulValueLen);
		sim_put(halves[i], CKA_ID, private->name, (CK_ULONG)id_size);
		sim_put(halves[i], CKA_SUBJECT, &algorithm->number, sizeof algorithm->number);
		sim_put_flag(halves[i], CKA_TOKEN, true);
	}
	sim_put_flag(private, CKA_SENSITIVE, true);
	if (algorithm->mechanism != CKM_ECDSA)
		sim_put(public, CKA_MODULUS_BITS, &algorithm->bits, sizeof algorithm->bits);
	else
		sim_put(public, CKA_EC_PARAMS, algorithm->bits == 256 ? p256 : p384, algorithm->bits == 256 ? sizeof p256 : sizeof p384);
	return take_label(session, label);
}

/* object.cc */
static CK_RV read_attribute(struct sim_session *session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE *attribute)
{
	const struct algorithm *algorithm = algorithm_of(session, object);
	switch (algorithm ? attribute->type : CKA_CLASS) {
	case CKA_KMS_ALGORITHM:
		return sim_answer(attribute, &algorithm->number, sizeof algorithm->number);
	case CKA_ALLOWED_MECHANISMS:
		return sim_answer(attribute, &algorithm->mechanism, sizeof algorithm->mechanism);
	case CKA_SUBJECT:
		return sim_answer(attribute, "", 0);
	case CKA_PRIVATE: case CKA_MODIFIABLE: case CKA_DECRYPT: case CKA_ENCRYPT: case CKA_WRAP: case CKA_UNWRAP:
		return sim_answer(attribute, &(CK_BBOOL){CK_FALSE}, sizeof(CK_BBOOL));
	default:
		return sim_softhsm->C_GetAttributeValue(session->real, object, attribute, 1);
	}
}

/* session.cc, DestroyObject, and object.cc: only the private key can be destroyed, and it takes the rest along. */
static CK_RV destroy(struct sim_session *session, CK_OBJECT_HANDLE object)
{
	if (sim_read_number(session, object, CKA_CLASS) == CKO_PUBLIC_KEY)
		return CKR_ACTION_PROHIBITED;
	sim_destroy_public_half(session, object);
	return sim_softhsm->C_DestroyObject(session->real, object);
}

/* operation/preconditions.cc allows a key one mechanism, and operation/rsassa_pss.cc one hash and one length of salt. */
static CK_RV start(struct sim_session *session, enum sim_verb verb, const CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
	const struct algorithm *algorithm = algorithm_of(session, key);
	const CK_RSA_PKCS_PSS_PARAMS *pss = mechanism->pParameter;
	if (verb != SIM_SIGN && verb != SIM_VERIFY)
		return CKR_MECHANISM_INVALID;
	if (!algorithm)
		return CKR_KEY_HANDLE_INVALID;
	if (mechanism->mechanism != algorithm->mechanism)
		return CKR_KEY_FUNCTION_NOT_PERMITTED;
	if (mechanism->mechanism != CKM_RSA_PKCS_PSS)
		return CKR_OK;
	bool sha256 = algorithm->hash_size == 32;
	bool fits = mechanism->ulParameterLen == sizeof *pss && pss->hashAlg == (sha256 ? CKM_SHA256 : CKM_SHA512) &&
		    pss->mgf == (sha256 ? CKG_MGF1_SHA256 : CKG_MGF1_SHA512) && pss->sLen == algorithm->hash_size;
	return fits ? CKR_OK : CKR_MECHANISM_PARAM_INVALID;
}

/* docs/user_guide.md: the input is a hash of the algorithm's own kind, which for PKCS#1 v1.5 is in its DigestInfo. */
static CK_RV admit(struct sim_session *session, const struct sim_operation *operation, struct sim_input *input)
{
	const struct algorithm *algorithm = algorithm_of(session, operation->key);
	if (!algorithm || !algorithm->hash_size)
		return CKR_OK;
	if (algorithm->mechanism != CKM_RSA_PKCS)
		return input->size == algorithm->hash_size ? CKR_OK : CKR_DATA_LEN_RANGE;
	if (input->size != SIM_SHA256_PREFIX_SIZE + algorithm->hash_size)
		return CKR_DATA_INVALID;
	sim_digest_info(input->room, input->bytes + SIM_SHA256_PREFIX_SIZE, algorithm->hash_size);
	return memcmp(input->room, input->bytes, input->size) == 0 ? CKR_OK : CKR_DATA_INVALID;
}

const struct sim_product sim_cloudkms = {
	.maker = "Google (simulated)",
	.model = "Cloud KMS Token", /* token.cc */
	.mechanisms = mechanisms,
	.mechanism_count = SIM_COUNT(mechanisms),
	.claims_no_hardware = true, /* token.cc, NewSlotInfo */
	/* These four are from docs/user_guide.md. */
	.needs_no_login = true,
	.reads_objects_once = true,
	.min_random = 8,
	.max_random = 1024,
	.describe = describe,
	.create = unsupported,
	.unwrap = unsupported,
	.generate_pair = generate_pair,
	.start = start,
	.admit = admit,
	.read = read_attribute,
	.destroy = destroy,
};
