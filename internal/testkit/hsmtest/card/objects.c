/* Objects: our handles for SoftHSM's, and making, finding and reading them. */
#include "mldsa.h"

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

static bool reads_objects_once(const struct sim_state *state)
{
	return state->objects_at_start || sim_product(state)->reads_objects_once;
}

/* Such a card shows only the objects that have a handle of ours. */
CK_RV sim_read_objects(struct sim_token *token, CK_SESSION_HANDLE real_session)
{
	CK_OBJECT_HANDLE object;
	CK_ULONG found;
	if (!reads_objects_once(token->state))
		return CKR_OK;
	CK_RV rv = sim_softhsm->C_FindObjectsInit(real_session, NULL, 0);
	while (rv == CKR_OK && (rv = sim_softhsm->C_FindObjects(real_session, &object, 1, &found)) == CKR_OK && found)
		rv = number_object(token, &object, 0);
	sim_softhsm->C_FindObjectsFinal(real_session);
	return rv;
}

static bool is_visible(struct sim_token *token, CK_OBJECT_HANDLE real)
{
	if (!reads_objects_once(token->state))
		return true;
	pthread_mutex_lock(&token->lock);
	size_t entry = entry_for(token, real);
	bool known = entry < token->object_room && token->objects[entry].real == real;
	pthread_mutex_unlock(&token->lock);
	return known;
}

/* Copies the template of an object that is to be made. */
static CK_RV take_template(const struct sim_state *state, struct sim_template *copy, const CK_ATTRIBUTE *template, CK_ULONG count)
{
	CK_RV rv = sim_copy_template(copy, template, count);
	return rv == CKR_OK && state->no_session_keys && !sim_flag(copy, CKA_TOKEN, false) ? CKR_ATTRIBUTE_VALUE_INVALID : rv;
}

static bool describes_secret(struct sim_template *template)
{
	CK_OBJECT_CLASS class = sim_number(template, CKA_CLASS);
	return class == CKO_PRIVATE_KEY || class == CKO_SECRET_KEY;
}

CK_RV C_CreateObject(CK_SESSION_HANDLE handle, CK_ATTRIBUTE_PTR template, CK_ULONG count, CK_OBJECT_HANDLE_PTR object)
{
	SIM_ENTER(handle, false);
	const struct sim_state *state = session->token->state;
	struct sim_template copy;
	rv = take_template(state, &copy, template, count);
	if (rv == CKR_OK && (state->no_plain_import || state->no_import) && describes_secret(&copy))
		rv = CKR_TEMPLATE_INCONSISTENT;
	if (rv == CKR_OK && state->mldsa && sim_number(&copy, CKA_KEY_TYPE) == CKK_ML_DSA)
		rv = sim_mldsa_create(session, &copy, object);
	else if (rv == CKR_OK && (rv = SIM_RULE(state, create, &copy)) == CKR_OK &&
	    (rv = sim_softhsm->C_CreateObject(session->real, copy.at, copy.count, object)) == CKR_OK)
		rv = SIM_RULE(state, created, session, &copy);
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
	const struct sim_product *product = sim_product(token->state);
	CK_OBJECT_HANDLE real = sim_real_object(token, object);
	CK_BBOOL stored;
	rv = product->destroy ? product->destroy(session, real) : sim_softhsm->C_DestroyObject(session->real, real);
	if (rv == CKR_OK && is_stored(session, real, &stored) != CKR_OK) {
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
	const struct sim_product *product = sim_product(session->token->state);
	CK_BYTE set = sim_mldsa_set(session, real);
	for (CK_ULONG i = 0; i < count; i++) {
		bool bare = template[i].type == CKA_EC_POINT && session->token->state->bare_ec_points;
		CK_RV one = bare ? get_bare_point(session, real, &template[i])
			    : set ? sim_mldsa_read(session, real, set, &template[i])
			    : product->read ? product->read(session, real, &template[i])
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
	struct sim_template copy;
	if ((rv = sim_copy_template(&copy, template, count)) == CKR_OK && (rv = SIM_RULE(session->token->state, search, &copy)) == CKR_OK)
		rv = sim_softhsm->C_FindObjectsInit(session->real, copy.at, copy.count);
	return sim_leave(session, rv);
}

CK_RV C_FindObjects(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE_PTR objects, CK_ULONG room, CK_ULONG_PTR count)
{
	SIM_ENTER(handle, false);
	*count = 0;
	for (CK_ULONG found = 1; rv == CKR_OK && found && *count < room;) {
		rv = sim_softhsm->C_FindObjects(session->real, &objects[*count], 1, &found);
		if (rv == CKR_OK && found && is_visible(session->token, objects[*count]))
			rv = number_object(session->token, &objects[(*count)++], 0);
	}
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
	const struct sim_state *state = session->token->state;
	struct sim_template copy;
	rv = sim_offers(state, mechanism->mechanism) ? take_template(state, &copy, template, count) : CKR_MECHANISM_INVALID;
	if (rv == CKR_OK && (rv = SIM_RULE(state, generate, &copy)) == CKR_OK)
		rv = sim_softhsm->C_GenerateKey(session->real, mechanism, copy.at, copy.count, key);
	return leave_generated(session, sim_adopt_object(session, key, rv));
}

CK_RV C_GenerateKeyPair(CK_SESSION_HANDLE handle, CK_MECHANISM_PTR mechanism, CK_ATTRIBUTE_PTR public_template,
			CK_ULONG public_count, CK_ATTRIBUTE_PTR private_template, CK_ULONG private_count,
			CK_OBJECT_HANDLE_PTR public_key, CK_OBJECT_HANDLE_PTR private_key)
{
	SIM_ENTER(handle, false);
	const struct sim_state *state = session->token->state;
	CK_MECHANISM real = {sim_real_mechanism(mechanism->mechanism), mechanism->pParameter, mechanism->ulParameterLen};
	struct sim_template public, private;
	rv = sim_offers(state, mechanism->mechanism) ? take_template(state, &private, private_template, private_count) : CKR_MECHANISM_INVALID;
	if (rv == CKR_OK && (rv = sim_copy_template(&public, public_template, public_count)) == CKR_OK &&
	    (rv = SIM_RULE(state, generate_pair, session, &real, &public, &private)) == CKR_OK)
		rv = sim_is_mldsa(real.mechanism) ? sim_mldsa_generate(session, &public, &private, public_key, private_key)
						  : sim_softhsm->C_GenerateKeyPair(session->real, &real, public.at, public.count, private.at,
										   private.count, public_key, private_key);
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
	const struct sim_state *state = session->token->state;
	struct sim_template copy;
	rv = state->no_import ? CKR_FUNCTION_NOT_SUPPORTED : take_template(state, &copy, template, count);
	if (rv == CKR_OK && (rv = SIM_RULE(state, unwrap, &copy)) == CKR_OK && !sim_offers(state, mechanism->mechanism))
		rv = CKR_MECHANISM_INVALID;
	if (rv == CKR_OK)
		rv = sim_softhsm->C_UnwrapKey(session->real, mechanism, sim_real_object(session->token, wrapping_key),
					      wrapped, size, copy.at, copy.count, key);
	return sim_leave(session, sim_adopt_object(session, key, rv));
}
