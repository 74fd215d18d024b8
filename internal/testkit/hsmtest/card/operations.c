/* Cryptographic calls: each is passed on, then counted and delayed. */
#include "mldsa.h"

#include <string.h>
#include <sys/random.h>

/* CK_GCM_PARAMS as the specification's text had it, before its header won. */
struct gcm_without_iv_bits {
	CK_BYTE_PTR iv;
	CK_ULONG iv_size;
	CK_BYTE_PTR aad;
	CK_ULONG aad_size, tag_bits;
};

/* Points mechanism at params, which it fills in the form that SoftHSM takes. */
static CK_RV adapt_gcm(const struct sim_state *state, enum sim_verb verb, CK_MECHANISM *mechanism, CK_GCM_PARAMS *params)
{
	struct gcm_without_iv_bits old;
	if (mechanism->ulParameterLen == sizeof old && state->gcm_params != SIM_GCM_WITH_IV_BITS) {
		memcpy(&old, mechanism->pParameter, sizeof old);
		*params = (CK_GCM_PARAMS){old.iv, old.iv_size, 8 * old.iv_size, old.aad, old.aad_size, old.tag_bits};
	} else if (mechanism->ulParameterLen == sizeof *params && state->gcm_params != SIM_GCM_WITHOUT_IV_BITS) {
		memcpy(params, mechanism->pParameter, sizeof *params);
	} else {
		return CKR_MECHANISM_PARAM_INVALID;
	}
	*mechanism = (CK_MECHANISM){CKM_AES_GCM, params, sizeof *params};
	if (verb == SIM_ENCRYPT && (state->overwrite_iv || sim_product(state)->picks_gcm_iv) &&
	    getrandom(params->pIv, params->ulIvLen, 0) < 0)
		return CKR_DEVICE_ERROR;
	return CKR_OK;
}

static bool too_large_for_chip(struct sim_session *session, enum sim_stat stat, CK_OBJECT_HANDLE real_key)
{
	int64_t limit = session->token->state->max_rsa_bits;
	CK_ATTRIBUTE modulus = {CKA_MODULUS, NULL, 0};
	return limit && (stat == SIM_rsaprivate || stat == SIM_rsapublic) &&
	       sim_softhsm->C_GetAttributeValue(session->real, real_key, &modulus, 1) == CKR_OK &&
	       8 * modulus.ulValueLen > (CK_ULONG)limit;
}

static bool falls_back(struct sim_session *session, enum sim_stat stat, CK_OBJECT_HANDLE real_key)
{
	CK_BBOOL stored = CK_FALSE;
	if (session->token->state->stored_in_software)
		sim_softhsm->C_GetAttributeValue(session->real, real_key, &(CK_ATTRIBUTE){CKA_TOKEN, &stored, sizeof stored}, 1);
	return stored || too_large_for_chip(session, stat, real_key);
}

static CK_RV start_in_softhsm(CK_SESSION_HANDLE real, enum sim_verb verb, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
	switch (verb) {
	case SIM_ENCRYPT: return sim_softhsm->C_EncryptInit(real, mechanism, key);
	case SIM_DECRYPT: return sim_softhsm->C_DecryptInit(real, mechanism, key);
	case SIM_SIGN: return sim_softhsm->C_SignInit(real, mechanism, key);
	case SIM_VERIFY: return sim_softhsm->C_VerifyInit(real, mechanism, key);
	default: return sim_softhsm->C_DigestInit(real, mechanism);
	}
}

static CK_RV start(CK_SESSION_HANDLE handle, enum sim_verb verb, const CK_MECHANISM *asked, CK_OBJECT_HANDLE key)
{
	if (!asked)
		return CKR_ARGUMENTS_BAD;
	SIM_ENTER(handle, false);
	struct sim_state *state = session->token->state;
	CK_OBJECT_HANDLE real_key = sim_real_object(session->token, key);
	CK_MECHANISM mechanism = *asked;
	CK_GCM_PARAMS gcm;
	sim_strike_mechanism(state, mechanism.mechanism);
	rv = sim_offers(state, mechanism.mechanism) ? SIM_RULE(state, start, session, verb, asked, real_key) : CKR_MECHANISM_INVALID;
	if (rv == CKR_OK && mechanism.mechanism == CKM_AES_GCM)
		rv = adapt_gcm(state, verb, &mechanism, &gcm);
	if (rv == CKR_OK)
		rv = mechanism.mechanism == CKM_ML_DSA ? sim_mldsa_start(session, verb, &mechanism, real_key)
						       : start_in_softhsm(session->real, verb, &mechanism, real_key);
	if (rv == CKR_OK) {
		enum sim_stat stat = sim_stat_of(mechanism.mechanism, verb);
		session->operations[verb] = (struct sim_operation){stat, falls_back(session, stat, real_key), verb, mechanism.mechanism, real_key};
	}
	return sim_leave(session, rv);
}

