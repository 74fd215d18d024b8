/* YubiHSM 2. The functions named here are in Yubico's yubihsm-shell, in
 * pkcs11/yubihsm_pkcs11.c and pkcs11/util_pkcs11.c, as they were before that
 * module learnt to keep long ids and labels in objects of their own. */
#include "product.h"

#include <ctype.h>
#include <openssl/ec.h>

#define MAX_LABEL 40
#define ID_SIZE 2
#define KEY_ID_DIGITS 4
#define MAX_POINT 133

/* get_mechanism_list: no raw RSA, and no ciphers. */
static const CK_MECHANISM_TYPE mechanisms[] = {
	CKM_RSA_PKCS_KEY_PAIR_GEN, CKM_EC_KEY_PAIR_GEN, CKM_GENERIC_SECRET_KEY_GEN,
	CKM_RSA_PKCS, CKM_SHA1_RSA_PKCS, CKM_SHA256_RSA_PKCS, CKM_SHA384_RSA_PKCS, CKM_SHA512_RSA_PKCS,
	CKM_RSA_PKCS_PSS, CKM_SHA1_RSA_PKCS_PSS, CKM_SHA256_RSA_PKCS_PSS, CKM_SHA384_RSA_PKCS_PSS, CKM_SHA512_RSA_PKCS_PSS,
	CKM_RSA_PKCS_OAEP, CKM_ECDSA, CKM_ECDH1_DERIVE,
	CKM_SHA_1_HMAC, CKM_SHA256_HMAC, CKM_SHA384_HMAC, CKM_SHA512_HMAC, CKM_SHA_1, CKM_SHA256, CKM_SHA384, CKM_SHA512,
};

/* C_Login: a PIN starts with the id of an authentication key, in hexadecimal. */
static CK_RV log_in(CK_USER_TYPE user, CK_UTF8CHAR **pin, CK_ULONG *size)
{
	if (user != CKU_USER)
		return CKR_USER_TYPE_INVALID;
	if (*size <= KEY_ID_DIGITS)
		return CKR_ARGUMENTS_BAD;
	for (int i = 0; i < KEY_ID_DIGITS; i++)
		if (!isxdigit((*pin)[i]))
			return CKR_PIN_INCORRECT;
	*pin += KEY_ID_DIGITS;
	*size -= KEY_ID_DIGITS;
	return CKR_OK;
}

/* C_CreateObject and C_FindObjectsInit refuse a long label, and parse_id_value cuts a long id short. */
static CK_RV check_names(struct sim_template *template)
{
	CK_ATTRIBUTE *label = sim_find(template, CKA_LABEL), *id = sim_find(template, CKA_ID);
	if (id && id->ulValueLen > ID_SIZE)
		id->ulValueLen = ID_SIZE;
	return label && label->ulValueLen > MAX_LABEL ? CKR_ATTRIBUTE_VALUE_INVALID : CKR_OK;
}

/* Each of the parse_*_template functions knows a short list of attributes, and
 * refuses the rest. It has no session keys, and none that is not sensitive. A
 * key gets a capability only for a use that was asked for. */
static CK_RV check(struct sim_template *key, CK_OBJECT_CLASS class, const CK_ATTRIBUTE_TYPE *known, size_t count)
{
	static const CK_ATTRIBUTE_TYPE common[] = {CKA_CLASS, CKA_KEY_TYPE, CKA_ID, CKA_LABEL, CKA_TOKEN, CKA_EXTRACTABLE};
	for (CK_ULONG i = 0; i < key->count; i++)
		if (!sim_among(key->at[i].type, common, SIM_COUNT(common)) && !sim_among(key->at[i].type, known, count))
			return CKR_ATTRIBUTE_TYPE_INVALID;
	if (!sim_flag(key, CKA_TOKEN, true) ||
	    (class != CKO_PUBLIC_KEY && (!sim_flag(key, CKA_PRIVATE, true) || !sim_flag(key, CKA_SENSITIVE, true))))
		return CKR_ATTRIBUTE_VALUE_INVALID;
	sim_put_flag(key, CKA_TOKEN, true);
	if (class != CKO_PUBLIC_KEY) {
		sim_put_flag(key, CKA_SENSITIVE, true);
		sim_deny_other_uses(key, class);
	}
	return check_names(key);
}

