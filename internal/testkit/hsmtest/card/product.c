/* What the products' rules share. */
#include "product.h"

#include <string.h>

const struct sim_product *sim_product(const struct sim_state *state)
{
	static const struct sim_product plain = {.maker = "p11accel", .model = "simulated card"};
	static const struct sim_product *const products[] = {&plain, &sim_metaslot, &sim_cloudhsm, &sim_yubihsm, &sim_cloudkms};
	uint64_t chosen = (uint64_t)state->product;
	return products[chosen < SIM_COUNT(products) ? chosen : 0];
}

CK_RV sim_copy_template(struct sim_template *copy, const CK_ATTRIBUTE *template, CK_ULONG count)
{
	if (count > SIM_MAX_ATTRIBUTES - 16 || (count && !template))
		return CKR_ARGUMENTS_BAD;
	for (copy->count = 0; copy->count < count; copy->count++)
		copy->at[copy->count] = template[copy->count];
	return CKR_OK;
}

CK_ATTRIBUTE *sim_find(struct sim_template *template, CK_ATTRIBUTE_TYPE type)
{
	for (CK_ULONG i = 0; i < template->count; i++)
		if (template->at[i].type == type)
			return &template->at[i];
	return NULL;
}

bool sim_flag(struct sim_template *template, CK_ATTRIBUTE_TYPE type, bool otherwise)
{
	const CK_ATTRIBUTE *flag = sim_find(template, type);
	return flag && flag->ulValueLen == sizeof(CK_BBOOL) ? *(CK_BBOOL *)flag->pValue : otherwise;
}

CK_ULONG sim_number(struct sim_template *template, CK_ATTRIBUTE_TYPE type)
{
	CK_ULONG number = CK_UNAVAILABLE_INFORMATION;
	const CK_ATTRIBUTE *found = sim_find(template, type);
	if (found && found->ulValueLen == sizeof number)
		memcpy(&number, found->pValue, sizeof number);
	return number;
}

void sim_put(struct sim_template *template, CK_ATTRIBUTE_TYPE type, const void *value, CK_ULONG size)
{
	CK_ATTRIBUTE *place = sim_find(template, type);
	*(place ? place : &template->at[template->count++]) = (CK_ATTRIBUTE){type, (void *)value, size};
}

void sim_put_flag(struct sim_template *template, CK_ATTRIBUTE_TYPE type, bool value)
{
	static const CK_BBOOL values[] = {CK_FALSE, CK_TRUE};
	sim_put(template, type, &values[value], sizeof *values);
}

void sim_deny_other_uses(struct sim_template *template, CK_OBJECT_CLASS class)
{
	static const CK_ATTRIBUTE_TYPE public[] = {CKA_ENCRYPT, CKA_VERIFY, CKA_WRAP}, private[] = {CKA_DECRYPT, CKA_SIGN, CKA_UNWRAP};
	for (size_t i = 0; i < SIM_COUNT(public); i++) {
		if (class == CKO_PUBLIC_KEY || class == CKO_SECRET_KEY)
			sim_put_flag(template, public[i], sim_flag(template, public[i], false));
		if (class == CKO_PRIVATE_KEY || class == CKO_SECRET_KEY)
			sim_put_flag(template, private[i], sim_flag(template, private[i], false));
	}
}

bool sim_among(CK_ULONG value, const CK_ULONG *values, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (values[i] == value)
			return true;
	return false;
}

CK_ULONG sim_read_number(struct sim_session *session, CK_OBJECT_HANDLE real, CK_ATTRIBUTE_TYPE type)
{
	CK_ULONG number;
	CK_ATTRIBUTE wanted = {type, &number, sizeof number};
	bool read = sim_softhsm->C_GetAttributeValue(session->real, real, &wanted, 1) == CKR_OK;
	return read && wanted.ulValueLen == sizeof number ? number : CK_UNAVAILABLE_INFORMATION;
}

CK_RV sim_answer(CK_ATTRIBUTE *attribute, const void *value, CK_ULONG size)
{
	bool fits = !attribute->pValue || attribute->ulValueLen >= size;
	if (attribute->pValue && fits)
		memcpy(attribute->pValue, value, size);
	attribute->ulValueLen = fits ? size : CK_UNAVAILABLE_INFORMATION;
	return fits ? CKR_OK : CKR_BUFFER_TOO_SMALL;
}

void sim_destroy_public_half(struct sim_session *session, CK_OBJECT_HANDLE private)
{
	CK_BYTE label[SIM_MAX_NAME], id[SIM_MAX_NAME];
	CK_OBJECT_CLASS class = CKO_PUBLIC_KEY;
	CK_ATTRIBUTE names[] = {{CKA_LABEL, label, sizeof label}, {CKA_ID, id, sizeof id}, {CKA_CLASS, &class, sizeof class}};
	CK_OBJECT_HANDLE public;
	CK_ULONG found = 0;
	if (sim_softhsm->C_GetAttributeValue(session->real, private, names, 2) != CKR_OK ||
	    sim_softhsm->C_FindObjectsInit(session->real, names, SIM_COUNT(names)) != CKR_OK)
		return;
	sim_softhsm->C_FindObjects(session->real, &public, 1, &found);
	sim_softhsm->C_FindObjectsFinal(session->real);
	if (found)
		sim_softhsm->C_DestroyObject(session->real, public);
}

/* The prefixes are those of RFC 8017, section 9.2. */
CK_ULONG sim_digest_info(CK_BYTE out[SIM_MAX_DIGEST_INFO], const CK_BYTE *hash, CK_ULONG size)
{
	static const CK_BYTE sha1[] = {0x30, 0x21, 0x30, 9, 6, 5, 0x2b, 0x0e, 3, 2, 0x1a, 5, 0, 4, 20};
	const CK_BYTE sha2[SIM_SHA256_PREFIX_SIZE] = {
		0x30, (CK_BYTE)(17 + size), 0x30, 13, 6, 9, 0x60, 0x86, 0x48, 1, 0x65, 3, 4, 2, (CK_BYTE)(size / 16 - 1), 5, 0, 4, (CK_BYTE)size,
	};
	if (size != 20 && size != 32 && size != 48 && size != 64)
		return 0;
	size_t prefix = size == 20 ? sizeof sha1 : sizeof sha2;
	memcpy(out, size == 20 ? sha1 : sha2, prefix);
	memcpy(out + prefix, hash, size);
	return prefix + size;
}