static bool is_bulk(enum sim_stat stat)
{
	return stat >= SIM_des;
}

/* Returns when an operation that arrives now will leave the card, or zero for at once. */
static int64_t book_engine(struct sim_token *token)
{
	int64_t latency_ns = 1000 * token->state->latency_us, engines = token->state->engines;
	if (latency_ns == 0)
		return 0;
	int64_t done_ns = sim_now_ns() + latency_ns;
	if (engines == 0)
		return done_ns;
	pthread_mutex_lock(&token->lock);
	int64_t *first_free = token->engine_free_ns;
	for (int64_t i = 1; i < engines && i < SIM_MAX_ENGINES; i++)
		if (token->engine_free_ns[i] < *first_free)
			first_free = &token->engine_free_ns[i];
	if (*first_free + latency_ns > done_ns)
		done_ns = *first_free + latency_ns;
	*first_free = done_ns;
	pthread_mutex_unlock(&token->lock);
	return done_ns;
}

static CK_RV count(struct sim_token *token, enum sim_stat stat, CK_RV rv)
{
	if (stat == SIM_UNCOUNTED || token->state->all_software)
		return rv;
	return sim_count(&token->card, stat, (uint64_t)token->state->jobs) ? rv : CKR_DEVICE_ERROR;
}

/* Ends a call that computed on size bytes of input, unless it failed. */
static CK_RV leave_worked(struct sim_session *session, struct sim_operation operation, CK_ULONG size, CK_RV rv)
{
	struct sim_token *token = session->token;
	if (rv != CKR_OK && rv != CKR_SIGNATURE_INVALID)
		return sim_leave(session, rv);
	token->state->operations++;
	if (!operation.in_software && !(is_bulk(operation.stat) && size < (CK_ULONG)token->state->min_bytes))
		rv = count(token, operation.stat, rv);
	return sim_leave_at(session, book_engine(token), rv);
}

static void spoil(struct sim_session *session, enum sim_verb verb, CK_BYTE *out, CK_ULONG size)
{
	enum sim_stat stat = session->operations[verb].stat;
	bool private = stat == SIM_rsaprivate || stat == SIM_dsasign || stat == SIM_ecdsasign || stat == SIM_eddsasign ||
		       stat == SIM_mldsasign;
	if (private && size > 0 && sim_take(&session->token->state->wrong_next))
		out[size - 1] ^= 1;
}

/* Defines a call that turns input into output. Without a buffer it only asks for the size.
 * Input that a product refuses still goes to SoftHSM, since that ends the operation. */
#define TRANSFORM(name, verb) \
	CK_RV name(CK_SESSION_HANDLE handle, CK_BYTE_PTR in, CK_ULONG in_size, CK_BYTE_PTR out, CK_ULONG_PTR out_size) \
	{ \
		SIM_ENTER(handle, out != NULL); \
		struct sim_input input = {.bytes = in, .size = in_size}; \
		CK_RV refusal = SIM_RULE(session->token->state, admit, session, &session->operations[verb], &input); \
		rv = session->operations[verb].mechanism == CKM_ML_DSA ? sim_mldsa_sign(session, in, in_size, out, out_size) \
			: sim_softhsm->name(session->real, input.bytes, input.size, out, out_size); \
		if (out && rv == CKR_OK && (rv = refusal) != CKR_OK) \
			memset(out, 0, *out_size); \
		if (!out || rv != CKR_OK) \
			return sim_leave(session, rv); \
		spoil(session, verb, out, *out_size); \
		return leave_worked(session, session->operations[verb], in_size, rv); \
	}

/* Defines a call that takes input. A signature's work is left to its final call. */
#define ABSORB(name, verb) \
	CK_RV name(CK_SESSION_HANDLE handle, CK_BYTE_PTR in, CK_ULONG in_size) \
	{ \
		SIM_ENTER(handle, true); \
		rv = sim_softhsm->name(session->real, in, in_size); \
		if (!is_bulk(session->operations[verb].stat)) \
			return sim_leave(session, rv); \
		return leave_worked(session, session->operations[verb], in_size, rv); \
	}