/* parse_hmac_template: a secret key names its hash in its type. */
static CK_RV check_secret(struct sim_template *key)
{
	static const CK_KEY_TYPE types[] = {CKK_SHA_1_HMAC, CKK_SHA256_HMAC, CKK_SHA384_HMAC, CKK_SHA512_HMAC};
	static const CK_ATTRIBUTE_TYPE known[] = {CKA_VALUE, CKA_SIGN, CKA_VERIFY};
	if (!sim_among(sim_number(key, CKA_KEY_TYPE), types, SIM_COUNT(types)))
		return CKR_ATTRIBUTE_VALUE_INVALID;
	return check(key, CKO_SECRET_KEY, known, SIM_COUNT(known));
}

static bool is_rsa_size(CK_ULONG bits)
{
	return bits == 2048 || bits == 3072 || bits == 4096;
}

/* C_CreateObject, parse_rsa_template and parse_ec_template. A public key cannot be stored. */
static CK_RV create(struct sim_template *object)
{
	static const CK_ATTRIBUTE_TYPE ec[] = {CKA_PRIVATE, CKA_SENSITIVE, CKA_SUBJECT, CKA_SIGN, CKA_DERIVE, CKA_EC_PARAMS, CKA_VALUE};
	static const CK_ATTRIBUTE_TYPE rsa[] = {
		CKA_PRIVATE, CKA_SENSITIVE, CKA_SUBJECT, CKA_SIGN, CKA_DECRYPT, CKA_MODULUS, CKA_PUBLIC_EXPONENT,
		CKA_PRIVATE_EXPONENT, CKA_PRIME_1, CKA_PRIME_2, CKA_EXPONENT_1, CKA_EXPONENT_2, CKA_COEFFICIENT,
	};
	const CK_ATTRIBUTE *prime = sim_find(object, CKA_PRIME_1);
	switch (sim_number(object, CKA_CLASS)) {
	case CKO_CERTIFICATE: case CKO_DATA:
		sim_put_flag(object, CKA_TOKEN, true);
		return check_names(object);
	case CKO_SECRET_KEY:
		return check_secret(object);
	case CKO_PRIVATE_KEY:
		break;
	default:
		return CKR_TEMPLATE_INCONSISTENT;
	}
	if (sim_number(object, CKA_KEY_TYPE) == CKK_EC)
		return check(object, CKO_PRIVATE_KEY, ec, SIM_COUNT(ec));
	if (!prime || !is_rsa_size(16 * prime->ulValueLen))
		return CKR_ATTRIBUTE_VALUE_INVALID;
	return check(object, CKO_PRIVATE_KEY, rsa, SIM_COUNT(rsa));
}

/* Writes a private key's public point as an OCTET STRING, and returns its size, or zero. */
static CK_ULONG public_point(CK_BYTE der[3 + MAX_POINT], const CK_ATTRIBUTE *curve, const CK_ATTRIBUTE *value)
{
	const unsigned char *name = curve->pValue;
	EC_GROUP *group = d2i_ECPKParameters(NULL, &name, (long)curve->ulValueLen);
	EC_POINT *point = group ? EC_POINT_new(group) : NULL;
	BIGNUM *scalar = BN_bin2bn(value->pValue, (int)value->ulValueLen, NULL);
	size_t size = 0, header = group && EC_GROUP_get_degree(group) > 504 ? 3 : 2;
	if (point && scalar && EC_POINT_mul(group, point, scalar, NULL, NULL, NULL))
		size = EC_POINT_point2oct(group, point, POINT_CONVERSION_UNCOMPRESSED, der + header, MAX_POINT, NULL);
	der[0] = 4;
	der[1] = 0x81;
	der[header - 1] = (CK_BYTE)size;
	BN_clear_free(scalar);
	EC_POINT_free(point);
	EC_GROUP_free(group);
	return size ? header + size : 0;
}

/* C_FindObjectsInit: every private key shows as a public object too. */
static CK_RV created(struct sim_session *session, struct sim_template *object)
{
	static const CK_ATTRIBUTE_TYPE shared[] = {CKA_KEY_TYPE, CKA_ID, CKA_LABEL, CKA_TOKEN, CKA_MODULUS, CKA_PUBLIC_EXPONENT, CKA_EC_PARAMS};
	static const CK_OBJECT_CLASS class = CKO_PUBLIC_KEY;
	struct sim_template public = {0};
	CK_BYTE point[3 + MAX_POINT];
	CK_OBJECT_HANDLE made;
	if (sim_number(object, CKA_CLASS) != CKO_PRIVATE_KEY)
		return CKR_OK;
	for (CK_ULONG i = 0; i < object->count; i++)
		if (sim_among(object->at[i].type, shared, SIM_COUNT(shared)))
			public.at[public.count++] = object->at[i];
	sim_put(&public, CKA_CLASS, &class, sizeof class);
	if (sim_number(object, CKA_KEY_TYPE) == CKK_EC)
		sim_put(&public, CKA_EC_POINT, point, public_point(point, sim_find(object, CKA_EC_PARAMS), sim_find(object, CKA_VALUE)));
	return sim_softhsm->C_CreateObject(session->real, public.at, public.count, &made);
}

