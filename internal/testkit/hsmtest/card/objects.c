/* Objects: our handles for SoftHSM's, and making, finding and reading them. */
#include "module.h"

#include <stdlib.h>
#include <string.h>

CK_OBJECT_HANDLE sim_real_object(struct sim_token *token, CK_OBJECT_HANDLE object)
{
	pthread_mutex_lock(&token->lock);
	CK_OBJECT_HANDLE real = object < token->object_room ? token->objects[object].real : CK_INVALID_HANDLE;
	pthread_mutex_unlock(&token->lock);
	return real;
}

/* Returns our handle for real, or else the lowest free one. The caller holds the lock. */
static size_t entry_for(const struct sim_token *token, CK_OBJECT_HANDLE real)
{
	size_t vacant = 0;
	for (size_t i = 1; i < token->object_room; i++) {
		if (token->objects[i].real == real)
			return i;
		if (!vacant && token->objects[i].real == CK_INVALID_HANDLE)
			vacant = i;
	}
	return vacant ? vacant : token->object_room + !token->object_room;
}

static bool make_room(struct sim_token *token, size_t entry)
{
	if (entry < token->object_room)
		return true;
	struct sim_object *objects = reallocarray(token->objects, 2 * entry, sizeof *objects);
	if (!objects)
		return false;
	memset(objects + token->object_room, 0, (2 * entry - token->object_room) * sizeof *objects);
	token->objects = objects;
	token->object_room = 2 * entry;
	return true;
}

static CK_RV number_object(struct sim_token *token, CK_OBJECT_HANDLE *object, CK_SESSION_HANDLE owner)
{
	pthread_mutex_lock(&token->lock);
	size_t entry = entry_for(token, *object);
	bool fits = make_room(token, entry);
	if (fits) {
		token->objects[entry].real = *object;
		*object = entry;
	}
	if (fits && owner) {
		token->objects[entry].owner = owner;
		token->client->objects++;
	}
	pthread_mutex_unlock(&token->lock);
	return fits ? CKR_OK : CKR_HOST_MEMORY;
}

static CK_RV is_stored(struct sim_session *session, CK_OBJECT_HANDLE real, CK_BBOOL *stored)
{
	return sim_softhsm->C_GetAttributeValue(session->real, real, &(CK_ATTRIBUTE){CKA_TOKEN, stored, sizeof *stored}, 1);
}

CK_RV sim_adopt_object(struct sim_session *session, CK_OBJECT_HANDLE *object, CK_RV rv)
{
	CK_BBOOL stored;
	if (rv != CKR_OK || (rv = is_stored(session, *object, &stored)) != CKR_OK)
		return rv;
	if (stored && session->token->state->lose_keys)
		sim_softhsm->C_DestroyObject(session->real, *object);
	return number_object(session->token, object, stored ? 0 : session->handle);
}

/* The caller holds the lock. */
static void forget(struct sim_token *token, size_t entry)
{
	if (token->objects[entry].owner)
		token->client->objects--;
	token->objects[entry] = (struct sim_object){0};
}

void sim_forget_objects(struct sim_token *token, CK_SESSION_HANDLE owner)
{
	pthread_mutex_lock(&token->lock);
	for (size_t i = 0; i < token->object_room; i++)
		if (!owner || token->objects[i].owner == owner)
			forget(token, i);
	pthread_mutex_unlock(&token->lock);
}

void sim_forget_dead_objects(struct sim_session *session)
{
	struct sim_token *token = session->token;
	CK_BBOOL stored;
	pthread_mutex_lock(&token->lock);
	for (size_t i = 0; i < token->object_room; i++)
		if (is_stored(session, token->objects[i].real, &stored) != CKR_OK)
			forget(token, i);
	pthread_mutex_unlock(&token->lock);
}

static bool describes_secret(const CK_ATTRIBUTE *template, CK_ULONG count)
{
	CK_OBJECT_CLASS class = CKO_DATA;
	for (CK_ULONG i = 0; i < count; i++)
		if (template[i].type == CKA_CLASS && template[i].ulValueLen == sizeof class)
			memcpy(&class, template[i].pValue, sizeof class);
	return class == CKO_PRIVATE_KEY || class == CKO_SECRET_KEY;
}

CK_RV C_CreateObject(CK_SESSION_HANDLE handle, CK_ATTRIBUTE_PTR template, CK_ULONG count, CK_OBJECT_HANDLE_PTR object)
{
	SIM_ENTER(handle, false);
	const struct sim_state *state = session->token->state;
	if ((state->no_plain_import || state->no_import) && describes_secret(template, count))
		rv = CKR_TEMPLATE_INCONSISTENT;
	else
		rv = sim_softhsm->C_CreateObject(session->real, template, count, object);
	return sim_leave(session, sim_adopt_object(session, object, rv));
}

CK_RV C_CopyObject(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_PTR template, CK_ULONG count,
		   CK_OBJECT_HANDLE_PTR copy)
{
	SIM_ENTER(handle, false);
	rv = sim_softhsm->C_CopyObject(session->real, sim_real_object(session->token, object), template, count, copy);
	return sim_leave(session, sim_adopt_object(session, copy, rv));
}

CK_RV C_DestroyObject(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE object)
{
	SIM_ENTER(handle, false);
	struct sim_token *token = session->token;
	if ((rv = sim_softhsm->C_DestroyObject(session->real, sim_real_object(token, object))) == CKR_OK) {
		pthread_mutex_lock(&token->lock);
		forget(token, object);
		pthread_mutex_unlock(&token->lock);
	}
	return sim_leave(session, rv);
}