/* Defines a final call. A stream's work was counted as it arrived. */
#define FINISH(name, verb) \
	CK_RV name(CK_SESSION_HANDLE handle, CK_BYTE_PTR out, CK_ULONG_PTR out_size) \
	{ \
		SIM_ENTER(handle, out != NULL); \
		rv = sim_softhsm->name(session->real, out, out_size); \
		if (!out || rv != CKR_OK || is_bulk(session->operations[verb].stat)) \
			return sim_leave(session, rv); \
		spoil(session, verb, out, *out_size); \
		return leave_worked(session, session->operations[verb], 0, rv); \
	}

#define START(name, verb) \
	CK_RV name(CK_SESSION_HANDLE handle, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key) \
	{ \
		return start(handle, verb, mechanism, key); \
	}

START(C_EncryptInit, SIM_ENCRYPT)
TRANSFORM(C_Encrypt, SIM_ENCRYPT)
TRANSFORM(C_EncryptUpdate, SIM_ENCRYPT)
FINISH(C_EncryptFinal, SIM_ENCRYPT)

START(C_DecryptInit, SIM_DECRYPT)
TRANSFORM(C_Decrypt, SIM_DECRYPT)
TRANSFORM(C_DecryptUpdate, SIM_DECRYPT)
FINISH(C_DecryptFinal, SIM_DECRYPT)

TRANSFORM(C_Digest, SIM_DIGEST)
ABSORB(C_DigestUpdate, SIM_DIGEST)
FINISH(C_DigestFinal, SIM_DIGEST)

START(C_SignInit, SIM_SIGN)
TRANSFORM(C_Sign, SIM_SIGN)
ABSORB(C_SignUpdate, SIM_SIGN)
FINISH(C_SignFinal, SIM_SIGN)

START(C_VerifyInit, SIM_VERIFY)
ABSORB(C_VerifyUpdate, SIM_VERIFY)

CK_RV C_DigestInit(CK_SESSION_HANDLE handle, CK_MECHANISM_PTR mechanism)
{
	return start(handle, SIM_DIGEST, mechanism, CK_INVALID_HANDLE);
}

CK_RV C_Verify(CK_SESSION_HANDLE handle, CK_BYTE_PTR in, CK_ULONG in_size, CK_BYTE_PTR signature, CK_ULONG size)
{
	SIM_ENTER(handle, true);
	rv = session->operations[SIM_VERIFY].mechanism == CKM_ML_DSA ? sim_mldsa_verify(session, in, in_size, signature, size)
		: sim_softhsm->C_Verify(session->real, in, in_size, signature, size);
	return leave_worked(session, session->operations[SIM_VERIFY], in_size, rv);
}

CK_RV C_VerifyFinal(CK_SESSION_HANDLE handle, CK_BYTE_PTR signature, CK_ULONG size)
{
	SIM_ENTER(handle, true);
	rv = sim_softhsm->C_VerifyFinal(session->real, signature, size);
	if (is_bulk(session->operations[SIM_VERIFY].stat))
		return sim_leave(session, rv);
	return leave_worked(session, session->operations[SIM_VERIFY], 0, rv);
}

CK_RV C_DeriveKey(CK_SESSION_HANDLE handle, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE base, CK_ATTRIBUTE_PTR template,
		  CK_ULONG count, CK_OBJECT_HANDLE_PTR key)
{
	SIM_ENTER(handle, true);
	if (!sim_offers(session->token->state, mechanism->mechanism))
		return sim_leave(session, CKR_MECHANISM_INVALID);
	enum sim_stat stat = sim_stat_of(mechanism->mechanism, SIM_DECRYPT);
	rv = sim_softhsm->C_DeriveKey(session->real, mechanism, sim_real_object(session->token, base), template, count, key);
	rv = sim_adopt_object(session, key, rv);
	if (rv != CKR_OK || stat == SIM_UNCOUNTED)
		return sim_leave(session, rv);
	return leave_worked(session, (struct sim_operation){.stat = stat}, 0, rv);
}

/* Health probes ask for random bytes, so these use up no fault and no engine. */
CK_RV C_GenerateRandom(CK_SESSION_HANDLE handle, CK_BYTE_PTR out, CK_ULONG size)
{
	SIM_ENTER(handle, false);
	const struct sim_product *product = sim_product(session->token->state);
	if (size < product->min_random || (product->max_random && size > product->max_random))
		rv = CKR_ARGUMENTS_BAD;
	else if ((rv = sim_softhsm->C_GenerateRandom(session->real, out, size)) == CKR_OK)
		rv = count(session->token, SIM_rng, rv);
	return sim_leave(session, rv);
}