/* get_mechanism_info: only a mechanism of its own unwraps. */
static CK_RV unwrap(struct sim_template *key)
{
	(void)key;
	return CKR_MECHANISM_INVALID;
}

/* Removes those of some attributes that are false, which is the one value that they may have. */
static void drop_false(struct sim_template *key, const CK_ATTRIBUTE_TYPE *types, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!sim_flag(key, types[i], true)) {
			*sim_find(key, types[i]) = key->at[key->count - 1];
			key->count--;
		}
}

/* parse_rsa_generate_template and parse_ec_generate_template. */
static CK_RV generate_pair(struct sim_session *session, const CK_MECHANISM *mechanism, struct sim_template *public,
			   struct sim_template *private)
{
	static const CK_ATTRIBUTE_TYPE of_public[] = {
		CKA_MODULUS_BITS, CKA_PUBLIC_EXPONENT, CKA_EC_PARAMS, CKA_PRIVATE, CKA_VERIFY, CKA_ENCRYPT, CKA_WRAP,
	};
	static const CK_ATTRIBUTE_TYPE of_rsa[] = {CKA_PRIVATE, CKA_SENSITIVE, CKA_SUBJECT, CKA_SIGN, CKA_DECRYPT, CKA_UNWRAP};
	static const CK_ATTRIBUTE_TYPE of_ec[] = {CKA_PRIVATE, CKA_SENSITIVE, CKA_SUBJECT, CKA_SIGN, CKA_DECRYPT, CKA_DERIVE};
	static const CK_ATTRIBUTE_TYPE public_false[] = {CKA_MODIFIABLE, CKA_DECRYPT, CKA_SIGN, CKA_UNWRAP};
	static const CK_ATTRIBUTE_TYPE private_false[] = {CKA_MODIFIABLE, CKA_COPYABLE, CKA_ENCRYPT, CKA_VERIFY, CKA_WRAP, CKA_UNWRAP};
	_Static_assert(sizeof of_rsa == sizeof of_ec, "one count serves both");
	bool rsa = mechanism->mechanism == CKM_RSA_PKCS_KEY_PAIR_GEN;
	(void)session;
	if (rsa && !is_rsa_size(sim_number(public, CKA_MODULUS_BITS)))
		return CKR_ATTRIBUTE_VALUE_INVALID;
	drop_false(public, public_false, SIM_COUNT(public_false));
	drop_false(private, private_false, SIM_COUNT(private_false));
	CK_RV rv = check(public, CKO_PUBLIC_KEY, of_public, SIM_COUNT(of_public));
	return rv == CKR_OK ? check(private, CKO_PRIVATE_KEY, rsa ? of_rsa : of_ec, SIM_COUNT(of_rsa)) : rv;
}

/* C_DestroyObject: a public object stays, with no error, and goes with its private key. */
static CK_RV destroy(struct sim_session *session, CK_OBJECT_HANDLE object)
{
	CK_OBJECT_CLASS class = sim_read_number(session, object, CKA_CLASS);
	if (class == CKO_PUBLIC_KEY)
		return CKR_OK;
	if (class == CKO_PRIVATE_KEY)
		sim_destroy_public_half(session, object);
	return sim_softhsm->C_DestroyObject(session->real, object);
}

/* yh_util_sign_pkcs1v1_5, in lib/yubihsm.h: input of a hash's size is a hash, and gets its DigestInfo. */
static CK_RV admit(struct sim_session *session, const struct sim_operation *operation, struct sim_input *input)
{
	(void)session;
	if (operation->verb != SIM_SIGN || operation->mechanism != CKM_RSA_PKCS)
		return CKR_OK;
	CK_ULONG size = sim_digest_info(input->room, input->bytes, input->size);
	if (size) {
		input->bytes = input->room;
		input->size = size;
	}
	return CKR_OK;
}

const struct sim_product sim_yubihsm = {
	.maker = "Yubico (simulated)",
	.model = "YubiHSM",
	.mechanisms = mechanisms,
	.mechanism_count = SIM_COUNT(mechanisms),
	.log_in = log_in,
	.create = create,
	.created = created,
	.unwrap = unwrap,
	.generate = check_secret,
	.generate_pair = generate_pair,
	.search = check_names,
	.admit = admit,
	.destroy = destroy,
};