/* Answers attribute with the point that SoftHSM wraps in an OCTET STRING. */
static CK_RV get_bare_point(struct sim_session *session, CK_OBJECT_HANDLE real, CK_ATTRIBUTE *attribute)
{
	CK_BYTE der[256];
	CK_ATTRIBUTE wrapped = {CKA_EC_POINT, der, sizeof der};
	CK_ULONG room = attribute->ulValueLen;
	attribute->ulValueLen = CK_UNAVAILABLE_INFORMATION;
	CK_RV rv = sim_softhsm->C_GetAttributeValue(session->real, real, &wrapped, 1);
	if (rv != CKR_OK)
		return rv;
	CK_ULONG header = wrapped.ulValueLen < 3 ? 0 : der[1] == 0x81 ? 3 : 2, size = wrapped.ulValueLen - header;
	if (attribute->pValue && room < size)
		return CKR_BUFFER_TOO_SMALL;
	if (attribute->pValue)
		memcpy(attribute->pValue, der + header, size);
	attribute->ulValueLen = size;
	return CKR_OK;
}

CK_RV C_GetAttributeValue(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_PTR template, CK_ULONG count)
{
	SIM_ENTER(handle, false);
	CK_OBJECT_HANDLE real = sim_real_object(session->token, object);
	for (CK_ULONG i = 0; i < count; i++) {
		bool bare = template[i].type == CKA_EC_POINT && session->token->state->bare_ec_points;
		CK_RV one = bare ? get_bare_point(session, real, &template[i])
				 : sim_softhsm->C_GetAttributeValue(session->real, real, &template[i], 1);
		if (one != CKR_OK)
			rv = one;
	}
	struct sim_state *state = session->token->state;
	state->attribute_reads++;
	return state->read_us ? sim_leave_at(session, sim_now_ns() + 1000 * state->read_us, rv) : sim_leave(session, rv);
}

CK_RV C_SetAttributeValue(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE object, CK_ATTRIBUTE_PTR template, CK_ULONG count)
{
	SIM_ENTER(handle, false);
	rv = sim_softhsm->C_SetAttributeValue(session->real, sim_real_object(session->token, object), template, count);
	return sim_leave(session, rv);
}

CK_RV C_FindObjectsInit(CK_SESSION_HANDLE handle, CK_ATTRIBUTE_PTR template, CK_ULONG count)
{
	SIM_ENTER(handle, false);
	session->token->state->searches++;
	return sim_leave(session, sim_softhsm->C_FindObjectsInit(session->real, template, count));
}

CK_RV C_FindObjects(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE_PTR objects, CK_ULONG room, CK_ULONG_PTR count)
{
	SIM_ENTER(handle, false);
	rv = sim_softhsm->C_FindObjects(session->real, objects, room, count);
	for (CK_ULONG i = 0; rv == CKR_OK && i < *count; i++)
		rv = number_object(session->token, &objects[i], 0);
	return sim_leave(session, rv);
}

CK_RV C_FindObjectsFinal(CK_SESSION_HANDLE handle)
{
	SIM_ENTER(handle, false);
	return sim_leave(session, sim_softhsm->C_FindObjectsFinal(session->real));
}

static CK_RV leave_generated(struct sim_session *session, CK_RV rv)
{
	if (rv == CKR_OK)
		session->token->state->generated++;
	return sim_leave_at(session, sim_now_ns() + 1000 * session->token->state->keygen_us, rv);
}

CK_RV C_GenerateKey(CK_SESSION_HANDLE handle, CK_MECHANISM_PTR mechanism, CK_ATTRIBUTE_PTR template, CK_ULONG count,
		    CK_OBJECT_HANDLE_PTR key)
{
	SIM_ENTER(handle, false);
	rv = sim_softhsm->C_GenerateKey(session->real, mechanism, template, count, key);
	return leave_generated(session, sim_adopt_object(session, key, rv));
}

CK_RV C_GenerateKeyPair(CK_SESSION_HANDLE handle, CK_MECHANISM_PTR mechanism, CK_ATTRIBUTE_PTR public_template,
			CK_ULONG public_count, CK_ATTRIBUTE_PTR private_template, CK_ULONG private_count,
			CK_OBJECT_HANDLE_PTR public_key, CK_OBJECT_HANDLE_PTR private_key)
{
	SIM_ENTER(handle, false);
	rv = sim_softhsm->C_GenerateKeyPair(session->real, mechanism, public_template, public_count, private_template,
					    private_count, public_key, private_key);
	rv = sim_adopt_object(session, public_key, rv);
	return leave_generated(session, sim_adopt_object(session, private_key, rv));
}

CK_RV C_WrapKey(CK_SESSION_HANDLE handle, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE wrapping_key, CK_OBJECT_HANDLE key,
		CK_BYTE_PTR wrapped, CK_ULONG_PTR size)
{
	SIM_ENTER(handle, false);
	rv = sim_softhsm->C_WrapKey(session->real, mechanism, sim_real_object(session->token, wrapping_key),
				    sim_real_object(session->token, key), wrapped, size);
	return sim_leave(session, rv);
}

CK_RV C_UnwrapKey(CK_SESSION_HANDLE handle, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE wrapping_key, CK_BYTE_PTR wrapped,
		  CK_ULONG size, CK_ATTRIBUTE_PTR template, CK_ULONG count, CK_OBJECT_HANDLE_PTR key)
{
	SIM_ENTER(handle, false);
	if (session->token->state->no_import)
		rv = CKR_FUNCTION_NOT_SUPPORTED;
	else
		rv = sim_softhsm->C_UnwrapKey(session->real, mechanism, sim_real_object(session->token, wrapping_key),
					      wrapped, size, template, count, key);
	return sim_leave(session, sim_adopt_object(session, key, rv));
}
